//! Many jobs as one pipeline, and its replies as an outcome for each job.

use std::ops::Range;

use redis::{Cmd, Pipeline, Value};

use super::job::{Carrier, Job};
use super::script::{self, Caller, Remark, Script};
use crate::store::slot::slot;
use crate::store::{Answer, Cursor, Op, value};

const SCAN_COUNT: usize = 1000;

/// The scripts that a connection has sent in full, as bits.
#[derive(Clone, Copy, Default)]
pub(super) struct Loaded(u8);

impl Loaded {
    fn insert(&mut self, script: Script) -> bool {
        let before = self.0;
        self.0 |= 1 << script as u8;
        before != self.0
    }
}

pub(super) struct Batch {
    jobs: Vec<Job>,
    /// Runs of jobs that travel together.
    groups: Vec<Range<usize>>,
}

/// What became of one job.
pub(super) enum Outcome {
    Answer(Answer),
    /// Released, with waiters still queued.
    Gap,
    /// `SET NX` found the key taken; only the script can say by what.
    Taken,
    /// Redis's error, and whether the job had a command to itself.
    Error {
        text: String,
        shared: bool,
    },
    Garbled,
}

impl Batch {
    /// Writes `jobs` into `pipeline`. With `mix_slots`, one command may carry keys of any slot.
    pub(super) fn new(
        mut jobs: Vec<Job>,
        mix_slots: bool,
        loaded: &mut Loaded,
        caller: &Caller,
        pipeline: &mut Pipeline,
    ) -> Self {
        let class = |job: &Job| {
            (
                job.carrier(),
                if mix_slots { 0 } else { slot(&job.request.key) },
            )
        };
        if !jobs.is_sorted_by_key(class) {
            jobs.sort_by_cached_key(class);
        }
        let sociable = |job: &Job| {
            !(job.alone || job.asking || job.without_helper) && job.carrier() < Carrier::Scan
        };
        let mut groups = Vec::new();
        let mut start = 0;
        for group in jobs.chunk_by(|a, b| sociable(a) && sociable(b) && class(a) == class(b)) {
            write(group, loaded, caller, pipeline);
            groups.push(start..start + group.len());
            start += group.len();
        }
        Self { jobs, groups }
    }

    pub(super) fn into_jobs(self) -> Vec<Job> {
        self.jobs
    }

    /// Pairs each job with what `values`, the pipeline's replies, say of it.
    pub(super) fn read(self, values: Vec<Value>) -> impl Iterator<Item = (Job, Outcome)> {
        let values = &mut values.into_iter();
        let mut outcomes = Vec::with_capacity(self.jobs.len());
        for range in self.groups {
            read(&self.jobs[range], values, &mut outcomes);
        }
        self.jobs.into_iter().zip(outcomes)
    }
}

fn write(group: &[Job], loaded: &mut Loaded, caller: &Caller, pipeline: &mut Pipeline) {
    let Some(first) = group.first() else { return };
    let mut add = |cmd: Cmd| {
        if first.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(cmd);
    };
    match first.carrier() {
        Carrier::Script(script) => add(script.call(group, !loaded.insert(script), caller)),
        carrier @ (Carrier::Set | Carrier::SetAndGet) => {
            let mut lock = Vec::with_capacity(128);
            for Job { request, .. } in group {
                let Op::Acquire { life, .. } = request.op else {
                    continue;
                };
                lock.clear();
                lock.extend(value::lock_head(request.token));
                lock.extend(caller.tail.as_bytes());
                let mut set = Cmd::with_capacity(6, request.key.len() + lock.len() + 24);
                set.arg("SET").arg(&*request.key).arg(lock.as_slice());
                set.arg("NX").arg("PX").arg(script::millis(life));
                add(set);
            }
            if carrier == Carrier::SetAndGet {
                let mut get = redis::cmd("MGET");
                for job in group {
                    get.arg(&*job.request.key);
                }
                add(get);
            }
        }
        Carrier::Scan => {
            let Op::Scan(cursor) = first.request.op else {
                return;
            };
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor.position)
                .arg("MATCH")
                .arg(glob_for(&first.request.key));
            scan.arg("COUNT").arg(SCAN_COUNT);
            add(scan);
        }
        Carrier::Check => add(redis::cmd("PING")),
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

fn read(group: &[Job], values: &mut impl Iterator<Item = Value>, outcomes: &mut Vec<Outcome>) {
    let Some(first) = group.first() else { return };
    let mut next = || values.nth(usize::from(first.asking));
    let start = outcomes.len();
    match first.carrier() {
        Carrier::Script(_) => {
            let reply = next();
            let remarks = match &reply {
                Some(Value::Array(entries)) => entries
                    .iter()
                    .map(|entry| script::remark(entry, group))
                    .collect(),
                _ => None::<Vec<_>>,
            };
            let Some(remarks) = remarks else {
                return outcomes.extend(
                    group
                        .iter()
                        .map(|_| failed(reply.as_ref(), group.len() > 1)),
                );
            };
            outcomes.extend(group.iter().map(|_| Outcome::Answer(Answer::Done)));
            for (index, remark) in remarks {
                outcomes[start + index] = match remark {
                    Remark::Answer(answer) => Outcome::Answer(answer),
                    Remark::Gap => Outcome::Gap,
                    Remark::Error(text) => Outcome::Error {
                        text,
                        shared: false,
                    },
                };
            }
        }
        carrier @ (Carrier::Set | Carrier::SetAndGet) => {
            outcomes.extend(group.iter().map(|_| match next() {
                Some(Value::Okay) => Outcome::Answer(Answer::Done),
                Some(Value::Nil) => Outcome::Taken,
                other => failed(other.as_ref(), false),
            }));
            if carrier == Carrier::SetAndGet
                && let Some(Value::Array(found)) = next()
            {
                for (outcome, found) in outcomes[start..].iter_mut().zip(found) {
                    // Also after an error: a full server refuses the SET, but can still replay.
                    if let Value::BulkString(found) = found
                        && let Some((_, body)) = value::parse_record(&found)
                    {
                        *outcome = Outcome::Answer(Answer::Record(body.into()));
                    }
                }
            }
        }
        Carrier::Scan => {
            let reply = next();
            let page = reply.as_ref().and_then(|reply| page(reply, first));
            outcomes.push(page.map_or_else(|| failed(reply.as_ref(), false), Outcome::Answer));
        }
        // Any reply will do: the user may not be allowed to PING.
        Carrier::Check => {
            outcomes.push(next().map_or(Outcome::Garbled, |_| Outcome::Answer(Answer::Done)))
        }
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

fn failed(reply: Option<&Value>, shared: bool) -> Outcome {
    match reply.and_then(super::failure::error_text) {
        Some(text) => Outcome::Error { text, shared },
        None => Outcome::Garbled,
    }
}
