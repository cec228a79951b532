//! The request headers that say nothing of who is asking, or for what.

use std::collections::HashSet;

use axum::http::{HeaderName, header};

use super::preference::Preference;
use crate::error::{Error, Result, require};

/// `Origin` and `baggage` are not among them: responses often depend on those without saying so.
/// `Accept` and `Accept-Language` say nothing of who is asking, but they split pages as [`Preference`]s.
const KNOWN: &str = "
    host connection keep-alive proxy-connection te content-length
    cache-control pragma if-none-match if-modified-since if-range range

    user-agent referer accept accept-encoding accept-language
    dnt sec-gpc priority purpose sec-purpose upgrade-insecure-requests
    sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-fetch-storage-access
    sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform

    via forwarded x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto
    x-forwarded-scheme x-forwarded-server x-scheme x-real-ip true-client-ip x-original-forwarded-for
    cdn-loop cf-connecting-ip cf-visitor
    x-envoy-attempt-count x-envoy-expected-rq-timeout-ms x-envoy-external-address
";

/// These differ in every request, and so are harmless too.
const REQUEST_IDS: &str = "
    traceparent tracestate x-request-id request-id x-correlation-id x-amzn-trace-id x-cloud-trace-context
    b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags uber-trace-id sentry-trace
    x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-tags
    cf-ray x-amz-cf-id x-azure-ref x-request-start x-varnish
";

pub(super) const CREDENTIALS: [HeaderName; 2] = [header::AUTHORIZATION, header::COOKIE];

pub(super) fn is_request_id(name: &HeaderName) -> bool {
    REQUEST_IDS.split_whitespace().any(|id| name == id)
}

pub(super) struct Harmless {
    all: HashSet<HeaderName, foldhash::fast::RandomState>,
    /// Those that the user vouches for. The others are only harmless as a rule.
    declared: Vec<HeaderName>,
}

impl Default for Harmless {
    fn default() -> Self {
        let names = [KNOWN, REQUEST_IDS].into_iter().flat_map(str::split_whitespace);
        Self {
            all: names.map(HeaderName::from_static).collect(),
            declared: Vec::new(),
        }
    }
}

impl Harmless {
    pub fn extend(&mut self, names: &[String], knows_callers: bool) -> Result<()> {
        for name in names {
            let unusable = |_| Error::setting("harmless_headers", format!("{name:?} is not a header's name"));
            let name = HeaderName::try_from(name).map_err(unusable)?;
            require(
                knows_callers || !CREDENTIALS.contains(&name),
                "harmless_headers",
                "`Authorization` and `Cookie` tell callers apart, unless `identity` does",
            )?;
            self.all.insert(name.clone());
            self.declared.push(name);
        }
        Ok(())
    }

    #[inline]
    pub fn contains(&self, name: &HeaderName) -> bool {
        // The commonest are spared the hashing.
        use header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, HOST, REFERER, USER_AGENT};
        matches!(
            *name,
            HOST | USER_AGENT | ACCEPT | ACCEPT_ENCODING | ACCEPT_LANGUAGE | REFERER
        ) || self.all.contains(name)
    }

    pub fn is_declared(&self, name: &HeaderName) -> bool {
        self.declared.contains(name)
    }

    /// Those that a handler may have followed without saying so.
    pub fn preferences(&self) -> impl Iterator<Item = Preference> {
        Preference::ALL
            .into_iter()
            .filter(|preference| !self.is_declared(preference.header()))
    }
}
