//! An unsafe method that succeeds invalidates what it names (RFC 9111, section 4.4).

use std::sync::Arc;

use axum::{
    http::{header, request::Parts},
    response::Response,
};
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
        let host = request.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let host = uri.authority().map(|authority| authority.as_str()).or(host).unwrap_or("invalid");
        let url = Url::parse(&format!("http://{host}{}", uri.path())).ok();
        Self { layer: layer.clone(), url, paths: vec![PathId::of(uri.path())] }
    }

    /// The write has happened, so an invalidation that has to wait for Redis does not fail it.
    pub async fn settle(mut self, response: &mut Response) {
        let mut paths = std::mem::take(&mut self.paths);
        if response.status().as_u16() < 400 {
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
}

impl Drop for Write {
    fn drop(&mut self) {
        if let Some(path) = self.paths.first() {
            drop(self.layer.paths.cache.invalidate(path));
        }
    }
}
