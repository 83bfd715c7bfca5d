//! What the examples share: the choice of a store, and a Redis Streams consumer.

pub mod consumer;

use fnlock::Locks;

/// The server that the examples use, if there is one.
pub fn redis_url() -> Option<String> {
    std::env::var("REDIS_URL")
        .ok()
        .filter(|url| !url.is_empty())
}

/// Makes Redis, or else memory, the default for the attributes.
///
/// A real service needs none of this: it sets `REDIS_URL`, and fnlock never falls back to memory.
pub fn install_locks() -> Result<(), fnlock::Error> {
    let locks = match redis_url() {
        Some(url) => {
            println!("Using the Redis at REDIS_URL.");
            Locks::builder(url).connect_blocking()?
        }
        None => {
            println!(
                "REDIS_URL is not set: using Locks::memory(), which covers this process only."
            );
            Locks::memory()
        }
    };
    locks.install()
}
