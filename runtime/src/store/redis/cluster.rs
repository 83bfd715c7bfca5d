//! Asking a cluster which primary serves which slots.

use futures_util::StreamExt;
use redis::{FromRedisValue, Value};

use super::dial::{Address, Dialer};
use super::discovery::Shards;
use super::failure;
use crate::Error;

/// Asked side by side, so that a silent node or two cost no time.
const ASKED_AT_ONCE: usize = 3;

#[derive(Clone)]
pub(crate) struct Cluster {
    seeds: Vec<Address>,
    /// The primaries and replicas in the last answer.
    members: Vec<Address>,
    /// Varies who is asked first, so that one node's stale view does not stick.
    round: usize,
}

impl Cluster {
    pub(crate) fn new(seeds: Vec<Address>) -> Self {
        Self {
            seeds,
            members: Vec::new(),
            round: 0,
        }
    }

    pub(super) async fn shards(&mut self, dialer: &Dialer) -> Result<Shards, Error> {
        let mut known: Vec<_> = self.seeds.iter().chain(&self.members).cloned().collect();
        known.sort();
        known.dedup();
        self.round += 1;
        let first = self.round % known.len().max(1);
        known.rotate_left(first);
        let asks: Vec<_> = known
            .into_iter()
            .map(|address| ask(dialer, address))
            .collect();
        let mut answers = futures_util::stream::iter(asks).buffer_unordered(ASKED_AT_ONCE);
        let mut error = Error::no_answer();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((shards, members)) => {
                    self.members = members;
                    return Ok(shards);
                }
                Err(failure) if error.is_retryable() => error = failure,
                Err(_) => {}
            }
        }
        Err(error)
    }
}

async fn ask(dialer: &Dialer, address: Address) -> Result<(Shards, Vec<Address>), Error> {
    let mut question = redis::pipe();
    question.cmd("CLUSTER").arg("SLOTS");
    let reply = dialer
        .dial(&address)
        .await?
        .request(question)
        .await?
        .pop()
        .unwrap_or(Value::Nil);
    if let Some(text) = failure::error_text(&reply) {
        if text.contains("cluster support disabled") {
            return Err(Error::config(format!(
                "Redis at {address} is not part of a cluster; use a `redis://` URL"
            )));
        }
        return Err(failure::from_greeting(&text, &address.to_string()));
    }
    let (mut shards, mut members) = (Shards::new(), Vec::new());
    for range in reply.as_sequence().unwrap_or_default() {
        let Some([_, Value::Int(end), nodes @ ..]) = range.as_sequence() else {
            continue;
        };
        let mut nodes = nodes.iter().map(|node| member(node, &address));
        if let (Some(Some(primary)), Ok(end)) = (nodes.next(), u16::try_from(*end)) {
            members.push(primary.clone());
            members.extend(nodes.flatten());
            shards.push((end, primary));
        }
    }
    if shards.is_empty() {
        return Err(Error::unavailable(format!(
            "the cluster at {address} serves no slots yet"
        )));
    }
    shards.sort();
    Ok((shards, members))
}

fn member(node: &Value, asked: &Address) -> Option<Address> {
    let [host, Value::Int(port), ..] = node.as_sequence()? else {
        return None;
    };
    let host = String::from_redis_value_ref(host).unwrap_or_default();
    Some(asked.neighbour(&host, u16::try_from(*port).ok()?))
}
