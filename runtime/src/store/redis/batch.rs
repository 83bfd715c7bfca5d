//! Many jobs as a few commands, and their replies as an outcome for each job.

use std::mem;

use bytes::Bytes;
use redis::{ServerError, Value};

use super::facts::Keyspace;
use super::job::{Carrier, Fetch, Job, LARGE};
use super::resp::Commands;
use super::script::{self, PEEK, Remark, Script, Sender};
use crate::slot::slot;
use crate::store::{Answer, Cursor, Op, value};

const SCAN_COUNT: u64 = 1000;

/// The scripts that a connection has sent in full, as bits.
#[derive(Clone, Copy, Default)]
pub(super) struct Loaded(u16);

impl Loaded {
    /// Says whether it was there already.
    fn insert(&mut self, script: Script) -> bool {
        let before = self.0;
        self.0 |= 1 << script as u8;
        before == self.0
    }
}

pub(super) struct Batch {
    pub(super) jobs: Vec<Job>,
    /// How much of a value is read behind a `SET`.
    read_limit: usize,
}

/// What became of one job.
pub(super) enum Outcome {
    Answer(Answer),
    /// Released, with waiters still queued.
    Gap,
    /// The key is taken, or has just changed; only a script that sees its queue can go on.
    Taken,
    /// The key has a record, which was cut off at this many bytes.
    Cut(usize),
    /// A record that was looked for has yet to be sent.
    Absent,
    /// Redis refused the command, which `shared` says had other jobs too.
    Refused {
        error: ServerError,
        shared: bool,
    },
    /// An error inside a script.
    Failed(String),
    Garbled,
}

impl Batch {
    /// Groups `jobs` into as few commands as `keyspace` allows.
    pub(super) fn new(mut jobs: Vec<Job>, keyspace: Keyspace, read_limit: usize) -> Self {
        let class = |job: &Job| match keyspace {
            Keyspace::Slots => (job.carrier(), slot(&job.request.key)),
            _ => (job.carrier(), 0),
        };
        if !jobs.is_sorted_by_key(class) {
            jobs.sort_by_cached_key(class);
        }
        let may_share = matches!(keyspace, Keyspace::Whole | Keyspace::Slots) && jobs.len() > 1;
        let mut previous = None;
        for job in &mut jobs {
            let is_sociable = may_share
                && !(job.alone || job.asking || job.without_helper)
                && matches!(job.carrier(), Carrier::Script(_));
            let own = is_sociable.then(|| class(job));
            job.joins_previous = own.is_some() && own == previous;
            previous = own;
        }
        // A few jobs may each read much, as a lone duplicate should need only one round trip.
        let read_limit = read_limit.max(LARGE / 4 / jobs.len().max(1));
        Self { jobs, read_limit }
    }

    fn groups(&self) -> impl Iterator<Item = (&Job, &[Job])> {
        let groups = self.jobs.chunk_by(|_, next| next.joins_previous);
        groups.filter_map(|group| Some((group.first()?, group)))
    }

    fn read_limit(&self, job: &Job) -> usize {
        match job.fetch {
            Fetch::No => self.read_limit,
            Fetch::Modest => LARGE,
            Fetch::Whole => usize::MAX,
        }
    }

    pub(super) fn write(&self, loaded: &mut Loaded, sender: &mut Sender, commands: &mut Commands) {
        for (job, group) in self.groups() {
            let (key, carrier) = (&*job.request.key, job.carrier());
            if job.asking {
                commands.add(&["ASKING"]);
            }
            match (carrier, &job.request.op) {
                (Carrier::Script(script), _) => {
                    script.call(group, loaded.insert(script), sender, commands)
                }
                (Carrier::Set | Carrier::SetAndRead, Op::Acquire { life, owner, .. }) => {
                    let head = value::lock_head(job.request.token);
                    let [space, owner] = value::owner_parts(owner.as_deref());
                    commands.begin(6).word("SET").word(key);
                    commands.joined(&[&head, sender.tail, space, owner]);
                    commands.word("NX").word("PX").number(script::millis(*life));
                }
                (Carrier::Scan, Op::Scan(cursor)) => {
                    commands.begin(6).word("SCAN").number(cursor.position);
                    commands.word("MATCH").word(glob_for(key));
                    commands.word("COUNT").number(SCAN_COUNT);
                }
                (Carrier::Read, _) => {}
                _ => commands.add(&["PING"]),
            }
            if job.asking && carrier == Carrier::SetAndRead {
                commands.add(&["ASKING"]);
            }
            match (carrier, self.read_limit(job)) {
                (Carrier::Read, usize::MAX) => commands.add(&["GET", key]),
                (Carrier::Read | Carrier::SetAndRead, limit) => {
                    commands
                        .begin(4)
                        .word("GETRANGE")
                        .word(key)
                        .word("0")
                        .number(limit as u64 - 1);
                }
                _ => {}
            }
        }
    }

