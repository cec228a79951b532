//! The errors of users' code: catching them, and finding them again by their type.

use std::{any::Any, error::Error as StdError, fmt, io, panic::AssertUnwindSafe};

use futures_util::FutureExt;

use crate::error::{BoxError, Error, Result};

type Cause<'a> = &'a (dyn StdError + 'static);

/// An `anyhow` error, kept whole. Its own conversion to a box hides the type of what it holds.
struct Anyhow(anyhow::Error);

/// A panic, with its message if it had one.
#[derive(Debug)]
pub(crate) struct Panic(String);

pub(crate) fn into_box(error: impl Into<BoxError> + 'static) -> BoxError {
    let mut error = Some(error);
    match (&mut error as &mut dyn Any).downcast_mut().and_then(Option::take) {
        Some(anyhow) => Box::new(Anyhow(anyhow)),
        None => error.expect("only an `anyhow` error is taken").into(),
    }
}

/// Runs a user's future, and turns its error or its panic into ours.
pub(crate) async fn guarded<T>(future: impl Future<Output = Result<T, BoxError>>) -> Result<T> {
    let result = AssertUnwindSafe(future).catch_unwind().await;
    result
        .unwrap_or_else(|panic| Err(Panic::of(&*panic).into()))
        .map_err(|error| {
            let bare: Cause = error.downcast_ref().map_or(&*error, |Anyhow(anyhow)| &**anyhow);
            match bare.downcast_ref() {
                // Another cache's error that was only passed on means the same to this one's callers.
                Some(inner @ (Error::Load(_) | Error::Overloaded { .. } | Error::Timeout)) => inner.clone(),
                _ => Error::load(error),
            }
        })
}

/// The causes of `error` that have the type `T`, from the outermost in.
pub(crate) fn all_of_type<T: StdError + Send + Sync + 'static>(error: &Error) -> impl Iterator<Item = &T> {
    let causes = std::iter::successors(error.source(), |cause| inside(*cause));
    // Only `anyhow` can find a value that was attached as context.
    causes.filter_map(|cause| {
        cause
            .downcast_ref()
            .or_else(|| cause.downcast_ref::<Anyhow>()?.0.downcast_ref())
    })
}

/// The next cause. The `source` of these two wrappers would skip the error that they hold.
fn inside(cause: Cause<'_>) -> Option<Cause<'_>> {
    if let Some(Anyhow(anyhow)) = cause.downcast_ref() {
        return Some(&**anyhow);
    }
    match cause.downcast_ref().and_then(io::Error::get_ref) {
        Some(held) => Some(held),
        None => cause.source(),
    }
}

impl Panic {
    fn of(payload: &(dyn Any + Send)) -> Self {
        let text = payload
            .downcast_ref()
            .map(String::as_str)
            .or(payload.downcast_ref().copied());
        Self(text.unwrap_or("no message").to_owned())
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it panicked: {}", self.0)
    }
}

impl StdError for Panic {}

impl fmt::Debug for Anyhow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Anyhow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Anyhow {
    fn source(&self) -> Option<Cause<'_>> {
        self.0.source()
    }
}
