//! What a node says about itself, and the protections that follow from it.

use std::time::Duration;

use redis::{FromRedisValue, InfoDict, Value};

use super::Settings;
use crate::clock::Time;

/// Kept by address for as long as the store lives, so that a new connection forgets nothing.
#[derive(Clone, Default)]
pub(super) struct Facts {
    /// Nothing is granted before this.
    pub(super) grace_until: Time,
    /// It has had a replica since it became primary. Losing the replica does not clear this.
    pub(super) replicated: bool,
    /// The replicas that were keeping up at the last look.
    pub(super) live_replicas: u32,
    /// Its eviction policy, if it can evict.
    pub(super) evicts: Option<String>,
    pub(super) promoted: bool,
    pub(super) without_info: bool,
    pub(super) without_wait: bool,
    pub(super) mode: Mode,
    pub(super) is_replica: bool,
    /// It is loading its data, and its grace starts when that ends.
    pub(super) loading: bool,
    run_id: Option<String>,
    /// The replication history that it left when it was promoted.
    former_history: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Unknown,
    Single,
    Cluster,
    Sentinel,
    /// Looks like a single node, but refuses a command whose keys span slots.
    Proxy,
}

impl Facts {
    pub(super) fn saw_failover(&mut self, grace: Duration, now: Time) {
        self.grace_until = self.grace_until.max(now + grace);
        self.promoted = true;
    }

    /// `HELLO` needs no permission, so it tells the role and mode even where `INFO` is denied.
    pub(super) fn learn_hello(&mut self, hello: &Value) {
        let field = |name: &str| {
            let text = |value| String::from_redis_value_ref(value).ok();
            let mut fields = hello.as_map_iter()?;
            text(
                fields
                    .find(|(key, _)| text(key).as_deref() == Some(name))?
                    .1,
            )
        };
        self.is_replica = field("role").is_some_and(|role| role == "replica");
        self.learn_mode(field("mode").as_deref());
    }

    fn learn_mode(&mut self, mode: Option<&str>) {
        self.mode = match mode {
            Some("standalone") if self.mode != Mode::Proxy => Mode::Single,
            Some("cluster") => Mode::Cluster,
            Some("sentinel") => Mode::Sentinel,
            _ => self.mode,
        };
    }

    pub(super) fn learn_info(&mut self, info: &InfoDict, settings: &Settings, now: Time) {
        let grace = settings.restart_grace;
        let text = |name| info.get::<String>(name);
        let number = |name| info.get::<u64>(name);
        self.without_info = false;
        self.learn_mode(text("redis_mode").or(text("server_mode")).as_deref());
        self.is_replica = text("role").is_some_and(|role| role == "slave");
        let limited = number("maxmemory").is_some_and(|limit| limit > 0);
        self.evicts = text("maxmemory_policy").filter(|policy| limited && policy != "noeviction");

        if let Some(seconds) = number("uptime_in_seconds") {
            // Redis subtracts whole seconds, so it may have started up to a second later than that.
            let past_second =
                Duration::from_micros(number("server_time_usec").unwrap_or(0) % 1_000_000);
            let uptime = Duration::from_secs(seconds)
                .saturating_add(past_second)
                .saturating_sub(Duration::from_secs(1));
            if uptime < grace && (self.run_id.is_none() || self.run_id != text("run_id")) {
                self.grace_until = self.grace_until.max(now + (grace - uptime));
            }
        }
        // Holders learn nothing from a server that is loading, however long it has been up.
        if self.loading {
            self.grace_until = self.grace_until.max(now + grace);
        }
        self.loading = number("loading") == Some(1);

        if self.is_replica || self.loading {
            return;
        }

        // A primary that restarts from its own snapshot also leaves a history, but has never
        // received anything from another. Servers without that counter leave none, and
        // `CONFIG RESETSTAT` clears it.
        let was_replica = number("total_net_repl_input_bytes") != Some(0)
            || (self.former_history.is_some() && self.run_id == text("run_id"));
        let former_history = text("master_replid2")
            .filter(|id| was_replica && id.bytes().any(|digit| digit != b'0'));
        if former_history.is_some() && former_history != self.former_history {
            // A replica that has just been promoted must be able to serve alone.
            self.replicated = false;
            self.promoted = true;
            if self.run_id.is_some() {
                self.saw_failover(grace, now);
            }
        }
        // A backlog shows that a replica was here. Under Sentinel, that replica may be taking over.
        self.replicated |= settings.discovery.changes_silently()
            && former_history.is_none()
            && number("repl_backlog_active") == Some(1);

        self.former_history = former_history;
        self.run_id = text("run_id");
        let replica = |index| info.get::<String>(&format!("slave{index}"));
        self.live_replicas = 0;
        for replica in (0..).map_while(replica) {
            let has = |field| replica.split(',').any(|it| it == field);
            self.replicated |= has("state=online");
            self.live_replicas += u32::from(has("state=online") && (has("lag=0") || has("lag=1")));
        }
    }
}
