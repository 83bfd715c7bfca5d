//! Asking a cluster which primary serves which slots, and whether its primaries vouch for each other.

use std::collections::{BTreeMap, BTreeSet};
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

/// Asked side by side, so that a silent node or two cost no time.
const ASKED_AT_ONCE: usize = 3;

pub(crate) struct Cluster {
    seeds: Vec<Address>,
    /// The primaries and replicas in the last answer.
    members: BTreeSet<Address>,
    primaries: BTreeSet<Address>,
    /// The target of the latest redirection.
    introduced: Option<Address>,
    /// Varies who is asked, so that one node's stale view does not stick.
    round: usize,
    /// The last round found nothing, so the next asks everyone.
    is_lost: bool,
    shards: Option<Shards>,
    opinions: Vec<Opinion>,
}

impl Cluster {
    pub(crate) fn new(seeds: Vec<Address>) -> Self {
        Self {
            seeds,
            members: BTreeSet::new(),
            primaries: BTreeSet::new(),
            introduced: None,
            round: 0,
            is_lost: true,
            shards: None,
            opinions: Vec::new(),
        }
    }
}

impl Directory for Cluster {
    fn authority(&self) -> Authority {
        Authority::Cluster
    }

    fn begin(&mut self, wish: Wish) -> (Vec<Address>, usize) {
        if wish == Wish::Census && !self.primaries.is_empty() {
            let majority = self.primaries.len() / 2 + 1;
            return (self.primaries.iter().cloned().collect(), majority);
        }
        let known: BTreeSet<_> = self
            .seeds
            .iter()
            .chain(&self.members)
            .chain(&self.introduced)
            .collect();
        self.round += 1;
        let most = if self.is_lost {
            known.len()
        } else {
            ASKED_AT_ONCE
        };
        let asked = known.iter().cycle().skip(self.round % known.len().max(1));
        (
            asked.take(most).map(|&address| address.clone()).collect(),
            1,
        )
    }

    fn introduce(&mut self, address: &Address) {
        self.introduced = Some(address.clone());
    }

    fn purposes(&self) -> &'static [Purpose] {
        &[Purpose::Server]
    }

    fn ask(&self, wish: Wish, commands: &mut Commands) {
        commands.add(&["CLUSTER", "SLOTS"]);
        if wish == Wish::Census {
            commands.add(&["CLUSTER", "NODES"]);
            commands.add(&["TIME"]);
        }
    }

    fn hear(&mut self, from: &Address, replies: &[Value], asked_at: Time) -> Result<(), Error> {
        let (slots, rest) = replies.split_first().ok_or_else(Error::no_answer)?;
        if let Some(text) = failure::error_text(slots) {
            if text.contains("cluster support disabled") {
                return Err(Error::config(format!(
                    "Redis at {from} is not part of a cluster; use a `redis://` URL"
                )));
            }
            return Err(failure::from_greeting(&text, from));
        }
        let gossip = Gossip::read(rest, asked_at);
        let (mut shards, mut opinions) = (Shards::new(), BTreeMap::new());
        for range in slots.as_sequence().unwrap_or_default() {
            let Some([_, Value::Int(end), primary, replicas @ ..]) = range.as_sequence() else {
                continue;
            };
            // A node whose host is unknown is found by the redirection that this one gives for it.
            let (id, address) = match member(primary, from) {
                Some(primary) => primary,
                None if self.introduced.is_none() => ("", from.clone()),
                None => return Err(failure::unknown_host(from)),
            };
            shards.push((u16::try_from(*end).unwrap_or(u16::MAX), address.clone()));
            let replicas = replicas.iter().filter_map(|it| member(it, from));
            opinions
                .entry(address.clone())
                .or_insert_with(|| gossip.opinion(id, address, replicas));
        }
        if shards.is_empty() {
            return Err(Error::unavailable(format!(
                "the cluster at {from} serves no slots yet"
            )));
        }
        if self.shards.is_none() {
            shards.sort();
            self.shards = Some(shards);
            self.primaries = opinions.keys().cloned().collect();
            let replicas = opinions.values().flat_map(|it| &it.replicas);
            self.members = replicas.map(|it| it.address.clone()).collect();
            self.members.extend(self.primaries.iter().cloned());
        }
        self.opinions.extend(opinions.into_values());
        Ok(())
    }

    fn conclude(&mut self, wish: Wish, asked_at: Time) -> (Option<Shards>, Census) {
        self.is_lost = self.shards.is_none();
        let asked_at = if wish == Wish::Census {
            asked_at
        } else {
            Time::ZERO
        };
        let census = Census::new(
            asked_at,
            self.primaries.len(),
            mem::take(&mut self.opinions),
        );
        (self.shards.take(), census)
    }
}

/// A node in `CLUSTER SLOTS`, with its id.
fn member<'a>(node: &'a Value, asked: &Address) -> Option<(&'a str, Address)> {
    let [host, Value::Int(port), rest @ ..] = node.as_sequence()? else {
        return None;
    };
    let host: String = from_redis_value_ref(host).unwrap_or_default();
    let id = match rest.first() {
        Some(Value::BulkString(id)) => str::from_utf8(id).ok()?,
        _ => "",
    };
    let port = u16::try_from(*port).ok()?;
    let other_name = || {
        let names: BTreeMap<String, String> = from_redis_value_ref(rest.get(1)?).ok()?;
        asked.neighbour(names.get("hostname").or(names.get("ip"))?, port)
    };
    Some((id, asked.neighbour(&host, port).or_else(other_name)?))
}

/// What one node has heard of the others. Empty where `CLUSTER NODES` is denied, and then each node
/// in `CLUSTER SLOTS` is taken to be up.
struct Gossip {
    asked_at: Time,
    /// By id: whether it is up, and when it was last heard.
    nodes: BTreeMap<String, (bool, Time)>,
}

impl Gossip {
    fn read(replies: &[Value], asked_at: Time) -> Self {
        let read = || {
            let text: String = from_redis_value_ref(replies.first()?).ok()?;
            let clock = super::facts::server_time(replies.get(1)?)?;
            let node = |line: &str| {
                let fields: Vec<_> = line.split(' ').collect();
                let [id, _, flags, _, _, pong, _, link, ..] = fields[..] else {
                    return None;
                };
                let silence = clock.saturating_sub(Duration::from_millis(pong.parse().ok()?));
                let heard_at = if flags.contains("myself") {
                    asked_at
                } else {
                    asked_at - silence
                };
                let has_failed = flags.split(',').any(|flag| flag.starts_with("fail"));
                Some((
                    id.to_owned(),
                    (link == "connected" && !has_failed, heard_at),
                ))
            };
            Some(text.lines().filter_map(node).collect())
        };
        Self {
            asked_at,
            nodes: read().unwrap_or_default(),
        }
    }

    fn of(&self, id: &str) -> (bool, Time) {
        self.nodes.get(id).copied().unwrap_or((true, self.asked_at))
    }

    fn opinion<'a>(
        &self,
        id: &str,
        primary: Address,
        replicas: impl Iterator<Item = (&'a str, Address)>,
    ) -> Opinion {
        let (vouches, heard_at) = self.of(id);
        let replica = |(id, address)| Replica {
            address,
            is_up: self.of(id).0,
            is_given_up: !self.of(id).0,
            was_just_up: false,
            is_rival: false,
            priority: Some(1),
        };
        Opinion {
            primary,
            vouches,
            heard_at,
            replicas: replicas.map(replica).collect(),
        }
    }
}
