//! When a write counts: how many replicas to wait for, and whether to go on without one.
//!
//! A replica that stops confirming may be dead, or slow, or the new primary. Where there are
//! Sentinels or a cluster, they are asked which. Elsewhere only time tells.

use std::time::Duration;

use redis::InfoDict;

use super::address::Address;
use super::census::Backing;
use super::context::{Authority, Context};
use super::marker::Marker;
use crate::Error;
use crate::clock::Time;

/// How long a primary behind a plain URL grants nothing after losing its last replica. By then a
/// service has pointed its endpoint at whichever server took over.
const ALONE_AFTER: Duration = Duration::from_secs(30);

/// In this time every Sentinel, and the next replica, learns of a failover that one has led.
const FAILOVER_SPREADS: Duration = Duration::from_secs(3);

/// A Sentinel takes longer than this from announcing a failover to promoting a replica, and a
/// cluster much longer to elect one.
const SENTINELS_WORD_LASTS: Duration = Duration::from_millis(100);
const CLUSTERS_WORD_LASTS: Duration = Duration::from_millis(500);

const STALE_CENSUS: Duration = Duration::from_secs(5);

const TRIALS_APART: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Replicas {
    /// How many have been confirming writes. Only these count as replicas.
    pub(super) confirming: u32,
    /// How many did before the last one fell behind.
    before: u32,
    /// Since when a replica has been missing.
    short_since: Option<Time>,
    /// The next batch finds out whether this many confirm.
    trial: Option<Trial>,
    tried_at: Time,
    /// How many were listed at the last trial of those that have never confirmed anything.
    tried_listed: u32,
    /// Those that `INFO` lists, with their offsets, the furthest first. `None` without `INFO`.
    listed: Option<Vec<(u64, Option<Address>)>>,
    primary_offset: u64,
    /// The last write did not count.
    is_failing: bool,
    /// A brief wait has been too short, so all the replicas get the long one.
    is_patient: bool,
    /// Sentinels watch the server, though the URL names none.
    pub(super) is_watched: bool,
    pub(super) without_wait: bool,
}

#[derive(Clone, Copy)]
struct Trial {
    count: u32,
    /// They have confirmed something before, so they are worth a long wait.
    is_promising: bool,
}

/// The `WAIT`s behind a batch. Zero stands for none.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    /// How many to wait for briefly.
    pub(super) all: u32,
    /// How many to wait for after that, with patience.
    pub(super) least: u32,
    trial: Option<Trial>,
}

/// What came of a batch's `WAIT`s.
pub(super) struct Confirmation {
    pub(super) count: u32,
    pub(super) at: Time,
    /// An `INFO` followed, so the list shows which ones confirmed.
    pub(super) is_itemized: bool,
    pub(super) connected_at: Time,
}

pub(super) enum Verdict {
    Counts,
    Fails(Error),
    /// It fails, and a new connection must show that the endpoint still leads here.
    Reconnect(Error),
    /// There is a replica that the batch did not wait for.
    SendAgain,
    AwaitCensus,
}

impl Wait {
    pub(super) fn most(self) -> u32 {
        self.all.max(self.least)
    }
}

impl Replicas {
    /// Reads the replicas in `INFO`. An unfamiliar server's are believed without a trial.
    pub(super) fn learn(&mut self, info: &InfoDict, is_unfamiliar: bool, now: Time) {
        if !info.contains_key(&"connected_slaves") {
            self.listed = None;
            return;
        }
        let (mut listed, mut keeping_up) = (Vec::new(), 0);
        let caught_up = if is_unfamiliar {
            1
        } else {
            self.primary_offset.max(1)
        };
        for line in (0..).map_while(|index| info.get::<String>(&format!("slave{index}"))) {
            let field = |name: &str| line.split(',').find_map(|it| it.strip_prefix(name));
            let number = |name| field(name).and_then(|it| it.parse::<u64>().ok());
            // Kvrocks gives no state.
            if field("state=").is_some_and(|state| state != "online") {
                continue;
            }
            let offset = number("offset=").unwrap_or(0);
            let is_prompt = is_unfamiliar || number("lag=").is_none_or(|lag| lag <= 1);
            keeping_up += u32::from(offset >= caught_up && is_prompt);
            let port = field("port=").and_then(|port| port.parse().ok());
            let address = field("ip=").zip(port).map(|(host, port)| Address {
                host: host.into(),
                port,
            });
            listed.push((offset, address));
        }
        listed.sort_unstable_by(|a, b| b.cmp(a));
        let count = u32::try_from(listed.len()).unwrap_or(u32::MAX);
        self.listed = Some(listed);
        self.primary_offset = info.get("master_repl_offset").unwrap_or(0);

        if count < self.confirming {
            self.note_count(count, now);
        } else if is_unfamiliar && keeping_up > self.confirming {
            self.note_count(keeping_up, now);
        }
        if keeping_up > self.confirming && now - self.tried_at >= TRIALS_APART {
            self.trial = Some(Trial {
                count: keeping_up,
                is_promising: true,
            });
        } else if count > self.confirming.max(self.tried_listed) && self.trial.is_none() {
            self.trial = Some(Trial {
                count,
                is_promising: false,
            });
        }
        self.tried_listed = count;
    }

