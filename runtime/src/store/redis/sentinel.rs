//! Asking Sentinels which server is the primary, and whether they vouch for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::time::Duration;

use redis::{Value, from_redis_value_ref};

use super::address::Address;
use super::census::{Census, Opinion, Replica, Shards};
use super::connection::Purpose;
use super::context::{Authority, Wish};
use super::failure;
use super::resp::Commands;
use super::survey::Directory;
use crate::Error;
use crate::clock::Time;

/// A replica that has been silent for less may come back just as the primary dies.
const LONGEST_STALL_MILLIS: u64 = 10_000;

type Fields = HashMap<String, String>;

pub(crate) struct Sentinels {
    addresses: Vec<Address>,
    master: String,
    has_own_password: bool,
    /// Rises with each failover.
    epoch: u64,
    /// The Sentinels that those of the URL have not given up. Any may lead a failover, and only the
    /// leader knows of it before it is done.
    peers: Vec<Address>,
    /// All that there are, dead ones included, as the Sentinels count a majority.
    voters: usize,
    /// By the ids of the Sentinels that it knows, which tell it from the others under any address.
    reports: BTreeMap<BTreeSet<String>, Report>,
    unheard: BTreeSet<Address>,
}

struct Report {
    epoch: u64,
    /// It has told a replica to take over, but names the old primary until that is done.
    is_promoting: bool,
    opinion: Opinion,
    peers: Vec<Address>,
}

impl Sentinels {
    pub(crate) fn new(addresses: Vec<Address>, master: String, has_own_password: bool) -> Self {
        Self {
            addresses,
            master,
            has_own_password,
            epoch: 0,
            peers: Vec::new(),
            voters: 1,
            reports: BTreeMap::new(),
            unheard: BTreeSet::new(),
        }
    }

    fn refusal(&self, text: &str, address: &Address) -> Error {
        if text.contains(failure::TOO_MANY_CLIENTS) {
            return failure::from_greeting(text, address);
        }
        let master = &self.master;
        Error::config(if text.starts_with("NOAUTH") {
            format!(
                "the Sentinel at {address} needs a password; add `?sentinel_password=` to the URL"
            )
        } else {
            format!(
                "{address} is not a Sentinel that knows the master {master:?} ({text}); check the URL"
            )
        })
    }
}

impl Directory for Sentinels {
    fn authority(&self) -> Authority {
        Authority::Sentinel
    }

    fn begin(&mut self, wish: Wish) -> (Vec<Address>, usize) {
        self.unheard = self.addresses.iter().cloned().collect();
        let needed = match wish {
            Wish::Routes => 1,
            Wish::Census => self.voters / 2 + 1,
        };
        let peers = self.peers.iter().filter(|_| wish == Wish::Census);
        (
            self.addresses.iter().chain(peers).cloned().collect(),
            needed,
        )
    }

    fn purposes(&self) -> &'static [Purpose] {
        if self.has_own_password {
            &[Purpose::Sentinel]
        } else {
            &[Purpose::Sentinel, Purpose::SentinelAsServer]
        }
    }

    fn ask(&self, _: Wish, commands: &mut Commands) {
        // During a failover the second has the new primary, while the first still has the old.
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS"] {
            commands.add(&["SENTINEL", question, &self.master]);
        }
    }

    fn hear(&mut self, from: &Address, replies: &[Value], asked_at: Time) -> Result<(), Error> {
        if let Some(text) = replies.iter().find_map(failure::error_text) {
            return Err(self.refusal(&text, from));
        }
        let (others, report) = read(replies, asked_at).ok_or_else(|| {
            Error::unavailable(format!("the Sentinel at {from} named no primary"))
        })?;
        self.unheard.remove(from);
        self.reports.insert(others, report);
        Ok(())
    }

    fn conclude(&mut self, wish: Wish, asked_at: Time) -> (Option<Shards>, Census) {
        let reports = mem::take(&mut self.reports);
        if let Some(others) = reports.keys().map(BTreeSet::len).max() {
            self.voters = others + 1;
        }
        // A Sentinel that is cut off still names the old primary. Only all of them together can
        // take the epoch back, as they do when they are set up anew.
        let floor = if self.unheard.is_empty() {
            0
        } else {
            self.epoch
        };
        let latest = reports
            .values()
            .max_by_key(|it| (it.epoch, it.is_promoting));
        let latest = latest.filter(|report| report.epoch >= floor);
        let shards = latest.filter(|report| !report.is_promoting).map(|report| {
            self.epoch = report.epoch;
            self.peers.clone_from(&report.peers);
            vec![(u16::MAX, report.opinion.primary.clone())]
        });
        let named = shards.as_ref().and_then(|shards| shards.first());
        let is_failing_over = reports.values().any(|report| report.is_promoting);
        let opinions = reports.into_values().map(|Report { mut opinion, .. }| {
            opinion.vouches &= !is_failing_over && named.is_some_and(|it| it.1 == opinion.primary);
            opinion
        });
        let asked_at = if wish == Wish::Census {
            asked_at
        } else {
            Time::ZERO
        };
        let census = Census::new(asked_at, self.voters, opinions.collect());
        (shards, census)
    }
}

