//! The simulated Redis's keys and channels, and the commands that a script may run on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redis::Value;

use crate::clock::Time;
use crate::store::{Token, value};

pub(super) type Fields = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) enum Data {
    Text(String),
    Hash(Fields),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) data: Data,
    /// The last millisecond of its life.
    pub(super) expiry: Option<i64>,
}

#[derive(Default)]
pub(super) struct Keyspace {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) channels: BTreeSet<String>,
    /// Channels and messages that have yet to be sent.
    pub(super) published: Vec<(String, String)>,
    pub(super) writes: u64,
    micros: i64,
}

pub(super) struct WrongType;

pub(super) fn bulk(text: impl Into<String>) -> Value {
    Value::BulkString(text.into().into_bytes())
}

fn number(word: &str) -> i64 {
    word.parse()
        .unwrap_or_else(|_| panic!("`{word}` is no integer"))
}

fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

impl Keyspace {
    pub(super) fn set_time(&mut self, now: Time) {
        self.micros = (now - Time::ZERO).as_micros() as i64;
        let millis = self.micros / 1000;
        self.entries.retain(|key, entry| {
            entry
                .expiry
                .unwrap_or_else(|| panic!("{key} never expires"))
                >= millis
        });
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<&str>, WrongType> {
        match self.entries.get(key).map(|entry| &entry.data) {
            Some(Data::Hash(_)) => Err(WrongType),
            Some(Data::Text(text)) => Ok(Some(text)),
            None => Ok(None),
        }
    }

    pub(super) fn hash(&self, key: &str) -> Result<&Fields, WrongType> {
        static EMPTY: Fields = Fields::new();
        match self.entries.get(key).map(|entry| &entry.data) {
            Some(Data::Text(_)) => Err(WrongType),
            Some(Data::Hash(fields)) => Ok(fields),
            None => Ok(&EMPTY),
        }
    }

    fn change_hash(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut Fields) -> usize,
    ) -> Result<Value, WrongType> {
        let entry = self.entries.entry(key.into()).or_insert(Entry {
            data: Data::Hash(Fields::new()),
            expiry: None,
        });
        let Data::Hash(fields) = &mut entry.data else {
            return Err(WrongType);
        };
        let changed = change(fields);
        if fields.is_empty() {
            self.entries.remove(key);
        }
        Ok(count(changed))
    }

    pub(super) fn execute(&mut self, words: &[&str]) -> Result<Value, WrongType> {
        let millis = self.micros / 1000;
        let reply = match *words {
            ["PING"] => Value::SimpleString("PONG".into()),
            ["TIME"] => {
                let parts = [self.micros / 1_000_000, self.micros % 1_000_000];
                Value::Array(parts.map(|part| bulk(part.to_string())).into())
            }
            ["SET", key, _, "NX", ..] if self.entries.contains_key(key) => return Ok(Value::Nil),
            ["SET", key, text, .., "PX", life] => {
                assert!(number(life) > 0, "Redis refuses a life of {life}");
                let (data, expiry) = (Data::Text(text.into()), Some(millis + number(life)));
                self.entries.insert(key.into(), Entry { data, expiry });
                Value::Okay
            }
            ["SET", key, text, "KEEPTTL"] => {
                self.entries
                    .get_mut(key)
                    .expect("or the key would never expire")
                    .data = Data::Text(text.into());
                Value::Okay
            }
            ["GET", key] => self.text(key)?.map_or(Value::Nil, bulk),
            ["GETRANGE", key, "0", last] => {
                let text = self.text(key)?.unwrap_or_default();
                bulk(&text[..text.len().min(number(last) as usize + 1)])
            }
            ["MGET", ref keys @ ..] => {
                let get = |key: &&str| self.text(key).ok().flatten().map_or(Value::Nil, bulk);
                Value::Array(keys.iter().map(get).collect())
            }
            ["EXISTS", ref keys @ ..] => {
                count(keys.iter().filter_map(|key| self.entries.get(*key)).count())
            }
            ["DEL", ref keys @ ..] => count(
                keys.iter()
                    .filter_map(|key| self.entries.remove(*key))
                    .count(),
            ),
            ["TYPE", key] => Value::SimpleString(match self.text(key) {
                Ok(None) => "none".into(),
                Ok(Some(_)) => "string".into(),
                Err(WrongType) => "hash".into(),
            }),
            ["PTTL", key] => {
                let left = |entry: &Entry| entry.expiry.map_or(-1, |expiry| expiry - millis);
                Value::Int(self.entries.get(key).map_or(-2, left))
            }
            ["PEXPIRE", key, life] if number(life) <= 0 => return self.execute(&["DEL", key]),
            ["PEXPIRE", key, life] => {
                let entry = self.entries.get_mut(key);
                count(
                    entry
                        .map(|it| it.expiry = Some(millis + number(life)))
                        .iter()
                        .len(),
                )
            }
            ["HGET", key, field] => self.hash(key)?.get(field).map_or(Value::Nil, bulk),
            ["HLEN", key] => count(self.hash(key)?.len()),
            ["HGETALL", key] => Value::Array(
                self.hash(key)?
                    .iter()
                    .flat_map(<[_; 2]>::from)
                    .map(bulk)
                    .collect(),
            ),
            ["HSET", key, ref pairs @ ..] => self.change_hash(key, |fields| {
                let before = fields.len();
                fields.extend(pairs.chunks(2).map(|it| (it[0].into(), it[1].into())));
                fields.len() - before
            })?,
            ["HDEL", key, ref names @ ..] => self.change_hash(key, |fields| {
                names.iter().filter_map(|name| fields.remove(*name)).count()
            })?,
            ["PUBLISH", channel, message] => {
                self.published.push((channel.into(), message.into()));
                count(self.channels.contains(channel).into())
            }
            // No Sentinel is watching.
            ["PUBSUB", "NUMSUB", channel] => Value::Array(vec![bulk(channel), count(0)]),
            _ => panic!("the simulated Redis lacks {words:?}"),
        };
        self.writes += u64::from(matches!(
            words[0],
            "SET" | "DEL" | "PEXPIRE" | "HSET" | "HDEL"
        ));
        Ok(reply)
    }

    pub(super) fn all_holds(&self) -> impl Iterator<Item = (Token, Time)> {
        self.entries.keys().flat_map(|key| self.holds(key))
    }

    /// The tokens at `key`, each with the time until which it is sure to stay there.
    pub(super) fn holds(&self, key: &str) -> Vec<(Token, Time)> {
        let Some(Entry {
            data,
            expiry: Some(expiry),
        }) = self.entries.get(key)
        else {
            return Vec::new();
        };
        let time = |millis: i64| Time::ZERO + Duration::from_millis(millis.min(*expiry) as u64);
        let token = |lock: &str| Some(value::parse_lock(lock.as_bytes())?.0);
        let field = |(head, hold): (&String, &String)| {
            let (millis, tail) = hold.split_once(':')?;
            Some((
                token(&format!("{head}:{tail}"))?,
                time(millis.parse().ok()?),
            ))
        };
        match data {
            Data::Text(lock) => token(lock)
                .map(|it| (it, time(*expiry)))
                .into_iter()
                .collect(),
            Data::Hash(fields) => fields.iter().filter_map(field).collect(),
        }
    }
}
