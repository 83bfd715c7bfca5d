//! What a new connection asks before any job: who the server is, and whether scripts run on all of it.
//!
//! There is no `HELLO`: some proxies hang up on it, and others answer as if they were one server.

use std::time::Duration;

use redis::{InfoDict, ServerErrorKind, Value, from_redis_value_ref};
use sha2::{Digest, Sha256};

use super::Link;
use crate::Error;
use crate::clock::Time;
use crate::observe::Missing;
use crate::store::Token;
use crate::store::redis::context::{Authority, Context};
use crate::store::redis::facts::{Keyspace, Mode};
use crate::store::redis::failure;
use crate::store::redis::marker::MarkerKey;
use crate::store::redis::primary::{InfoScope, Primary};
use crate::store::redis::script::Script;

/// A server that closes this many connections on `INFO`, having answered `PING` on all but the
/// first, is a proxy that does so for every command that it does not know.
pub(super) const HANG_UPS: u8 = 3;

/// Spread over two servers, this many keys all land on one about once in two billion tries.
const PROBE_KEYS: usize = 32;

/// How soon a probe that proved nothing is made again.
pub(super) const PROBE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Dialing,
    Pinging,
    AskingInfo { has_pinged: bool },
    Probing { keys: usize, asks_scripts: bool },
    Ready,
}

impl Link {
    /// Goes to the next stage, if this one has its replies.
    pub(super) fn greet(&mut self, primary: &mut Primary, cx: &mut Context) -> Result<(), Error> {
        if self.is_ready() {
            return Ok(());
        }
        let Some(replies) = self.connection.take_replies() else {
            return Ok(());
        };
        let facts = &mut primary.facts;
        match self.stage {
            Stage::Dialing if (1..HANG_UPS).contains(&facts.hang_ups) => {
                self.ask("PING", Stage::Pinging, cx)
            }
            Stage::Dialing if facts.hang_ups >= HANG_UPS => {
                self.learn(None, primary, cx)?;
                primary.replicas.without_wait = true;
                cx.warn_once(Missing::Wait);
                self.probe(true, primary, cx);
            }
            Stage::Dialing | Stage::Pinging => {
                let has_pinged = self.stage == Stage::Pinging;
                self.ask("INFO", Stage::AskingInfo { has_pinged }, cx);
            }
            Stage::AskingInfo { .. } => {
                facts.hang_ups = 0;
                let learned = self.learn(replies.first(), primary, cx);
                if primary.facts.mode == Mode::Cluster && cx.authority == Authority::Endpoint {
                    return found_cluster(cx);
                }
                learned?;
                self.probe(true, primary, cx);
            }
            Stage::Probing { keys, asks_scripts } => {
                let scripts = if asks_scripts { keys + 2 } else { 0 };
                let (probe, rest) = replies
                    .split_at_checked(scripts)
                    .ok_or_else(failure::garbled)?;
                if let Some((sets, scripts)) = probe.split_last_chunk() {
                    read_probe(sets, scripts, primary, cx)?;
                }
                if let [stored, time, watchers] = rest {
                    primary.read_marker([stored, time, watchers], cx.now);
                }
                self.stage = Stage::Ready;
            }
            Stage::Ready => {}
        }
        Ok(())
    }

    fn ask(&mut self, command: &str, stage: Stage, cx: &mut Context) {
        self.connection
            .send(cx, |commands| commands.add(&[command]));
        self.stage = stage;
    }

    fn learn(
        &mut self,
        reply: Option<&Value>,
        primary: &mut Primary,
        cx: &mut Context,
    ) -> Result<(), Error> {
        if let Some(text) = reply.and_then(failure::error_text) {
            let lacks_info = failure::is_denied(&text) || text.starts_with("ERR");
            if !lacks_info || text.contains(failure::TOO_MANY_CLIENTS) {
                return Err(failure::from_greeting(&text, &primary.address));
            }
        }
        let info = reply.and_then(|reply| from_redis_value_ref::<InfoDict>(reply).ok());
        primary.facts.has_info = info.is_some();
        if info.is_none() && cx.settings.allow_eviction {
            cx.warn_once(Missing::Info);
        }
        let scope = if self.is_bulk {
            InfoScope::Whole
        } else {
            InfoScope::Greeting
        };
        primary.learn(&info.unwrap_or_else(|| InfoDict::new("")), scope, cx)?;
        self.epoch = Some(primary.epoch);
        primary.replicas.search();
        Ok(())
    }

