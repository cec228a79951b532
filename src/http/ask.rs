//! What a request asks of the cache.

use std::{hash::Hasher, time::Duration};

use axum::{
    extract::OriginalUri,
    http::{HeaderMap, HeaderName, Method, Uri, header, request::Parts},
};
use siphasher::sip128::Hasher128;

use super::{
    directives::{Directives, members},
    extensions::Survey,
    harmless::{CREDENTIALS, Harmless, is_request_id},
    paths::Generation,
};

/// Keyed by a secret wherever it may cover a credential, so that nobody can make two requests share one,
/// or guess the credential from it.
pub(super) type Digest = u128;

/// A `GET` or a `HEAD`, apart from its body.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub method: &'a Method,
    /// As the client sent it, and as routers and other layers have left it.
    pub uris: [&'a Uri; 2],
    pub headers: &'a HeaderMap,
    pub identity: Option<&'a str>,
    pub extensions: Survey,
}

/// What an [`Ask`] borrows, for one that outlasts its request.
pub(super) struct OwnedAsk {
    method: Method,
    uris: [Uri; 2],
    headers: HeaderMap,
    identity: Option<String>,
    extensions: Survey,
    /// The unknown extensions that no event has named yet.
    pub unnamed_extensions: Vec<String>,
}

pub(super) fn sent_uri(request: &Parts) -> &Uri {
    request
        .extensions
        .get::<OriginalUri>()
        .map_or(&request.uri, |original| &original.0)
}

impl OwnedAsk {
    pub fn take_from(
        request: &mut Parts,
        identity: Option<String>,
        extensions: Survey,
        unnamed_extensions: Vec<String>,
    ) -> Self {
        let uris = [sent_uri(request).clone(), request.uri.clone()];
        let (method, headers) = (request.method.clone(), std::mem::take(&mut request.headers));
        Self {
            method,
            uris,
            headers,
            identity,
            extensions,
            unnamed_extensions,
        }
    }

    pub fn get(&self) -> Ask<'_> {
        let (identity, extensions) = (self.identity.as_deref(), self.extensions);
        Ask {
            method: &self.method,
            uris: self.uris.each_ref(),
            headers: &self.headers,
            identity,
            extensions,
        }
    }
}

impl<'a> Ask<'a> {
    pub fn of(request: &'a Parts, identity: Option<&'a str>, extensions: Survey) -> Self {
        Self {
            method: &request.method,
            uris: [sent_uri(request), &request.uri],
            headers: &request.headers,
            identity,
            extensions,
        }
    }

