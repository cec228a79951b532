//! The same defences for an axum route, or any other tower service of HTTP.
//!
//! ```
//! # use std::time::Duration;
//! # use axum::{Router, routing::get};
//! # use cofferdam::http::CacheLayer;
//! # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
//! # async fn product() -> &'static str { "a kettle" }
//! let pages = CacheLayer::builder("pages").ttl(Duration::from_secs(60)).rate_limit(200).build().await?;
//! let app: Router = Router::new().route("/products/{id}", get(product)).layer(pages.clone());
//!
//! pages.invalidate("/products/42").await?; // Every host, query string and variant of that path.
//! # Ok(()) }
//! ```
//!
//! It is a shared cache by RFC 9111 and RFC 5861, and stricter: a response that is not marked `public`
//! or `s-maxage` is shared only among requests that are alike in all but their
//! [harmless headers](Builder::harmless_headers), and that carry neither credentials nor an
//! [extension](Builder::harmless_extension) that the layer does not know.
//!
//! **A hit skips everything inside the layer**, so authentication goes outside it.

// A request's way through the layer.
mod fetch;
mod keep;
mod service;
mod visit;
mod write;

// The rules.
mod ask;
mod directives;
mod extensions;
mod fit;
mod harmless;
mod head;
mod policy;
mod preference;
mod reply;

// What is stored, and where.
mod body;
mod page;
mod paths;
mod probe;
mod splits;

mod builder;
mod layer;

pub use self::{builder::Builder, layer::CacheLayer, service::CacheService};