    /// Has the next batch look for a replica, if `INFO` does not list them.
    pub(super) fn search(&mut self) {
        if self.listed.is_none() && self.confirming == 0 {
            self.trial = Some(Trial {
                count: 1,
                is_promising: false,
            });
        }
    }

    fn note_count(&mut self, count: u32, now: Time) {
        if count < self.confirming {
            let is_recent = self
                .short_since
                .is_some_and(|since| now - since < FAILOVER_SPREADS);
            self.before = self.confirming.max(if is_recent { self.before } else { 0 });
            self.short_since = Some(now);
        }
        self.confirming = count;
    }

    /// Whether a replica is missing that there has been.
    pub(super) fn is_short(&self) -> bool {
        self.confirming < self.before
    }

    /// Whether a write needs more than the primary's word.
    pub(super) fn are_needed(&self, cx: &Context) -> bool {
        match cx.settings.replicas {
            Some(required) => required > 0,
            None => !self.without_wait && (self.confirming > 0 || self.short_since.is_some()),
        }
    }

    /// Whether each batch should bring a fresh list with it.
    pub(super) fn want_list(&self, cx: &Context) -> bool {
        let is_judged = cx.authority != Authority::Endpoint && self.short_since.is_some();
        self.listed.is_some() && (self.is_failing || (is_judged && self.confirming > 0))
    }

    pub(super) fn plan(&mut self, cx: &Context) -> Wait {
        if self.without_wait || cx.settings.replicas == Some(0) {
            return Wait::default();
        }
        // Where nobody says which replica would take over, a far one need not slow every call.
        if cx.authority == Authority::Endpoint && !self.is_watched {
            (self.confirming, self.before) = (self.confirming.min(1), self.before.min(1));
            self.trial.take_if(|_| self.confirming > 0);
        }
        let trial = self.trial.take();
        if trial.is_some() {
            self.tried_at = cx.now;
        }
        self.is_patient |= self.is_failing;
        let likely = match &self.listed {
            Some(listed) if self.is_failing => self.real().max(u32::from(!listed.is_empty())),
            None if self.is_failing => 1,
            _ if self.is_patient && self.confirming > 0 => self.confirming,
            _ => u32::from(self.confirming > 0 || trial.is_some_and(|it| it.is_promising)),
        };
        let least = likely.max(cx.settings.replicas.unwrap_or(0));
        let all = self.confirming.max(trial.map_or(0, |trial| trial.count));
        Wait {
            all: if all > least { all } else { 0 },
            least,
            trial,
        }
    }

    /// The listed replicas that have confirmed something.
    fn real(&self) -> u32 {
        let real = self
            .listed
            .iter()
            .flatten()
            .filter(|(offset, _)| *offset > 0);
        u32::try_from(real.count()).unwrap_or(u32::MAX)
    }

    /// For a batch that wrote nothing. Anything that is listed confirms that, so it proves no replica.
    pub(super) fn note_no_write(&mut self, wait: Wait, confirmed: u32) {
        self.trial = self
            .trial
            .or(wait.trial.filter(|_| confirmed >= wait.most()));
    }

    /// Takes note of a batch's confirmations. False if it did not wait for all that it should have.
    pub(super) fn note(&mut self, wait: Wait, confirmed: u32, now: Time) -> bool {
        let is_news = wait.most() == 0 && self.trial.is_some_and(|trial| trial.is_promising);
        if is_news || wait.most().max(confirmed) < self.confirming {
            return false;
        }
        self.is_patient &= confirmed >= wait.most();
        self.note_count(confirmed, now);
        true
    }

    pub(super) fn judge(
        &mut self,
        confirmed: &Confirmation,
        primary: &Address,
        cx: &Context,
    ) -> Verdict {
        let backing = cx.census.backing(primary);
        let expected = self.before.max(backing.map_or(0, |backing| backing.known));
        let verdict = match cx.settings.replicas {
            Some(required) if confirmed.count < required => {
                Verdict::Fails(Error::unavailable(format!(
                    "the write was not confirmed by {required} replica(s) of Redis at {primary}; bring \
                 them back, or set `replicas` to the number that there are"
                )))
            }
            // A replica may have joined and taken over while this process was idle.
            _ if cx.authority == Authority::Sentinel
                && cx.census.taken_at + STALE_CENSUS < confirmed.at =>
            {
                Verdict::AwaitCensus
            }
            _ if confirmed.count >= expected => {
                (self.before, self.short_since) = (0, None);
                Verdict::Counts
            }
            _ => {
                let since = *self.short_since.get_or_insert(confirmed.at);
                match cx.authority {
                    Authority::Endpoint => self.judge_by_time(confirmed, since, primary),
                    _ => self.judge_by_census(confirmed, since, primary, cx),
                }
            }
        };
        if !matches!(verdict, Verdict::AwaitCensus) {
            self.is_failing = !matches!(verdict, Verdict::Counts);
        }
        verdict
    }

