//! A store inside this process. Its one client queues locally, so it has no queue of its own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::{Answer, Busy, Failure, Finding, Op, Reply, Request, Share, Token, value};
use crate::clock::Time;
use crate::key::Key;
use crate::{Error, Health, Holder, Status};

#[derive(Default)]
pub(crate) struct Memory {
    keys: BTreeMap<Key, Entry>,
    expiries: BTreeSet<(Time, Token, Key)>,
    last_fence: u64,
    pub(crate) outage: bool,
}

struct Entry {
    share: Share,
    holds: BTreeMap<Token, Hold>,
    /// With a record, `holds` has only the token that made it.
    record: Option<Bytes>,
}

struct Hold {
    expiry: Time,
    since: SystemTime,
    owner: Option<Arc<str>>,
}

impl Entry {
    fn time_left(&self, now: Time) -> Duration {
        let expiries = self.holds.values().map(|hold| hold.expiry);
        expiries.max().unwrap_or(now) - now
    }
}

impl Memory {
    pub(crate) fn reply(&mut self, request: &Request, now: Time) -> Reply {
        Reply {
            id: request.id,
            sent: now,
            answer: self.apply(request, now),
            intact: Time::ZERO..now,
        }
    }

    fn apply(&mut self, request: &Request, now: Time) -> Answer {
        if self.outage {
            return Answer::Failed(Failure::at_once(Error::unavailable("simulated outage")));
        }
        self.expire(now);
        let Request { key, token, .. } = request;
        let entry = self.keys.get(key);
        let has_token = entry.is_some_and(|entry| entry.holds.contains_key(token));
        let record = entry.and_then(|entry| entry.record.clone());
        let holds = has_token && record.is_none();
        match request.op {
            Op::Acquire {
                life, for_record, ..
            } => {
                if let Some(body) = record {
                    return Answer::found_record(body, for_record);
                }
                if let Some(entry) = entry.filter(|_| !holds) {
                    if let Some(error) = entry.share.mismatch(request.share) {
                        return Answer::Failed(Failure::refused(error));
                    }
                    if !entry.share.has_room(entry.holds.len(), request.share) {
                        let first = entry.holds.values().next();
                        return Answer::Busy(Busy {
                            time_left: entry.time_left(now),
                            rival: first.and_then(|hold| hold.owner.clone()).into(),
                            ..Busy::default()
                        });
                    }
                }
                self.hold(request, now + life);
            }
            Op::Transfer { life, .. } if holds => _ = self.hold(request, now + life),
            Op::Transfer { from, life } => {
                let old = entry
                    .filter(|_| record.is_none())
                    .and_then(|entry| entry.holds.get(&from));
                let Some(owner) = old.map(|hold| hold.owner.clone()) else {
                    return Answer::NotOurs;
                };
                if let Some(hold) = self.hold(request, now + life).holds.get_mut(token) {
                    hold.owner = owner;
                }
                self.remove(key, from);
            }
            Op::Renew { life, fence } if holds => {
                self.hold(request, now + life);
                if let Some(floor) = fence {
                    return Answer::Fenced(self.next_fence(floor));
                }
            }
            Op::Release { keep, .. } if holds && !keep.is_zero() => {
                _ = self.hold(request, now + keep)
            }
            Op::Release { .. } if holds => self.remove(key, *token),
            Op::Record { .. } if has_token && !holds => {}
            Op::Record {
                ref body, window, ..
            } if holds || entry.is_none() => {
                self.hold(request, now + window).record = Some(body.clone());
            }
            Op::Forget if has_token => self.remove(key, *token),
            Op::Renew { .. } | Op::Release { .. } | Op::Record { .. } | Op::Forget => {
                return Answer::NotOurs;
            }
            Op::Inspect(_) => return Answer::Found(Box::new(finding(entry, now))),
            Op::Scan(_) => {
                let from_prefix = self
                    .keys
                    .range(key.clone()..)
                    .map(|(found, _)| found.clone());
                let keys = from_prefix.take_while(|found| found.starts_with(&**key));
                return Answer::Keys(keys.collect(), None);
            }
            Op::Check { .. } => {}
            Op::Describe => return Answer::Described(Box::new(Health::of_memory()), vec![0]),
        }
        Answer::Done
    }

    /// Brings every expiry closer by `time`, but for the tokens of live holders, who would have
    /// renewed meanwhile.
    pub(crate) fn age(&mut self, time: Duration, live: &HashSet<Token>) {
        self.expiries.clear();
        for (key, entry) in &mut self.keys {
            for (token, hold) in &mut entry.holds {
                if entry.record.is_some() || !live.contains(token) {
                    hold.expiry = Time::ZERO + (hold.expiry - (Time::ZERO + time));
                }
                self.expiries.insert((hold.expiry, *token, key.clone()));
            }
        }
    }

    fn expire(&mut self, now: Time) {
        while let Some((_, token, key)) = self.expiries.first().filter(|due| due.0 <= now).cloned()
        {
            self.remove(&key, token);
        }
    }

    fn hold(&mut self, request: &Request, expiry: Time) -> &mut Entry {
        let Request {
            key, token, share, ..
        } = request;
        let entry = self.keys.entry(key.clone()).or_insert_with(|| Entry {
            share: *share,
            holds: BTreeMap::new(),
            record: None,
        });
        let hold = entry.holds.entry(*token).or_insert_with(|| Hold {
            expiry,
            since: SystemTime::now(),
            owner: request.owner().cloned(),
        });
        self.expiries.remove(&(hold.expiry, *token, key.clone()));
        self.expiries.insert((expiry, *token, key.clone()));
        hold.expiry = expiry;
        entry
    }

    fn remove(&mut self, key: &Key, token: Token) {
        let Some(entry) = self.keys.get_mut(key) else {
            return;
        };
        if let Some(hold) = entry.holds.remove(&token) {
            self.expiries.remove(&(hold.expiry, token, key.clone()));
        }
        if entry.holds.is_empty() {
            self.keys.remove(key);
        }
    }

    /// Starts from the time, as in Redis, so that fences rise from one run of a program to the next.
    fn next_fence(&mut self, floor: u64) -> u64 {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let time = u64::try_from(time).unwrap_or_default();
        self.last_fence = (self.last_fence + 1).max(time).max(floor);
        self.last_fence
    }
}

fn finding(entry: Option<&Entry>, now: Time) -> Finding {
    let Some(entry) = entry else {
        return Finding {
            status: Status::Free,
            share: Share::EXCLUSIVE,
            tokens: Vec::new(),
        };
    };
    let time_left = entry.time_left(now);
    let holder = |(token, hold): (&Token, &Hold)| Holder {
        id: value::hold_id(*token),
        since: hold.since,
        owner: hold.owner.as_deref().map(str::to_owned),
        ..value::own_holder()
    };
    let status = match entry.record {
        Some(_) => Status::Done { time_left },
        None => Status::Held {
            holders: entry.holds.iter().map(holder).collect(),
            time_left,
            waiters: 0,
            queue: Vec::new(),
        },
    };
    Finding {
        status,
        share: entry.share,
        tokens: entry.holds.keys().copied().collect(),
    }
}
