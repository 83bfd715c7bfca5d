//! Asking Sentinels which server is the primary.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, Value, from_redis_value_ref};
use tokio::time::{Instant, timeout_at};

use super::dial::{Address, Dialer};
use super::discovery::Successors;
use super::failure;
use crate::{Error, ErrorKind};

/// How long the other Sentinels get, once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Sentinels {
    pub(crate) addresses: Vec<Address>,
    pub(crate) master: String,
    pub(crate) credentials: RedisConnectionInfo,
    /// Rises with each failover.
    pub(crate) epoch: u64,
    pub(crate) successors: Successors,
    /// The live Sentinels that those of the URL know. Any of them may lead a failover.
    pub(crate) peers: Vec<Address>,
}

/// What one Sentinel says. Of several reports, the greatest is the most recent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Report {
    epoch: u64,
    /// It has told a replica to take over, but names the old primary until that is done.
    is_promoting: bool,
    successors: Successors,
    primary: Address,
    peers: Vec<Address>,
}

impl Sentinels {
    /// The primary of the latest failover that any Sentinel knows of.
    pub(super) async fn primary(&mut self, dialer: &Dialer) -> Result<Address, Error> {
        let mut asks: FuturesUnordered<_> = self
            .addresses
            .iter()
            .map(|address| self.ask(dialer, address))
            .collect();
        let mut until = Instant::now() + dialer.limit * 2;
        let (mut answers, mut error) = (Vec::new(), Error::no_answer());
        while let Ok(Some(answer)) = timeout_at(until, asks.next()).await {
            match answer {
                Ok(answer) => {
                    answers.push(answer);
                    until = until.min(Instant::now() + STRAGGLERS);
                }
                Err(failure) if error.is_retryable() => error = failure,
                Err(_) => {}
            }
        }
        drop(asks);
        // A Sentinel that is cut off still names the old primary. Only all of them together can
        // take the epoch back, as they do when they are set up anew.
        let floor = if answers.len() == self.addresses.len() {
            0
        } else {
            self.epoch
        };
        let report = answers
            .into_iter()
            .max()
            .filter(|report| report.epoch >= floor)
            .ok_or(error)?;
        if report.is_promoting {
            return Err(Error::unavailable("Sentinel is promoting a replica"));
        }
        (self.epoch, self.successors) = (report.epoch, report.successors);
        self.peers = report.peers;
        Ok(report.primary)
    }

    /// Has the peers asked too: only the leader of a failover knows of it before it is done.
    pub(super) fn with_peers(&self) -> Self {
        let all: BTreeSet<_> = self.addresses.iter().chain(&self.peers).cloned().collect();
        Self {
            addresses: all.into_iter().collect(),
            ..self.clone()
        }
    }

    /// Tries the Sentinels' own credentials, or none, and then those of the servers.
    async fn ask(&self, servers: &Dialer, address: &Address) -> Result<Report, Error> {
        let with = |credentials: RedisConnectionInfo, config| Dialer {
            template: servers.template.clone().set_redis_settings(credentials),
            config,
            limit: servers.limit,
        };
        match self
            .ask_with(
                with(self.credentials.clone(), AsyncConnectionConfig::new()),
                address,
            )
            .await
        {
            Err(error)
                if error.kind() == ErrorKind::Config && self.credentials.password().is_none() =>
            {
                let credentials = servers.template.redis_settings().clone().set_db(0);
                self.ask_with(with(credentials, servers.config.clone()), address)
                    .await
                    .map_err(|_| error)
            }
            answer => answer,
        }
    }

    async fn ask_with(&self, dialer: Dialer, address: &Address) -> Result<Report, Error> {
        let master = &self.master;
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("MASTER").arg(master);
        // During a failover this has the new primary, while the reply above still has the old.
        question
            .cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(master);
        question.cmd("SENTINEL").arg("REPLICAS").arg(master);
        question.cmd("SENTINEL").arg("SENTINELS").arg(master);
        let replies = dialer.dial(address).await?.request(question).await?;
        if let Some(text) = replies.iter().find_map(failure::error_text) {
            if text.contains(failure::TOO_MANY_CLIENTS) {
                return Err(failure::from_reply(&text).error);
            }
            return Err(Error::config(if text.starts_with("NOAUTH") {
                format!(
                    "the Sentinel at {address} needs a password; add `?sentinel_password=` to the URL"
                )
            } else {
                format!(
                    "{address} is not a Sentinel that knows the master {master:?} ({text}); check the URL"
                )
            }));
        }
        let read = || {
            let state: HashMap<String, String> = from_redis_value_ref(replies.first()?).ok()?;
            let (host, port) = from_redis_value_ref(replies.get(1)?).ok()?;
            let failover = state.get("failover-state").map(String::as_str);
            Some(Report {
                epoch: state.get("config-epoch")?.parse().ok()?,
                is_promoting: matches!(failover, Some("send_slaveof_noone" | "wait_promotion")),
                successors: Successors {
                    known: state.get("num-slaves")?.parse().ok()?,
                    live: live(replies.get(2)?)?.len().try_into().ok()?,
                },
                primary: Address { host, port },
                peers: live(replies.get(3)?)?,
            })
        };
        read().ok_or_else(|| {
            Error::unavailable(format!("the Sentinel at {address} named no primary"))
        })
    }
}

/// Those in a list of replicas or Sentinels that the Sentinel can reach.
fn live(list: &Value) -> Option<Vec<Address>> {
    let entries: Vec<HashMap<String, String>> = from_redis_value_ref(list).ok()?;
    let is_down = |flags: &String| flags.contains("s_down") || flags.contains("disconnected");
    let address = |entry: &HashMap<String, String>| {
        Some(Address {
            host: entry.get("ip")?.clone(),
            port: entry.get("port")?.parse().ok()?,
        })
    };
    let up = entries
        .iter()
        .filter(|entry| !entry.get("flags").is_some_and(is_down));
    up.map(address).collect()
}