fn read(replies: &[Value], asked_at: Time) -> Option<(BTreeSet<String>, Report)> {
    let [state, named, replicas, sentinels] = replies else {
        return None;
    };
    let state: Fields = from_redis_value_ref(state).ok()?;
    let (host, port) = from_redis_value_ref(named).ok()?;
    let primary = Address { host, port };
    let replicas: Vec<Fields> = from_redis_value_ref(replicas).ok()?;
    let sentinels: Vec<Fields> = from_redis_value_ref(sentinels).ok()?;

    // The leader of a failover keeps the new primary among the replicas until all follow it.
    let own_entry = |entry: &&Fields| address(entry).as_ref() == Some(&primary);
    let about_primary = replicas.iter().find(own_entry).unwrap_or(&state);
    let silence = Duration::from_millis(about_primary.get("last-ok-ping-reply")?.parse().ok()?);
    let replicas = replicas.iter().filter(|entry| !own_entry(entry));
    let report = Report {
        epoch: state.get("config-epoch")?.parse().ok()?,
        is_promoting: state
            .get("failover-state")
            .is_some_and(|step| !matches!(step.as_str(), "reconf_slaves" | "update_config")),
        opinion: Opinion {
            vouches: is_up(about_primary),
            heard_at: asked_at - silence,
            replicas: replicas.filter_map(|it| replica(it, &primary)).collect(),
            primary,
        },
        peers: sentinels
            .iter()
            .filter(|it| !is_given_up(it))
            .filter_map(address)
            .collect(),
    };
    let ids = sentinels.iter().filter_map(|entry| entry.get("runid"));
    Some((ids.cloned().collect(), report))
}

fn replica(entry: &Fields, primary: &Address) -> Option<Replica> {
    let says = |name: &str, value: &str| entry.get(name).is_some_and(|it| it == value);
    // Sentinel's own rule for promoting one whose link is down. One that never had a link gives -1 s.
    let millis = |name: &str| entry.get(name)?.parse::<u64>().ok();
    let outage = millis("master-link-down-time").zip(millis("down-after-milliseconds"));
    let is_recent = outage.is_some_and(|(down, limit)| down > 0 && down / 10 <= limit);
    let follows = says("role-reported", "slave")
        && (says("master-link-status", "ok") || is_recent)
        && says("master-port", &primary.port.to_string());
    let priority = entry.get("slave-priority").and_then(|it| it.parse().ok());
    Some(Replica {
        address: address(entry)?,
        is_up: is_up(entry),
        is_given_up: is_given_up(entry),
        was_just_up: millis("last-ok-ping-reply").is_some_and(|it| it < LONGEST_STALL_MILLIS),
        is_rival: is_up(entry) && says("role-reported", "master"),
        priority: priority.filter(|&priority| follows && priority > 0),
    })
}

fn is_up(entry: &Fields) -> bool {
    !is_given_up(entry) && !has_flag(entry, "disconnected")
}

fn is_given_up(entry: &Fields) -> bool {
    has_flag(entry, "s_down")
}

fn has_flag(entry: &Fields, flag: &str) -> bool {
    entry.get("flags").is_some_and(|flags| flags.contains(flag))
}

fn address(entry: &Fields) -> Option<Address> {
    Some(Address {
        host: entry.get("ip")?.clone(),
        port: entry.get("port")?.parse().ok()?,
    })
}
