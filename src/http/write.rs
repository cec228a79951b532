//! An unsafe method that succeeds invalidates what it names (RFC 9111, section 4.4).

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use axum::{
    http::{header, request::Parts},
    response::Response,
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime::Handle;
use url::Url;

use super::{ask::sent_uri, layer::Shared, paths::PathId};

/// A request that may change things. If it fails or is dropped, nobody can tell whether it did, so it
/// invalidates too.
pub(super) struct Write {
    layer: Arc<Shared>,
    url: Option<Url>,
    paths: Vec<PathId>,
}

impl Write {
    pub fn of(layer: &Arc<Shared>, request: &Parts) -> Self {
        let uri = sent_uri(request);
        let host = request
            .headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok());
        let host = uri
            .authority()
            .map(|authority| authority.as_str())
            .or(host)
            .unwrap_or("invalid");
        let url = Url::parse(&format!("http://{host}{}", uri.path())).ok();
        Self {
            layer: layer.clone(),
            url,
            paths: vec![PathId::of(uri.path())],
        }
    }

    /// Runs the handler, and then invalidates.
    pub async fn run<E: 'static>(
        self,
        handling: impl Future<Output = Result<Response, E>> + Send + 'static,
    ) -> Result<Response, E> {
        let mut running = Running { unfinished: None };
        let handling = AssertUnwindSafe(handling).catch_unwind().boxed();
        let (_, handling) = running.unfinished.insert((self, handling));
        let answer = handling.await;
        let (write, _) = running.unfinished.take().expect("it was put there above");
        let mut response = answer.unwrap_or_else(|panic| resume_unwind(panic))?;
        write.settle(&mut response).await;
        Ok(response)
    }

    /// The write has happened, so an invalidation that has to wait for Redis does not fail it.
    async fn settle(mut self, response: &mut Response) {
        let mut paths = std::mem::take(&mut self.paths);
        // A timeout says nothing of whether the write went through.
        if matches!(response.status().as_u16(), ..400 | 408 | 504) {
            let named = [header::LOCATION, header::CONTENT_LOCATION].map(|name| {
                let url = self.url.as_ref()?;
                let named = url.join(response.headers().get(name)?.to_str().ok()?).ok()?;
                // Behind a proxy that ends TLS, either scheme may be ours.
                let is_ours =
                    matches!(named.scheme(), "http" | "https") && named.authority() == url.authority();
                is_ours.then(|| PathId::of(named.path()))
            });
            paths.extend(named.into_iter().flatten());
            let _ = self.layer.paths.cache.invalidate_many(paths).await;
        }
    }

    fn invalidate_path(&self) {
        if let Some(path) = self.paths.first() {
            drop(self.layer.paths.cache.invalidate(path));
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.invalidate_path();
    }
}

/// A write's handler. If the client leaves, a commit may be on its way, and a page that is loaded before
/// it ends would be kept. So the handler goes on, for `load_timeout` at most, and its end invalidates again.
struct Running<E: 'static> {
    unfinished: Option<(Write, Handling<E>)>,
}

type Handling<E> = BoxFuture<'static, std::thread::Result<Result<Response, E>>>;

impl<E> Drop for Running<E> {
    fn drop(&mut self) {
        let (Some((write, handling)), Ok(runtime)) = (self.unfinished.take(), Handle::try_current()) else {
            return;
        };
        write.invalidate_path();
        let layer = write.layer.clone();
        let patience = layer.pages.core.load_timeout;
        let finishing = async move {
            let response = tokio::time::timeout(patience, handling.map(|answer| answer.ok()?.ok())).await;
            if let Ok(Some(mut response)) = response {
                write.settle(&mut response).await;
            }
        };
        layer.paths.cache.upkeep.writes.spawn_on(finishing, &runtime);
    }
}