    /// Writes keys with `SET`, and has one script delete them. It finds them all only if every key
    /// lives on the server that runs it.
    pub(super) fn probe(&mut self, is_new: bool, primary: &Primary, cx: &mut Context) {
        let asks_scripts = cx.now >= primary.facts.probe_at;
        let count = if asks_scripts && cx.authority != Authority::Cluster {
            PROBE_KEYS
        } else {
            0
        };
        let name = |index: usize| {
            let digest = Sha256::new()
                .chain_update(cx.settings.identity)
                .chain_update(index.to_le_bytes());
            let token = Token::from_slice(&digest.finalize()[..16]).unwrap_or_default();
            format!("{}fnlock:probe:{}", cx.settings.prefix, token.simple())
        };
        let keys: Vec<_> = (0..count).map(name).collect();
        let marker = (is_new && primary.uses_marker(false, cx)).then(|| MarkerKey::question(cx));
        if !asks_scripts && marker.is_none() {
            self.stage = Stage::Ready;
            return;
        }
        self.connection.send(cx, |commands| {
            for key in &keys {
                commands.add(&["SET", key, "", "PX", "5000"]);
            }
            let calls = [(false, &keys[..count.min(1)]), (true, &keys[..])];
            for (is_loaded, keys) in calls.into_iter().filter(|_| asks_scripts) {
                Script::Probe.begin(is_loaded, keys.len(), 0, commands);
                keys.iter().for_each(|key| _ = commands.word(key));
            }
            if let Some(question) = marker {
                question(commands);
            }
        });
        self.stage = Stage::Probing {
            keys: count,
            asks_scripts,
        };
    }

    /// The error for a connection that the server has closed.
    pub(super) fn explain_closing(&self, error: Error, primary: &mut Primary) -> Error {
        if let Stage::AskingInfo { has_pinged } = self.stage
            && !primary.facts.has_info
            && error.is_retryable()
        {
            primary.facts.hang_ups = (primary.facts.hang_ups + u8::from(has_pinged)).max(1);
        }
        // A server may say why before it hangs up.
        let last_words = self.connection.replies.iter().find_map(failure::error_text);
        let last_words = last_words.filter(|_| !self.is_ready());
        last_words.map_or(error, |text| {
            failure::from_greeting(&text, &primary.address)
        })
    }
}

fn found_cluster(cx: &mut Context) -> Result<(), Error> {
    if !cfg!(feature = "cluster") {
        return Err(crate::url::feature_needed("cluster"));
    }
    cx.feedback.found_cluster = true;
    Ok(())
}

fn read_probe(
    sets: &[Value],
    scripts: &[Value; 2],
    primary: &mut Primary,
    cx: &mut Context,
) -> Result<(), Error> {
    for error in sets.iter().filter_map(failure::error_of) {
        match error.kind() {
            Some(ServerErrorKind::Moved | ServerErrorKind::ClusterDown) => {
                return found_cluster(cx);
            }
            Some(ServerErrorKind::ReadOnly) => return Err(primary.not_primary()),
            _ => {}
        }
    }
    let errors = || scripts.iter().filter_map(failure::error_of);
    // The user may run scripts, but only on keys of the application's choosing.
    let is_about_keys = |text: &String| text.starts_with("NOPERM") && text.contains(" to access");
    let refusals = || {
        errors()
            .filter(|it| !failure::is_cross_slot(it))
            .map(failure::text_of)
    };
    let facts = &mut primary.facts;
    facts.script_error = refusals()
        .find(|it| !is_about_keys(it))
        .map(|it| failure::no_scripts(&it));
    let is_written = sets.iter().all(|reply| *reply == Value::Okay);
    facts.keyspace = match scripts {
        _ if sets.is_empty() || errors().any(failure::is_cross_slot) => Keyspace::Slots,
        [Value::Int(1), Value::Int(rest)] if is_written && *rest + 1 == PROBE_KEYS as i64 => {
            Keyspace::Whole
        }
        [_, Value::Int(_)] if is_written => Keyspace::Sharded,
        _ => Keyspace::Unproven,
    };
    let is_settled =
        facts.keyspace != Keyspace::Unproven || refusals().any(|it| is_about_keys(&it));
    facts.probe_at = match facts.script_error {
        None if is_settled => Time::NEVER,
        _ => cx.now + PROBE_PAUSE,
    };
    Ok(())
}
