//! Redis as companies run it: behind proxies, as a hosted service, with replicas that come and go.

mod checks;
mod connecting;
mod cut_off;
mod eviction;
mod failover;
mod handover;
mod listing;
mod lost_replicas;
mod partitions;
mod scripts;
mod sharding;
mod stand_ins;
mod support;
