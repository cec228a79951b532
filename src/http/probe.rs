//! Finding a request's page among the slots of its path.
//!
//! The first slot goes by the address alone, since only a response can say what it varies on. If that
//! holds another variant, its `Vary` leads on to the next. Slots are few, which bounds a path's pages.

use axum::http::HeaderName;

use super::{
    ask::{Ask, Digest},
    layer::Rules,
    page::{Content, Stored, Terms},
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
    /// From the place of that variant.
    offset: u8,
    passed: u8,
}

impl Probe {
    #[inline]
    pub fn first(ask: Ask, generation: Generation) -> Self {
        Self { address: ask.address(&generation), generation, variant: 0, offset: 0, passed: 0 }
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
        let variant = match &stored.content {
            _ if stored.address != self.address => 0,
            Content::Page(page) => match self.variant_of(ask, &page.terms, rules) {
                variant if variant == page.variant => return None,
                // Such requests have no pages of their own, so they share one marker.
                _ if page.terms.personal && class() => 0,
                variant => variant,
            },
            Content::Pass { credentialed } if *credentialed == class() => return None,
            Content::Pass { .. } => 0,
        };
        // A variant's place does not depend on how long the way to it is, since that changes.
        let offset = if self.variant == 0 && variant != 0 { 0 } else { self.offset + 1 };
        let variant = if variant == 0 { self.variant } else { variant };
        Some(Self { variant, offset, passed: self.passed + 1, ..*self })
    }

    #[inline]
    pub fn variant_of(&self, ask: Ask, terms: &Terms, rules: &Rules) -> Digest {
        let person = if terms.personal { ask.person(&rules.harmless, &self.generation) } else { 0 };
        let names = terms.vary.iter().filter_map(|name| HeaderName::try_from(name).ok());
        names.map(|name| ask.print(&name, &self.generation)).fold(person, Digest::wrapping_add)
    }
}
