//! Redis as companies run it: behind proxies, as a hosted service, with replicas that come and go.

mod connecting;
mod cut_off;
mod eviction;
mod failover;
mod lost_replicas;
mod partitions;
mod scripts;
mod sharding;
mod stand_ins;
mod support;
