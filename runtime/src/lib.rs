//! Distributed locks and idempotency on Redis.
