//! Naming the request headers that keep splitting pages into variants.

use std::collections::HashMap;

use axum::http::{HeaderName, header};
use parking_lot::Mutex;

const OFTEN: u32 = 20;
const MAX_NAMES: usize = 256;
/// Clients choose the names, so they must not be able to flood the log.
const MAX_WARNINGS: usize = 16;

#[derive(Default)]
pub(super) struct Splits(Mutex<HashMap<HeaderName, u32>>);

impl Splits {
    /// Notes that a request missed a page because of this header.
    pub fn note(&self, layer: &str, name: &HeaderName) {
        if name == header::AUTHORIZATION || name.as_str().len() > 64 {
            return;
        }
        let mut counts = self.0.lock();
        if counts.len() >= MAX_NAMES {
            counts.retain(|_, count| *count >= OFTEN);
        }
        if counts.values().filter(|count| **count >= OFTEN).count() >= MAX_WARNINGS {
            return;
        }
        let count = counts.entry(name.clone()).or_default();
        *count = count.saturating_add(1);
        if *count == OFTEN {
            tracing::warn!(
                cache = layer,
                "the request header `{name}` keeps splitting pages into variants. If no response depends \
                 on it, add it to `harmless_headers`, or mark the responses `public`"
            );
        }
    }
}