    pub fn path(self) -> &'a str {
        self.uris[0].path()
    }

    /// Whether only the handler can answer it.
    pub fn bypasses(self) -> bool {
        self.headers.keys().any(|name| {
            matches!(
                *name,
                header::UPGRADE | header::IF_MATCH | header::IF_UNMODIFIED_SINCE
            )
        })
    }

    /// Those that can force a handler call count only if the layer `obeys` them.
    pub fn directives(self, obeys: bool) -> Directives {
        let all = Directives::of(self.headers);
        let Directives {
            no_store,
            only_if_cached,
            ..
        } = all;
        if !obeys {
            return Directives {
                no_store,
                only_if_cached,
                ..Directives::default()
            };
        }
        let has_pragma = !self.headers.contains_key(header::CACHE_CONTROL)
            && members(self.headers, header::PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache"));
        Directives {
            no_cache: all.no_cache || has_pragma || all.max_age == Some(Duration::ZERO),
            ..all
        }
    }

    /// Whether it comes from someone whom the layer can't name.
    pub fn is_credentialed(self, harmless: &Harmless) -> bool {
        self.has_unknown_caller() || self.has_credentials(harmless)
    }

    /// Whether an extension may tell its caller from others who send the same headers.
    #[inline]
    pub fn has_unknown_caller(self) -> bool {
        self.identity.is_none() && self.extensions.has_unknown
    }

    pub fn has_credentials(self, harmless: &Harmless) -> bool {
        self.identity.is_none()
            && CREDENTIALS
                .iter()
                .any(|name| self.headers.contains_key(name) && !harmless.contains(name))
    }

    /// Whether no other request can be taken for identical to it.
    pub fn is_unique(self, harmless: &Harmless) -> bool {
        self.extensions.has_peer_address
            || self
                .headers
                .keys()
                .any(|name| is_request_id(name) && !harmless.is_declared(name))
    }

    /// Of the scheme, host, path and query.
    pub fn address(self, generation: &Generation) -> Digest {
        let mut hasher = generation.hasher();
        let mut write = |tag: usize, part: &[u8]| write_part(&mut hasher, tag, part);
        let targets = self
            .uris
            .map(|uri| uri.path_and_query().map_or("", |target| target.as_str()));
        write(0, targets[0].as_bytes());
        if targets[1] != targets[0] {
            write(1, targets[1].as_bytes());
        }
        if let Some(authority) = self.uris[0].authority() {
            write(2, self.uris[0].scheme_str().unwrap_or_default().as_bytes());
            write(3, authority.as_str().as_bytes());
        }
        for (name, value) in self.headers {
            match name.as_str() {
                "host" => write(5, value.as_bytes()),
                "x-forwarded-host" => write(6, value.as_bytes()),
                "x-forwarded-port" => write(7, value.as_bytes()),
                "x-forwarded-proto" => write(8, value.as_bytes()),
                "x-forwarded-scheme" => write(9, value.as_bytes()),
                "x-scheme" => write(10, value.as_bytes()),
                "forwarded" => {
                    let pairs = value
                        .as_bytes()
                        .split(|byte| matches!(byte, b',' | b';'))
                        .map(<[u8]>::trim_ascii);
                    let is_place = |pair: &&[u8]| {
                        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
                        !(name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by"))
                    };
                    pairs.filter(is_place).for_each(|pair| write(4, pair));
                }
                _ => {}
            }
        }
        hasher.finish128().as_u128()
    }

    /// Of every line of one header, or of its absence.
    pub fn print(self, name: &HeaderName, generation: &Generation) -> Digest {
        let mut hasher = generation.hasher();
        write_part(&mut hasher, 16, name.as_ref());
        self.headers
            .get_all(name)
            .iter()
            .for_each(|line| write_part(&mut hasher, 17, line.as_bytes()));
        hasher.finish128().as_u128()
    }

    /// The digest of each header that may split a page which is not `public`, apart from those in its `Vary`.
    pub fn splitting(
        self,
        harmless: &'a Harmless,
        generation: &Generation,
    ) -> impl Iterator<Item = (&'a HeaderName, Digest)> {
        let telling = self.headers.keys().filter(|name| !harmless.contains(name));
        let preferences = harmless
            .preferences()
            .map(move |each| (each.header(), each.digest(self.headers)));
        preferences.chain(telling.map(move |name| (name, self.print(name, generation))))
    }

    /// Of the caller's identity and of the headers that `count`, in any order.
    #[inline]
    pub fn person(self, count: impl Fn(&HeaderName) -> bool, generation: &Generation) -> Digest {
        let identity = self.identity.map_or(0, |identity| {
            let mut hasher = generation.hasher();
            write_part(&mut hasher, 18, identity.as_bytes());
            hasher.finish128().as_u128()
        });
        let names = self.headers.keys().filter(|name| count(name));
        names
            .map(|name| self.print(name, generation))
            .fold(identity, Digest::wrapping_add)
    }
}

/// The tag and the length keep each part from running into the next.
fn write_part(hasher: &mut impl Hasher, tag: usize, part: &[u8]) {
    hasher.write(&((part.len() as u64) << 8 | tag as u64).to_le_bytes());
    hasher.write(part);
}
