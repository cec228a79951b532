//! Finding a request's page among the slots of its path.
//!
//! The first slot goes by the address alone, since only a response can say what it varies on. If that
//! holds another variant, its `Vary` leads on to the next. Slots are few, which bounds a path's pages.

use axum::http::HeaderName;

use super::{
    ask::{Ask, Digest},
    layer::Rules,
    page::{Audience, Content, Page, Stored, Terms},
    paths::Generation,
};

/// A generation's id, and a number below `max_variants`.
pub(super) type Slot = (u64, u32);

const MAX_PROBES: u8 = 6;

#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub generation: Generation,
    pub address: Digest,
    /// What sets the request apart from the last entry for its address.
    variant: Digest,
    /// That entry's audience.
    audience: Audience,
    /// From the place of that variant.
    offset: u8,
    passed: u8,
}

impl Probe {
    #[inline]
    pub fn first(ask: Ask, generation: Generation) -> Self {
        Self {
            address: ask.address(&generation),
            generation,
            variant: 0,
            audience: Audience::Everyone,
            offset: 0,
            passed: 0,
        }
    }

    pub fn is_first(&self) -> bool {
        self.passed == 0
    }

    /// `None` once it has looked far enough.
    #[inline]
    pub fn slot(&self, rules: &Rules) -> Option<Slot> {
        let place = ((self.address ^ self.variant) as u32).wrapping_add(self.offset.into());
        (self.passed < MAX_PROBES).then(|| (self.generation.id, place % rules.max_variants))
    }

    /// Where to look next, unless `stored` is for this request.
    #[inline]
    pub fn past(&self, stored: &Stored, ask: Ask, rules: &Rules) -> Option<Self> {
        let class = || ask.is_credentialed(&rules.harmless);
        let (variant, audience) = match &stored.content {
            _ if stored.address != self.address => (0, self.audience),
            // Such requests have no pages of their own, so they share one marker.
            Content::Page(page) if page.terms.personal && ask.has_unknown_caller() => (0, self.audience),
            Content::Page(page) => match self.variant_for(page, ask, rules) {
                (variant, _) if variant == page.variant => return None,
                // What sets a request apart from an error must not split the pages behind it.
                (_, Audience::Identical) => (0, self.audience),
                _ if page.terms.personal && class() => (0, self.audience),
                other => other,
            },
            Content::Pass { credentialed } if *credentialed == class() => return None,
            Content::Pass { .. } => (0, self.audience),
        };
        // A variant's place does not depend on how long the way to it is, since that changes.
        let offset = if self.variant == 0 && variant != 0 {
            0
        } else {
            self.offset + 1
        };
        let (variant, audience) = if variant == 0 {
            (self.variant, self.audience)
        } else {
            (variant, audience)
        };
        Some(Self {
            variant,
            audience,
            offset,
            passed: self.passed + 1,
            ..*self
        })
    }

    /// A digest covers the names of its headers too. So if the last entry's is the page's own, for the
    /// same audience, it need not be worked out again.
    #[inline]
    fn variant_for(&self, page: &Page, ask: Ask, rules: &Rules) -> (Digest, Audience) {
        let audience = Audience::of(page.status, &page.terms);
        let is_known = self.variant != 0 && (self.variant, self.audience) == (page.variant, audience);
        (
            if is_known {
                self.variant
            } else {
                self.variant_of(ask, audience, &page.terms, rules)
            },
            audience,
        )
    }

    /// Of all in the request that a page on these terms varies on.
    #[inline]
    pub fn variant_of(&self, ask: Ask, audience: Audience, terms: &Terms, rules: &Rules) -> Digest {
        let (harmless, generation) = (&rules.harmless, &self.generation);
        let person = match audience {
            Audience::Everyone => 0,
            Audience::Alike => ask.person(|name| !harmless.contains(name), generation),
            Audience::Identical => ask.person(|name| !harmless.is_declared(name), generation),
        };
        let names = terms
            .vary
            .iter()
            .filter_map(|name| HeaderName::try_from(name).ok());
        let preferences = terms
            .preferences
            .iter()
            .map(|preference| preference.digest(ask.headers));
        names
            .map(|name| ask.print(&name, generation))
            .chain(preferences)
            .fold(person, Digest::wrapping_add)
    }
}
