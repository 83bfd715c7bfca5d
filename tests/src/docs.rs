//! Compiles the manual's Rust blocks as doctests.

#[doc = include_str!("../../docs/attributes.md")]
struct Attributes;

#[cfg(feature = "web")]
#[doc = include_str!("../../docs/web.md")]
struct Web;

#[doc = include_str!("../../docs/idempotency.md")]
struct Idempotency;

#[cfg(feature = "web")]
#[doc = include_str!("../../docs/recipes.md")]
struct Recipes;

#[cfg(feature = "web")]
#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/testing.md")]
struct Testing;

#[doc = include_str!("../../docs/connecting.md")]
struct Connecting;

#[doc = include_str!("../../docs/guarantees.md")]
struct Guarantees;
