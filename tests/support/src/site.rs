//! A scripted handler behind a `CacheLayer`, and its clients.
//!
//! Each call of the handler is one query of the world's database, which counts it and can hold or fail it.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use cofferdam::Redis;
use cofferdam::http::{Builder, CacheLayer};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::{SECOND, World};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// One instance of a service.
#[derive(Clone)]
pub struct Site {
    pub layer: CacheLayer,
    pub app: Router,
}

impl World {
    /// A layer with its own connections, and a `ttl` of a minute.
    pub async fn layer(&self, adjust: impl FnOnce(Builder) -> Builder) -> CacheLayer {
        let mut settings = CacheLayer::builder("pages").ttl(60 * SECOND);
        if self.has_redis() {
            settings = settings.redis(&Redis::connect(self.url()).await.unwrap());
        }
        adjust(settings).build().await.unwrap()
    }

    /// Answers everything with `script`, which gets the request and the call's number, from 1.
    /// The script runs before the query, and a failed query is a 500.
    pub fn handler<R: IntoResponse>(
        &self,
        script: impl Fn(&Parts, usize) -> R + Send + Sync + 'static,
    ) -> Router {
        let (db, script) = (self.db.clone(), Arc::new(script));
        Router::new().fallback(move |request: Request| {
            let call = db.next_call();
            let response = script(&request.into_parts().0, call).into_response();
            let query = db.loader()(call as u64);
            async move {
                query
                    .await
                    .map(|_| response)
                    .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
            }
        })
    }

    pub async fn site<R: IntoResponse>(
        &self,
        adjust: impl FnOnce(Builder) -> Builder,
        script: impl Fn(&Parts, usize) -> R + Send + Sync + 'static,
    ) -> Site {
        Site::new(self.layer(adjust).await, self.handler(script))
    }
}

impl Site {
    pub fn new(layer: CacheLayer, handler: Router) -> Self {
        Self {
            app: handler.layer(layer.clone()),
            layer,
        }
    }

    /// Gives the response with its body unread.
    pub async fn open(&self, request: Request) -> Response {
        self.app.clone().oneshot(request).await.unwrap()
    }

    pub async fn send(&self, method: &str, target: &str, headers: Headers<'_>) -> Reply {
        Reply::of(self.open(request(method, target, headers)).await).await
    }

    pub async fn get(&self, target: &str, headers: Headers<'_>) -> Reply {
        self.send("GET", target, headers).await
    }

    /// A `GET` that runs on its own.
    pub fn spawn_get(&self, target: &str, headers: Headers) -> JoinHandle<Reply> {
        let (site, request) = (self.clone(), request("GET", target, headers));
        tokio::spawn(async move { Reply::of(site.open(request).await).await })
    }
}

pub fn request(method: &str, target: &str, headers: Headers) -> Request {
    let request = Request::builder().method(method).uri(target);
    let request = headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value));
    request.body(Body::empty()).unwrap()
}

/// A response, read to its end.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn of(response: Response) -> Self {
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().unwrap())
    }

    /// The layer's parameters in `Cache-Status`, such as `hit` or `fwd=miss; stored`.
    pub fn cache_status(&self) -> &str {
        let last = self
            .headers
            .get_all("cache-status")
            .iter()
            .next_back()
            .expect("every response has it");
        last.to_str().unwrap().strip_prefix("cofferdam; ").unwrap()
    }
}