    fn judge_by_time(&self, confirmed: &Confirmation, since: Time, primary: &Address) -> Verdict {
        let wait = match confirmed.count {
            0 => ALONE_AFTER,
            _ if self.is_watched => FAILOVER_SPREADS,
            _ => Duration::ZERO,
        };
        let error = || {
            Error::unavailable(format!(
                "the write was not confirmed by a replica of Redis at {primary}, which may be taking \
                 over; grants resume when it is back or {} s after it left, or at once with `replicas=0`",
                wait.as_secs()
            ))
        };
        if confirmed.at < since + wait {
            Verdict::Fails(error())
        } else if confirmed.count == 0 && confirmed.connected_at < since + wait {
            Verdict::Reconnect(error())
        } else {
            Verdict::Counts
        }
    }

    fn judge_by_census(
        &mut self,
        confirmed: &Confirmation,
        since: Time,
        primary: &Address,
        cx: &Context,
    ) -> Verdict {
        let (voters, lasts) = match cx.authority {
            Authority::Sentinel => ("Sentinels", SENTINELS_WORD_LASTS),
            _ => ("cluster's primaries", CLUSTERS_WORD_LASTS),
        };
        if cx.census.asked_at + lasts < confirmed.at {
            return Verdict::AwaitCensus;
        }
        let fails = |reason: &str| {
            Verdict::Fails(Error::unavailable(format!(
                "a replica did not confirm the write, and the {voters} {reason}"
            )))
        };
        let Some(backing) = cx.census.backing(primary).filter(|it| it.has_majority) else {
            return fails(&format!(
                "do not vouch for {primary} as the primary; a failover is under way, or too few of \
                 them can be reached. Sentinels count their dead until a `SENTINEL RESET`"
            ));
        };
        if !self.has_heir(confirmed, backing, cx) {
            return fails("would promote it; grants resume when it is back, or they give it up");
        }
        // They may be on the replica's side of a partition.
        let is_unheard = backing.reachable > confirmed.count && backing.heard_at < since;
        // One of them that is out of reach may be promoting it, or have done so.
        let may_be_promoting = backing.possible > confirmed.count
            && !backing.is_unanimous
            && confirmed.at < since + FAILOVER_SPREADS;
        if is_unheard || may_be_promoting || (backing.has_rival && self.is_short()) {
            return fails(&format!(
                "have yet to show that {primary} is still the primary"
            ));
        }
        self.before = self.before.min(backing.known);
        Verdict::Counts
    }

    /// Whether the replica that would be promoted has the write. Among equals, that is the furthest.
    fn has_heir(&self, confirmed: &Confirmation, backing: &Backing, cx: &Context) -> bool {
        let listed = self.listed.as_deref().unwrap_or_default();
        let count = confirmed.count as usize;
        // Sentinels also tell of a replica whose link is down. A cluster lists one that never had any.
        let told = if cx.authority == Authority::Sentinel {
            backing.reachable
        } else {
            0
        };
        let real = self.real().max(self.before).max(told) as usize;
        let mut confirmers = listed.iter().take(count).filter_map(|(_, it)| it.as_ref());
        backing.heirs.is_empty()
            || real <= count
            || count > real.saturating_sub(backing.heirs.len())
            || (confirmed.is_itemized && confirmers.any(|it| backing.heirs.contains(it)))
    }

    /// What other processes should know, if there is anything.
    pub(super) fn marker(&self) -> Option<Marker> {
        (self.confirming > 0 || self.before > 0 || self.is_watched).then(|| Marker {
            confirming: self.confirming,
            before: self.before,
            short_since: self.short_since.filter(|_| self.is_short()),
        })
    }

    /// Takes in what other processes have seen, so that old and new ones decide alike.
    pub(super) fn adopt(&mut self, marker: &Marker, is_unfamiliar: bool, now: Time) {
        let is_alike = is_unfamiliar || (self.is_short() && marker.confirming == self.confirming);
        if is_unfamiliar && self.confirming < marker.confirming {
            self.before = self.before.max(marker.confirming);
            self.short_since = Some(now);
        } else if is_alike
            && self.confirming < marker.before
            && let Some(since) = marker.short_since
        {
            self.before = self.before.max(marker.before);
            let own = self.short_since.filter(|_| !is_unfamiliar);
            self.short_since = Some(own.map_or(since, |own| own.min(since)));
        }
    }
}
