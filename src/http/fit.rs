//! Whether a stored page may answer a request (RFC 9111, section 4).

use std::time::Duration;

use tokio::time::Instant;

use super::{
    directives::Directives,
    page::{Page, Stored},
    probe::Probe,
};
use crate::row::{Life, Row};

/// What a slot's row is to one request.
pub(super) enum Fit<'a> {
    /// It is for other requests, and this is where to look next.
    Foreign(Probe),
    Usable(&'a Page, Life),
    /// The page is missing or stale, and one load can serve all who want it.
    Loadable,
    /// The response to another request would not do.
    Unshareable,
}

impl<'a> Fit<'a> {
    pub fn of(
        row: Option<&'a Row<Stored>>,
        past: impl FnOnce(&Stored) -> Option<Probe>,
        wishes: &Directives,
    ) -> Self {
        let Some(Row {
            value: Some(stored),
            life,
        }) = row
        else {
            return Self::Loadable;
        };
        if let Some(next) = past(stored) {
            return Self::Foreign(next);
        }
        let Some(page) = stored.page() else {
            return Self::Unshareable;
        };
        let (terms, now) = (&page.terms, Instant::now());
        let leeway = terms
            .while_revalidating
            .max(wishes.max_stale.filter(|_| !terms.strict).unwrap_or_default());
        let is_servable = now < life.fresh_until + leeway;
        // A client that limits the age takes nothing stale, unless it says how much.
        let tolerance = wishes.max_stale.or(wishes.max_age.and(Some(Duration::ZERO)));
        let is_wanted = !wishes.no_cache
            && tolerance.is_none_or(|time| now < life.fresh_until + time)
            && wishes
                .max_age
                .is_none_or(|age| terms.age + (now - life.loaded_at) <= age)
            && wishes.min_fresh.is_none_or(|time| now + time < life.fresh_until);
        let is_born_stale = (terms.fresh + terms.while_revalidating).is_zero();
        match (is_servable, is_wanted, is_born_stale) {
            (true, true, _) => Self::Usable(page, *life),
            (false, _, false) => Self::Loadable,
            _ => Self::Unshareable,
        }
    }
}
