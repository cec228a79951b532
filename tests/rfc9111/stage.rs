//! A layer with no jitter, before a handler that answers as the test last told it to.
//!
//! A message is one line: `GET /page | accept: text/html` or `200 | max-age=60 | etag: "a"`. A part with
//! no name is a line of `Cache-Control`. The body of the handler's first response is `call 1`, and so on.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, Response};
use cofferdam::http::Builder;
use parking_lot::Mutex;
use tokio::time::{advance, sleep};

use support::site::{Reply, Site};
use support::{MILLISECOND, SECOND, World};

pub const GET: &str = "GET /page";
/// The layer's `ttl`, in seconds.
pub const TTL: u32 = 100;

pub struct Stage {
    pub world: World,
    pub site: Site,
    answer: Arc<Mutex<String>>,
    asked: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Stage {
    pub async fn with(adjust: impl FnOnce(Builder) -> Builder, answer: &str) -> Self {
        let world = World::without_redis().await;
        let (answer, asked) = (
            Arc::new(Mutex::new(answer.to_owned())),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (script, log) = (answer.clone(), asked.clone());
        let site = world.site(
            |layer| adjust(layer.ttl(TTL * SECOND).jitter(0.0)),
            move |request, call| {
                log.lock().push(request.headers.clone());
                response(&script.lock(), call)
            },
        );
        Self {
            site: site.await,
            world,
            answer,
            asked,
        }
    }

    pub async fn new(answer: &str) -> Self {
        Self::with(|layer| layer, answer).await
    }

    /// The handler has given this answer to one plain `GET`.
    pub async fn primed(answer: &str) -> Self {
        Self::primed_with(|layer| layer, answer).await
    }

    pub async fn primed_with(adjust: impl FnOnce(Builder) -> Builder, answer: &str) -> Self {
        let stage = Self::with(adjust, answer).await;
        stage.send(GET).await;
        stage
    }

    /// Lets time pass, after which the handler gives this answer.
    pub async fn later(self, seconds: u32, answer: &str) -> Self {
        wait(seconds).await;
        answer.clone_into(&mut self.answer.lock());
        self
    }

    pub async fn send(&self, request: &str) -> Reply {
        let (start, headers) = parse(request);
        let (method, target) = start.split_once(' ').unwrap();
        self.site.send(method, target, &headers).await
    }

    /// Whether this request gets the handler's first response, with no call of its own.
    pub async fn reuses(&self, request: &str) -> bool {
        let reply = self.send(request).await;
        reply.cache_status().starts_with("hit") && reply.text() == "call 1"
    }

    pub fn calls(&self) -> usize {
        self.asked.lock().len()
    }

    /// A header of the handler's latest request.
    pub fn asked(&self, name: &str) -> Option<String> {
        Some(self.asked.lock().last()?.get(name)?.to_str().unwrap().to_owned())
    }
}

/// Background work ends first, since a paused clock moves only when all tasks are idle.
pub async fn wait(seconds: u32) {
    sleep(MILLISECOND).await;
    advance(seconds * SECOND).await;
}

/// Each answer is reused for that many seconds, and no longer.
pub async fn assert_lifetimes(cases: &[(&str, u32)]) {
    for &(answer, seconds) in cases {
        for after in seconds.saturating_sub(1)..=seconds {
            let stage = Stage::primed(answer).await;
            wait(after).await;
            assert_eq!(
                stage.reuses(GET).await,
                after < seconds,
                "`{answer}` after {after} s"
            );
        }
    }
}

pub async fn assert_never_reused(answers: &[&str]) {
    for answer in answers {
        let stage = Stage::primed(answer).await;
        stage.send(GET).await;
        assert_eq!(
            (stage.calls(), stage.asked("if-none-match")),
            (2, None),
            "`{answer}`"
        );
    }
}

fn parse(message: &str) -> (&str, Vec<(&str, &str)>) {
    let mut parts = message.split(" | ");
    let start = parts.next().unwrap();
    (
        start,
        parts
            .map(|part| part.split_once(": ").unwrap_or(("cache-control", part)))
            .collect(),
    )
}

fn response(answer: &str, call: usize) -> Response<Body> {
    let (status, headers) = parse(answer);
    let head = Response::builder().status(status);
    let head = headers
        .into_iter()
        .fold(head, |head, (name, value)| head.header(name, value));
    head.body(if status == "304" {
        Body::empty()
    } else {
        format!("call {call}").into()
    })
    .unwrap()
}