    /// Adds an outcome for each job, from the replies to what `write` wrote.
    pub(super) fn read<'a>(
        &self,
        replies: &mut impl Iterator<Item = &'a mut Value>,
        outcomes: &mut Vec<Outcome>,
    ) {
        for (job, group) in self.groups() {
            let mut next = || {
                replies
                    .nth(usize::from(job.asking))
                    .map_or(Value::Nil, mem::take)
            };
            let (reply, limit) = (next(), self.read_limit(job));
            let outcome = match (job.carrier(), reply) {
                (Carrier::Script(_), reply) => {
                    read_script(group, &reply, outcomes);
                    continue;
                }
                (Carrier::SetAndRead, reply) => match next() {
                    // Also after an error: a full server refuses the SET, but can still replay.
                    Value::BulkString(found) => record(found, limit).unwrap_or_else(|| set(&reply)),
                    _ => set(&reply),
                },
                (Carrier::Set, reply) => set(&reply),
                (Carrier::Read, Value::BulkString(found)) => {
                    record(found, limit).unwrap_or(Outcome::Taken)
                }
                (Carrier::Read, Value::Nil) => Outcome::Taken,
                (Carrier::Read, reply) => failed(&reply, false),
                (Carrier::Scan, reply) => {
                    page(&reply, job).map_or_else(|| failed(&reply, false), Outcome::Answer)
                }
                // Any reply will do: the user may not be allowed to PING.
                (Carrier::Check, _) => Outcome::Answer(Answer::Done),
            };
            outcomes.push(outcome);
        }
    }
}

fn glob_for(prefix: &str) -> String {
    let mut glob = String::new();
    for character in prefix.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            glob.push('\\');
        }
        glob.push(character);
    }
    glob + "*"
}

fn set(reply: &Value) -> Outcome {
    match reply {
        Value::Okay => Outcome::Answer(Answer::Done),
        Value::Nil => Outcome::Taken,
        other => failed(other, false),
    }
}

/// `found` is at most `limit` bytes from the start of a value.
fn record(found: Vec<u8>, limit: usize) -> Option<Outcome> {
    let (_, body) = value::parse_record(&found)?;
    Some(if found.len() < limit {
        let head_bytes = found.len() - body.len();
        Outcome::Answer(Answer::Record(Bytes::from(found).split_off(head_bytes)))
    } else {
        Outcome::Cut(limit)
    })
}

fn read_script(group: &[Job], reply: &Value, outcomes: &mut Vec<Outcome>) {
    let remarks = match reply {
        Value::Int(0) => Some(Vec::new()),
        Value::Array(entries) => entries.iter().map(|it| script::remark(it, group)).collect(),
        _ => None,
    };
    let Some(remarks) = remarks else {
        return outcomes.extend(group.iter().map(|_| failed(reply, group.len() > 1)));
    };
    let start = outcomes.len();
    outcomes.extend(group.iter().map(|_| Outcome::Answer(Answer::Done)));
    for (index, remark) in remarks {
        outcomes[start + index] = match remark {
            Remark::Answer(answer) => Outcome::Answer(answer),
            Remark::Gap => Outcome::Gap,
            Remark::Left => Outcome::Taken,
            Remark::Absent => Outcome::Absent,
            Remark::Record(start) => {
                record(start.into(), PEEK).unwrap_or(Outcome::Answer(Answer::Record(Bytes::new())))
            }
            Remark::Error(text) => Outcome::Failed(text),
        };
    }
}

fn page(reply: &Value, job: &Job) -> Option<Answer> {
    let Op::Scan(Cursor { node, .. }) = job.request.op else {
        return None;
    };
    let (position, keys): (u64, Vec<Vec<u8>>) = redis::from_redis_value_ref(reply).ok()?;
    let keys = keys
        .iter()
        .filter_map(|key| Some(str::from_utf8(key).ok()?.into()));
    let node = node + usize::from(position == 0);
    Some(Answer::Keys(
        keys.collect(),
        Some(Cursor { node, position }),
    ))
}

fn failed(reply: &Value, shared: bool) -> Outcome {
    match reply {
        Value::ServerError(error) => Outcome::Refused {
            error: error.clone(),
            shared,
        },
        _ => Outcome::Garbled,
    }
}
