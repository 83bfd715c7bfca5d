//! The simulated Redis as a process: scripts, `INFO`, its replica, restarts and failovers.

use std::collections::BTreeMap;
use std::time::Duration;

use mlua::Function;
use redis::Value;

use super::keyspace::{Entry, Keyspace, WrongType, bulk};
use super::{lua, queue};
use crate::clock::Time;

pub(super) struct Server {
    pub(super) keyspace: Keyspace,
    pub(super) replica: Option<Replica>,
    /// It refuses connections until then.
    pub(super) up_at: Time,
    started_at: Time,
    is_promoted: bool,
    scripts: BTreeMap<String, Function>,
}

#[derive(Default)]
pub(super) struct Replica {
    entries: BTreeMap<String, Entry>,
    writes: u64,
    pub(super) stalled_until: Time,
}

fn error(code: &str) -> Value {
    redis::parse_redis_value(format!("-{code} refused\r\n").as_bytes()).unwrap()
}

impl Server {
    pub(super) fn new(started_at: Time, has_replica: bool) -> Self {
        Self {
            keyspace: Keyspace::default(),
            replica: has_replica.then(Replica::default),
            up_at: started_at,
            started_at,
            is_promoted: false,
            scripts: BTreeMap::new(),
        }
    }

    /// The replica takes over the address, with what it has.
    pub(super) fn fail_over(&mut self, up_at: Time) {
        let entries = self.replica.take().unwrap().entries;
        *self = Self {
            up_at,
            is_promoted: true,
            ..Self::new(self.started_at - Duration::from_secs(1), false)
        };
        self.keyspace.entries = entries;
    }

    /// Whether there is a replica that has this many writes.
    pub(super) fn is_replicated(&self, writes: u64) -> bool {
        self.replica.as_ref().is_some_and(|it| it.writes >= writes)
    }

    pub(super) fn replicate(&mut self, now: Time) {
        let Keyspace {
            entries, writes, ..
        } = &self.keyspace;
        if let Some(replica) = &mut self.replica
            && now >= replica.stalled_until
            && replica.writes < *writes
        {
            (replica.entries, replica.writes) = (entries.clone(), *writes);
        }
    }

    pub(super) fn execute(&mut self, words: &[&str], now: Time) -> Value {
        match *words {
            ["INFO"] => bulk(self.general_info(now) + &self.replication_info()),
            ["INFO", "replication"] => bulk(self.replication_info()),
            ["EVAL", source, ref rest @ ..] => {
                let (hash, script) = lua::compile(source);
                self.scripts.insert(hash.clone(), script);
                self.run_script(&hash, rest)
            }
            ["EVALSHA", hash, ref rest @ ..] => self.run_script(hash, rest),
            _ => self
                .keyspace
                .execute(words)
                .unwrap_or_else(|WrongType| error("WRONGTYPE")),
        }
    }

    fn run_script(&mut self, hash: &str, words: &[&str]) -> Value {
        let Some(script) = self.scripts.get(hash) else {
            return error("NOSCRIPT");
        };
        let (keys, arguments) = words[1..].split_at(words[0].parse().unwrap());
        let reply = lua::run(script, keys, arguments, &mut self.keyspace);
        for key in keys.iter().filter(|key| queue::is_queue(key)) {
            queue::check(self.keyspace.hash(key).ok().unwrap());
        }
        reply
    }

    fn run_id(&self) -> String {
        format!("r{}", (self.started_at - Time::ZERO).as_micros())
    }

    fn general_info(&self, now: Time) -> String {
        let (clock, started) = (now - Time::ZERO, self.started_at - Time::ZERO);
        format!(
            "redis_mode:standalone\nmaxmemory:0\nrun_id:{}\nserver_time_usec:{}\n\
             uptime_in_seconds:{}\ntotal_net_repl_input_bytes:{}\n",
            self.run_id(),
            clock.as_micros(),
            clock.as_secs() - started.as_secs(),
            u8::from(self.is_promoted),
        )
    }

    /// Offsets start at 1, since a replica that is online has had a first ping.
    fn replication_info(&self) -> String {
        let replica = self.replica.as_ref().map(|replica| {
            let offset = replica.writes + 1;
            format!("slave0:ip=replica,port=6379,state=online,offset={offset},lag=0\n")
        });
        format!(
            "role:master\nconnected_slaves:{}\nrepl_backlog_active:{}\nmaster_replid:{}\n\
             master_replid2:{}\nmaster_repl_offset:{}\n{}",
            u8::from(replica.is_some()),
            u8::from(replica.is_some() || self.is_promoted),
            self.run_id(),
            u8::from(self.is_promoted),
            self.keyspace.writes + 1,
            replica.unwrap_or_default(),
        )
    }
}
