//! A store inside this process. Its one client queues locally, so it has no queue of its own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{
    Answer, Event, Events, Failure, Finding, Op, Reply, Request, Share, Store, Token, value,
};
use crate::clock::Time;
use crate::key::Key;
use crate::sync::locked;
use crate::{Error, Holder, Status};

pub(crate) struct MemoryStore {
    pub(crate) memory: Arc<Mutex<Memory>>,
    pub(crate) events: Events,
}

impl Store for MemoryStore {
    fn submit(&self, requests: &mut Vec<Request>) {
        let sent = Time::now();
        let mut memory = locked(&self.memory);
        let replies = requests.drain(..).map(|request| Reply {
            id: request.id,
            sent,
            answer: memory.apply(&request, sent),
        });
        _ = self.events.send(Event::Replies(replies.collect()));
    }
}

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
    record: Option<Arc<[u8]>>,
}

struct Hold {
    expiry: Time,
    since: SystemTime,
}

impl Entry {
    fn time_left(&self, now: Time) -> Duration {
        let expiries = self.holds.values().map(|hold| hold.expiry);
        expiries.max().unwrap_or(now) - now
    }
}

impl Memory {
    pub(crate) fn apply(&mut self, request: &Request, now: Time) -> Answer {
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
                        let time_left = entry.time_left(now);
                        return Answer::Busy {
                            time_left,
                            woken: false,
                        };
                    }
                }
                self.hold(request, now + life);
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
            Op::Record { ref body, window } if holds || entry.is_none() => {
                self.hold(request, now + window).record = Some(body.clone());
            }
            Op::Forget if has_token => self.remove(key, *token),
            Op::Renew { .. } | Op::Release { .. } | Op::Record { .. } | Op::Forget => {
                return Answer::NotOurs;
            }
            Op::Inspect => return Answer::Found(Box::new(finding(entry, now))),
            Op::Scan(_) => {
                let from_prefix = self
                    .keys
                    .range(key.clone()..)
                    .map(|(found, _)| found.clone());
                let keys = from_prefix.take_while(|found| found.starts_with(&**key));
                return Answer::Keys(keys.collect(), None);
            }
            Op::Check => {}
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
        let since = SystemTime::now();
        let hold = entry.holds.entry(*token).or_insert(Hold { expiry, since });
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
    let holder = |hold: &Hold| Holder {
        since: hold.since,
        ..value::own_holder()
    };
    let status = match entry.record {
        Some(_) => Status::Done { time_left },
        None => Status::Held {
            holders: entry.holds.values().map(holder).collect(),
            time_left,
            waiters: 0,
        },
    };
    Finding {
        status,
        share: entry.share,
        tokens: entry.holds.keys().copied().collect(),
    }
}
