//! What RFC 9111, RFC 5861 and RFC 9211 ask of a shared cache, section by section.
//!
//! [`stage`] explains how requests and responses are written here.

mod stage;

mod cache_status;
mod conditions;
mod directives;
mod freshness;
mod invalidation;
mod reuse;
mod stale;
mod storing;
mod validation;
