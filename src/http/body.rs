//! Copying a body for the cache without holding it up, and without depending on its client's pace.

use std::{future::ready, panic::AssertUnwindSafe, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use tokio::{sync::mpsc, task::JoinHandle};

/// Each costs memory, however little it holds.
const MAX_FRAMES: usize = 1 << 16;

pub(super) enum Copy {
    Whole(Bytes),
    /// It is too long, has trailers, or failed.
    Impossible,
    Later(JoinHandle<Option<Bytes>>),
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: usize,
    /// From then on, the copy is made only for as long as the client is there.
    pub alone: Duration,
    pub time: Duration,
}

/// Gives the body for the client, which is the same as the one that came.
pub(super) fn tee(body: Body, limits: Limits) -> (Body, Copy) {
    let (to_client, mut pieces) = mpsc::unbounded_channel();
    let mut copying = Box::pin(async move {
        let (mut frames, mut chunks, mut length) = (BodyStream::new(body), Vec::new(), 0);
        let given_up = async {
            tokio::time::sleep(limits.alone).await;
            let _ = tokio::time::timeout(limits.time.saturating_sub(limits.alone), to_client.closed()).await;
        };
        let mut given_up = std::pin::pin!(given_up);
        while length <= limits.bytes && chunks.len() < MAX_FRAMES {
            // After a panic, the client must not take a part for the whole.
            let frame = tokio::select! {
                biased;
                frame = AssertUnwindSafe(frames.next()).catch_unwind() => frame,
                () = &mut given_up => break,
            };
            let Some(frame) = frame.unwrap_or_else(|_| Some(Err(axum::Error::new("the body panicked"))))
            else {
                return Some(Bytes::from(chunks.concat()));
            };
            let chunk: Option<Bytes> = frame.as_ref().ok().and_then(|frame| frame.data_ref().cloned());
            let _ = to_client.send(stream::once(ready(frame)).left_stream());
            length += chunk.as_ref()?.len();
            chunks.extend(chunk);
        }
        let _ = to_client.send(frames.right_stream());
        None
    });
    let copy = match (&mut copying).now_or_never() {
        Some(Some(whole)) => return (whole.clone().into(), Copy::Whole(whole)),
        Some(None) => Copy::Impossible,
        None => Copy::Later(tokio::spawn(copying)),
    };
    (
        Body::new(StreamBody::new(
            stream::poll_fn(move |cx| pieces.poll_recv(cx)).flatten(),
        )),
        copy,
    )
}
