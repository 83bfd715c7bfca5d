//! What fnlock does when Redis itself restarts, fails over, reshards, fills up or withholds things.

mod acl;
mod cluster;
mod comeback;
#[cfg(feature = "credentials")]
mod credentials;
mod memory;
mod migration;
mod promotion;
mod refusals;
mod replicas;
mod restart;
mod restricted;
mod sentinel;
mod support;
#[cfg(feature = "tls")]
mod tls;
mod traffic;
