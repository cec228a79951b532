//! A request's extensions, in which an outer layer may have left the caller or a session.
//!
//! The layer can't read one of an unknown type, so it takes that for a credential. The types' names come
//! from the `Debug` of `Extensions`. Only the known ones are counted, so a name that is missed is unknown.

use std::{
    any::type_name,
    collections::HashSet,
    fmt::{self, Write},
};

use http::Extensions;
use parking_lot::Mutex;

/// Any other `ConnectInfo` may hold a client's certificate.
const PEER_ADDRESS: &str = "axum::extract::connect_info::ConnectInfo<core::net::socket_addr::SocketAddr>";

/// What one request's extensions say of its caller.
#[derive(Clone, Copy, Default)]
pub(super) struct Survey {
    pub has_unknown: bool,
    pub has_peer_address: bool,
}

#[derive(Default)]
pub(super) struct KnownExtensions {
    declared: Vec<&'static str>,
    /// The unknown ones that an event has named. There are no more than the program has types.
    named: Mutex<HashSet<String>>,
}

impl KnownExtensions {
    pub fn declare<T>(&mut self) {
        self.declared.push(type_name::<T>());
    }

    pub fn survey(&self, extensions: &Extensions) -> Survey {
        let (mut known, mut has_peer_address) = (0, false);
        for_each_name(extensions, |name| {
            has_peer_address |= name == PEER_ADDRESS;
            known += usize::from(self.contains(name));
        });
        Survey {
            has_unknown: known < extensions.len(),
            has_peer_address,
        }
    }

    /// The unknown ones that no event has named yet.
    pub fn unnamed(&self, extensions: &Extensions) -> Vec<String> {
        let mut names = Vec::new();
        for_each_name(extensions, |name| {
            if !self.contains(name) && !self.named.lock().contains(name) {
                names.push(name.to_owned());
            }
        });
        names
    }

    /// Says once of each of these extensions that it has kept a page out of the cache.
    pub fn name(&self, layer: &str, names: &[String]) {
        let new: Vec<_> = names
            .iter()
            .filter(|name| self.named.lock().insert(name.to_string()))
            .collect();
        if !new.is_empty() {
            tracing::warn!(
                parent: None, cache = layer, extensions = ?new,
                "pages are not cached, since their requests carry an extension that the layer does not know. \
                 If it tells callers apart, name the caller with `identity`. If no response depends on who has \
                 it, declare it with `harmless_extension::<T>()`"
            );
        }
    }

    #[inline]
    fn contains(&self, name: &str) -> bool {
        is_built_in(name) || name == PEER_ADDRESS || self.declared.contains(&name)
    }
}

/// These crates' own extensions hold the route, limits and request ids, unless they wrap a user's type.
#[inline]
fn is_built_in(name: &str) -> bool {
    let is_of_a_known_crate = name.starts_with("axum::")
        || name.starts_with("axum_core::")
        || name.starts_with("tower_http::")
        || name.starts_with("hyper::")
        || name.starts_with("cofferdam::http::");
    is_of_a_known_crate && !name.ends_with('>')
}

fn for_each_name(extensions: &Extensions, visit: impl FnMut(&str)) {
    struct Names<F>(F);
    impl<F: FnMut(&str)> Write for Names<F> {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if !matches!(piece, "{" | ", " | "}") {
                self.0(piece);
            }
            Ok(())
        }
    }
    let _ = write!(Names(visit), "{extensions:?}");
}
