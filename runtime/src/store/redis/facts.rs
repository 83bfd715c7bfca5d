//! What a server says about itself, and the grace and refusals that follow from it.

use std::ops::Range;
use std::time::Duration;

use redis::{InfoDict, Value, from_redis_value_ref};

use super::context::Context;
use crate::Error;
use crate::clock::Time;
use crate::observe::Notice;

/// How long a health check may take to let clients in to a server that is up.
const ADMISSION: Duration = Duration::from_secs(10);

/// Renewals wait this long at most for a word on a restarted primary, which may have kept its data.
const LONGEST_DOUBT: Duration = Duration::from_secs(2);

/// Kept by address for as long as the store lives, so that a new connection forgets nothing.
#[derive(Default)]
pub(super) struct Facts {
    /// Nothing is granted before this.
    pub(super) grace_until: Time,
    /// No restart or failover lies between these two times.
    pub(super) intact_since: Time,
    pub(super) heard_at: Time,
    /// From when it was found restarted, to when holders must know of that to stop ahead of a rival.
    pub(super) comeback: Option<Range<Time>>,
    /// Since when connections have failed.
    pub(super) down_since: Option<Time>,
    pub(super) eviction: Eviction,
    pub(super) keyspace: Keyspace,
    /// Why scripts cannot be counted on to run.
    pub(super) script_error: Option<Error>,
    /// When to test the scripts and the keyspace.
    pub(super) probe_at: Time,
    pub(super) has_info: bool,
    /// Connections that were closed in answer to `INFO`.
    pub(super) hang_ups: u8,
    pub(super) shows_uptime: bool,
    pub(super) mode: Mode,
    pub(super) is_replica: bool,
    /// It is loading its data, and its grace starts when that ends.
    pub(super) is_loading: bool,
    /// The replication history that it left when it was promoted.
    pub(super) former_history: Option<String>,
    run_id: Option<String>,
    evicted_keys: Option<u64>,
}

#[derive(Default, PartialEq, Eq)]
pub(super) enum Eviction {
    #[default]
    Unknown,
    Never,
    Policy(String),
}

/// Which keys one command may have.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Keyspace {
    /// Only those of one lock.
    #[default]
    Unproven,
    /// The same, and it is known to be several servers, which do not share their subscriptions.
    Sharded,
    /// Those of one slot. It refuses others.
    Slots,
    Whole,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Standalone,
    Cluster,
    Sentinel,
}

/// What has become of the server since the last look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// It has restarted, or is another, or has not been seen before.
    Unfamiliar,
    Promoted,
}

impl Facts {
    /// The data may be gone, and holders may be finding that out only now.
    pub(super) fn begin_grace(&mut self, cx: &Context) {
        self.grace_until = self.grace_until.max(cx.now + cx.settings.restart_grace);
        self.intact_since = cx.now;
    }

