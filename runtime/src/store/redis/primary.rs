//! All that is known of one primary. What one connection learns holds for the others.

use std::time::Duration;

use redis::{InfoDict, Value};

use super::address::Address;
use super::contended::ContendedKeys;
use super::context::{Authority, Context};
use super::facts::{Change, Eviction, Facts, Mode};
use super::job::Job;
use super::listener::Listener;
use super::marker::{Marker, MarkerKey};
use super::replicas::Replicas;
use crate::clock::Time;
use crate::store::value::Tail;
use crate::store::{Answer, Event, Failure, Reply};
use crate::{Error, Protection};

pub(super) struct Primary {
    pub(super) address: Address,
    pub(super) facts: Facts,
    pub(super) replicas: Replicas,
    pub(super) marker_key: MarkerKey,
    pub(super) listener: Listener,
    pub(super) contended: ContendedKeys,
    pub(super) tail: Tail,
    /// Its marker knows more than this process does.
    pub(super) is_unfamiliar: bool,
    /// Rises each time that the address turns out to lead to another server.
    pub(super) epoch: u32,
}

impl Primary {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            facts: Facts::default(),
            replicas: Replicas::default(),
            marker_key: MarkerKey::default(),
            listener: Listener::default(),
            contended: ContendedKeys::new(),
            tail: Tail::new(),
            is_unfamiliar: true,
            epoch: 0,
        }
    }

    /// It takes the place of another.
    pub(super) fn take_over(&mut self, cx: &mut Context) {
        self.facts.begin_grace(cx);
        // With `INFO`, its own history tells whether it was really promoted.
        if !self.facts.has_info {
            self.replicas = Replicas::default();
        }
        cx.out.events.push(Event::Reconnected);
    }

    /// Reads `INFO`, whole or its section on replication. Fails if this is no server to lock on.
    pub(super) fn learn(
        &mut self,
        info: &InfoDict,
        scope: InfoScope,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let change = match scope {
            InfoScope::Replication => self.facts.learn_replication(info, cx),
            _ => self.facts.learn(info, scope == InfoScope::Greeting, cx),
        };
        self.is_unfamiliar |= change != Change::None;
        self.epoch = self.epoch.wrapping_add(u32::from(change != Change::None));
        self.check_role()?;
        if change == Change::Promoted {
            // A replica that has just been promoted must be able to serve alone.
            self.replicas = Replicas::default();
        }
        self.replicas.learn(info, change != Change::None, cx.now);
        self.marker_key.learn(info);
        Ok(())
    }

    fn check_role(&self) -> Result<(), Error> {
        let address = &self.address;
        if self.facts.mode == Mode::Sentinel {
            return Err(Error::config(format!(
                "{address} is a Sentinel; use a URL like `redis-sentinel://{address}/0#<master name>`"
            )));
        }
        if self.facts.is_loading {
            return Err(Error::unavailable("Redis is loading its data"));
        }
        if self.facts.is_replica {
            return Err(self.not_primary());
        }
        Ok(())
    }

    pub(super) fn not_primary(&self) -> Error {
        let address = &self.address;
        Error::unavailable(format!(
            "Redis at {address} is a replica, and locks need the primary"
        ))
    }

    /// Whether there may be a marker to read. After a time without a look, anything may have happened.
    pub(super) fn uses_marker(&self, was_idle: bool, cx: &Context) -> bool {
        let may_exist = self.facts.has_info && (was_idle || self.marker_key.may_exist());
        cx.authority == Authority::Endpoint
            && cx.settings.replicas != Some(0)
            && !self.replicas.without_wait
            && (may_exist || self.replicas.marker().is_some())
    }

    pub(super) fn read_marker(&mut self, [stored, time, watchers]: [&Value; 3], now: Time) {
        let watchers = redis::from_redis_value_ref::<(String, u32)>(watchers);
        self.replicas.is_watched = watchers.is_ok_and(|(_, count)| count > 0);
        let is_promoted = self.facts.former_history.is_some();
        let marker = self
            .marker_key
            .read(stored, time, is_promoted, now)
            .or_else(|| {
                // No process has been here, and a replica that has left may be taking over right now.
                (self.replicas.is_watched && self.marker_key.has_lost_one()).then(|| Marker {
                    confirming: self.replicas.confirming + 1,
                    before: 0,
                    short_since: None,
                })
            });
        if let Some(marker) = marker {
            self.replicas.adopt(&marker, self.is_unfamiliar, now);
        }
        self.is_unfamiliar = false;
    }

    /// Until when nothing is to be sent to it. A primary that Sentinel has replaced comes back as an
    /// empty primary, and would have holders give up locks that its successor still has.
    pub(super) fn doubted_until(&mut self, cx: &Context) -> Option<Time> {
        let is_vouched_for = |since| {
            let backing = cx.census.backing(&self.address);
            cx.census.asked_at >= since && backing.is_some_and(|it| it.has_majority)
        };
        self.facts.comeback.take_if(|it| {
            cx.authority != Authority::Sentinel || cx.now >= it.end || is_vouched_for(it.start)
        });
        self.facts.comeback.as_ref().map(|it| it.end)
    }

    /// Why it is not fit to grant locks, if it is not.
    pub(super) fn refusal(&self, cx: &Context) -> Option<Error> {
        if self.facts.eviction != Eviction::Never && !cx.settings.allow_eviction {
            return self.facts.eviction_risk().map(|risk| {
                Error::config(format!(
                    "{risk}, or accept the risk with `allow_eviction` on the builder or \
                     `?allow_eviction=true` in the URL"
                ))
            });
        }
        if self.replicas.without_wait && cx.settings.replicas > Some(0) {
            return Some(Error::config(
                "`replicas` is set, but Redis denies `WAIT`; allow it, or set `replicas` to 0",
            ));
        }
        self.facts.script_error.clone()
    }

    pub(super) fn answer(&self, job: &Job, sent: Time, answer: Answer, cx: &mut Context) {
        cx.out.events.push(Event::Reply(Reply {
            id: job.request.id,
            sent,
            answer,
            intact: self.facts.intact_since..self.facts.heard_at,
        }));
    }

    pub(super) fn fail(&self, job: &Job, failure: Failure, cx: &mut Context) {
        self.answer(job, Time::ZERO, Answer::Failed(failure), cx);
    }

    pub(super) fn protections(&self, cx: &Context) -> [Protection; 4] {
        let unless = |is_on: bool, fix: &str| (!is_on).then(|| fix.to_owned());
        let replicas = match cx.settings.replicas {
            Some(0) => "`replicas` is 0, so a failover can lose a lock; leave it unset",
            _ if self.replicas.without_wait => {
                "the server denies or lacks `WAIT`; allow this user `+wait`"
            }
            _ => "no replica confirms writes, so locks and records go with this server; add one",
        };
        [
            Protection::new("no eviction", self.facts.eviction_risk()),
            Protection::new(
                "grace after a restart",
                unless(
                    cx.settings.restart_grace > Duration::ZERO,
                    "`restart_grace` is 0, so a restart can give two holders; leave it unset",
                ),
            ),
            Protection::new(
                "confirmation by a replica",
                unless(
                    self.replicas.confirming > 0 && self.replicas.are_needed(cx),
                    replicas,
                ),
            ),
            Protection::new(
                "waiters are woken",
                unless(
                    self.listener.is_subscribed(),
                    "there is no pub/sub, so waiters poll; allow this user `+subscribe +publish` and \
                     the channels under the prefix",
                ),
            ),
        ]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InfoScope {
    /// All of it, on a new main connection.
    Greeting,
    Whole,
    Replication,
}