    /// Uses whatever part of a whole `INFO` is there. `is_new` is set on a new main connection.
    pub(super) fn learn(&mut self, info: &InfoDict, is_new: bool, cx: &mut Context) -> Change {
        let text = |name| info.get::<String>(name);
        self.mode = match text("redis_mode").or(text("server_mode")).as_deref() {
            Some("cluster") => Mode::Cluster,
            Some("sentinel") => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        self.learn_eviction(info, cx);
        let is_same = self.learn_uptime(info, is_new, cx);
        // Holders learn nothing from a server that is loading, however long it has been up.
        if self.is_loading {
            self.begin_grace(cx);
        }
        self.is_loading = info.get::<u8>("loading") == Some(1);
        if !is_same {
            (self.keyspace, self.probe_at) = (Keyspace::Unproven, Time::ZERO);
        }

        // A primary that restarts from its own snapshot also leaves a history, but has never
        // received anything from another. `CONFIG RESETSTAT` clears that counter.
        let was_replica = info.get::<u64>("total_net_repl_input_bytes") != Some(0)
            || (self.former_history.is_some() && is_same);
        match self.learn_role(info, was_replica, cx) {
            Change::None if !is_same => Change::Unfamiliar,
            change => change,
        }
    }

    /// The same for the section on replication.
    pub(super) fn learn_replication(&mut self, info: &InfoDict, cx: &Context) -> Change {
        let history = info.get::<String>("master_replid2");
        self.learn_role(info, history == self.former_history, cx)
    }

    fn learn_role(&mut self, info: &InfoDict, was_replica: bool, cx: &Context) -> Change {
        self.is_replica = info
            .get::<String>("role")
            .is_some_and(|role| role == "slave");
        if self.is_replica || self.is_loading {
            return Change::None;
        }
        let history = info.get::<String>("master_replid2");
        let history = history.filter(|id| was_replica && id.bytes().any(|digit| digit != b'0'));
        let is_promoted = history.is_some() && history != self.former_history;
        self.former_history = history;
        if !is_promoted {
            return Change::None;
        }
        if self.heard_at != Time::ZERO {
            self.begin_grace(cx);
        }
        Change::Promoted
    }

    fn learn_eviction(&mut self, info: &InfoDict, cx: &mut Context) {
        let policy = info.get::<String>("maxmemory_policy");
        self.eviction = match (info.get::<u64>("maxmemory"), policy) {
            (Some(0), _) => Eviction::Never,
            (_, Some(policy)) if policy == "noeviction" => Eviction::Never,
            (_, Some(policy)) => Eviction::Policy(policy),
            (_, None) => Eviction::Unknown,
        };
        let evicted = info.get::<u64>("evicted_keys");
        if let (Some(before), Some(now)) = (self.evicted_keys, evicted)
            && now > before
        {
            cx.out.notices.push(Notice::Evicted(now - before));
        }
        self.evicted_keys = evicted;
    }

    /// Starts the grace if it is due. Says whether this is the same server, still running.
    fn learn_uptime(&mut self, info: &InfoDict, is_new: bool, cx: &Context) -> bool {
        let age = info.get::<u64>("uptime_in_seconds").map(|seconds| {
            let past_second = info.get::<u64>("server_time_usec").unwrap_or(0) % 1_000_000;
            Duration::from_secs(seconds).saturating_add(Duration::from_micros(past_second))
        });
        // Redis subtracts whole seconds, so it may have started up to a second later than that.
        let uptime = age.map(|age| age.saturating_sub(Duration::from_secs(1)));
        let run_id = info.get::<String>("run_id");
        let is_known = self.heard_at != Time::ZERO || self.run_id.is_some();
        let is_same = match (&run_id, uptime) {
            (Some(_), _) => run_id == self.run_id,
            (None, _) if !is_new => true,
            (None, uptime) => is_known && uptime.is_some_and(|it| it > cx.now - self.heard_at),
        };
        (self.run_id, self.shows_uptime) = (run_id, uptime.is_some());
        if let Some(age) = age.filter(|_| is_known && !is_same) {
            let grace = cx.settings.restart_grace;
            let doubt = (grace - grace / 4).saturating_sub(age).min(LONGEST_DOUBT);
            self.comeback = Some(cx.now..cx.now + doubt);
        }
        let was_kept_out = |uptime| {
            self.down_since
                .is_some_and(|since| uptime < cx.now - since + ADMISSION)
        };
        match uptime {
            _ if is_same => {}
            Some(uptime) if !is_known && !was_kept_out(uptime) => {
                let left = cx.settings.restart_grace.saturating_sub(uptime);
                self.grace_until = self.grace_until.max(cx.now + left);
            }
            _ => self.begin_grace(cx),
        }
        is_same
    }

    /// Why the server may not be trusted to keep a key, if it may not.
    pub(super) fn eviction_risk(&self) -> Option<String> {
        match &self.eviction {
            Eviction::Never => None,
            Eviction::Policy(policy) => Some(format!(
                "Redis has the policy `{policy}`, so it may evict a held lock; set \
                 `maxmemory-policy noeviction`"
            )),
            Eviction::Unknown if self.has_info => Some(
                "the server's `INFO` does not show that it never evicts a held lock; use one that \
                 shows `maxmemory-policy noeviction`"
                    .into(),
            ),
            Eviction::Unknown => Some(
                "the server denies or lacks `INFO`, so it does not show that it never evicts a held \
                 lock; allow this user `+info`"
                    .into(),
            ),
        }
    }
}

/// Reads the reply to `TIME`.
pub(super) fn server_time(reply: &Value) -> Option<Duration> {
    let (seconds, micros): (u32, u32) = from_redis_value_ref(reply).ok()?;
    Some(Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()))
}
