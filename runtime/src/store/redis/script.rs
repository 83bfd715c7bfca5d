//! The Lua scripts: their source, their arguments, and what their answers mean.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::job::Job;
use crate::store::slot::{self, Helper};
use crate::store::{Answer, Failure, Finding, Op, Share, value};
use crate::{Error, Status};

/// Redis adds the time to an expiry, and Lua counts exactly only to 2^53. About 140 years.
const LONGEST_MILLIS: u64 = 1 << 42;

/// In the order of a batch: a release must come before an acquire of the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Script {
    Renew,
    Fence,
    Counter,
    Record,
    Release,
    Acquire,
    Inspect,
}

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),+) };
}

const RENEW: &str = lua!("keys", "fence", "renew");

/// By `Script`.
const SOURCES: [&str; 7] = [
    RENEW,
    RENEW,
    lua!("keys", "fence", "counter"),
    lua!("keys", "queue", "record"),
    lua!("release_plain", "keys", "queue", "release"),
    lua!("keys", "queue", "acquire"),
    lua!("keys", "queue", "inspect"),
];

static HASHES: LazyLock<[String; 7]> =
    LazyLock::new(|| SOURCES.map(|source| redis::Script::new(source).get_hash().to_owned()));

/// What every acquire in a batch shares.
pub(super) struct Caller<'a> {
    pub(super) tail: &'a str,
    /// Where this process hears of handovers. Empty if it does not.
    pub(super) channel: &'a str,
}

/// Rounded up, so that a key never lives shorter than the engine counts on.
pub(super) fn millis(duration: Duration) -> u64 {
    let millis = duration.as_nanos().div_ceil(1_000_000);
    u64::try_from(millis).map_or(LONGEST_MILLIS, |millis| millis.min(LONGEST_MILLIS))
}

impl Script {
    fn helper(self) -> Option<Helper> {
        match self {
            Self::Renew => None,
            Self::Fence | Self::Counter => Some(Helper::Fence),
            _ => Some(Helper::Queue),
        }
    }

    /// One call for all of `jobs`. `EVAL` loads the script too, and needs only this node.
    pub(super) fn call(self, jobs: &[Job], loaded: bool, caller: &Caller) -> Cmd {
        let with_locks = self != Self::Counter;
        let with_helpers = !with_locks || !jobs.iter().any(|job| job.without_helper);
        let helper = self.helper().filter(|_| with_helpers);
        let bytes: usize = jobs
            .iter()
            .map(|job| 2 * job.request.key.len() + job.payload() + 128)
            .sum();
        let mut cmd = Cmd::with_capacity(5 * jobs.len() + 5, bytes + 256);
        if loaded {
            cmd.arg("EVALSHA").arg(&HASHES[self as usize]);
        } else {
            cmd.arg("EVAL").arg(SOURCES[self as usize]);
        }
        cmd.arg(jobs.len() * (usize::from(with_locks) + usize::from(helper.is_some())));
        for job in jobs.iter().filter(|_| with_locks) {
            cmd.arg(&*job.request.key);
        }
        let mut text = Vec::with_capacity(128);
        if let Some(helper) = helper {
            for job in jobs {
                slot::helper(&job.request.key, helper, &mut text);
                cmd.arg(text.as_slice());
            }
        }
        if self == Self::Acquire {
            cmd.arg(caller.tail).arg(caller.channel);
        }
        for job in jobs {
            text.clear();
            argument(job, &mut text);
            cmd.arg(text.as_slice());
            if let Op::Record { body, window } = &job.request.op {
                text.clear();
                text.extend(value::record_head(job.request.token));
                text.push(b':');
                text.extend_from_slice(body);
                cmd.arg(text.as_slice()).arg(millis(*window));
            }
        }
        cmd
    }
}

fn argument(job: &Job, text: &mut Vec<u8>) {
    let request = &job.request;
    let permits = match request.share {
        Share::Permits(permits) => u64::from(permits),
        Share::Readers => 0,
    };
    let mut lock = |numbers: &[u64]| {
        text.extend(value::lock_head(request.token));
        for number in numbers {
            text.push(b':');
            text.extend(itoa::Buffer::new().format(*number).as_bytes());
        }
    };
    match &request.op {
        Op::Acquire {
            life,
            for_record,
            queue,
            ..
        } => {
            lock(&[permits, millis(*life), request.id]);
            text.push(b':');
            text.extend(
                queue
                    .then_some(b'q')
                    .into_iter()
                    .chain(for_record.then_some(b'r')),
            );
        }
        Op::Renew { life, fence } => lock(&[permits, millis(*life), fence.unwrap_or(0)]),
        Op::Release {
            keep: Duration::ZERO,
            successor: false,
        } if permits == 1 => lock(&[]),
        Op::Release { keep, successor } => lock(&[permits, millis(*keep), u64::from(*successor)]),
        Op::Record { .. } => lock(&[]),
        Op::Forget => text.extend(value::record_head(request.token)),
        Op::Inspect | Op::Scan(_) | Op::Check => {}
    }
}

/// What a script said of one operation, other than "done".
pub(super) enum Remark {
    Answer(Answer),
    /// Released, and left free for a moment although others wait.
    Gap,
    Error(String),
}

/// Reads `{number, word, ...}`, and gives the operation's index with the remark.
pub(super) fn remark(entry: &Value, jobs: &[Job]) -> Option<(usize, Remark)> {
    let [Value::Int(number), Value::BulkString(word), details @ ..] = entry.as_sequence()? else {
        return None;
    };
    let index = usize::try_from(*number).ok()?.checked_sub(1)?;
    let request = &jobs.get(index)?.request;
    let answer = match (word.as_slice(), details) {
        (b"gap", _) => return Some((index, Remark::Gap)),
        (b"error", [Value::BulkString(text), ..]) => {
            return Some((
                index,
                Remark::Error(String::from_utf8_lossy(text).into_owned()),
            ));
        }
        (b"not ours", _) => Answer::NotOurs,
        (b"fence", [Value::Int(fence)]) => Answer::Fenced(u64::try_from(*fence).ok()?),
        (b"busy", [Value::Int(left), Value::Int(woken)]) => Answer::Busy {
            time_left: time_left(*left),
            woken: *woken == 1,
        },
        (b"record", [Value::BulkString(record)]) => {
            let body = value::parse_record(record).map_or(&[][..], |(_, body)| body);
            Answer::found_record(body.into(), jobs[index].wants_record())
        }
        (b"permits", [Value::Int(in_use)]) => {
            let in_use = Share::Permits(u32::try_from(*in_use).ok()?);
            Answer::Failed(Failure::refused(in_use.mismatch(request.share)?))
        }
        (b"type", [Value::BulkString(kind)]) => Answer::key_in_use(format!(
            "the key holds a {} that is not fnlock's; give locks keys of their own, or set a prefix",
            String::from_utf8_lossy(kind)
        )),
        (b"eternal", _) => Answer::key_in_use(
            "the key holds a value that never expires, so it is data and not a lock; \
             give locks keys of their own, or set a prefix",
        ),
        (b"stranger", _) => Answer::Failed(Failure::refused(Error::strangers_value())),
        (b"found", [found]) => Answer::Found(Box::new(finding(found.as_sequence()?)?)),
        _ => return None,
    };
    Some((index, Remark::Answer(answer)))
}

fn time_left(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

fn finding(found: &[Value]) -> Option<Finding> {
    let [
        Value::Int(permits),
        Value::Int(left),
        Value::Int(waiters),
        values @ ..,
    ] = found
    else {
        return None;
    };
    let share = match u32::try_from(*permits).ok()? {
        0 => Share::Readers,
        permits => Share::Permits(permits),
    };
    let time_left = time_left(*left);
    let mut texts = values
        .iter()
        .filter_map(|value| match value {
            Value::BulkString(text) => Some(text.as_slice()),
            _ => None,
        })
        .peekable();
    let (tokens, status) = match texts.peek().map(|text| value::parse_record(text)) {
        None => (Vec::new(), Status::Free),
        Some(Some((token, _))) => (vec![token], Status::Done { time_left }),
        Some(None) => {
            let (tokens, holders) = texts.filter_map(value::parse_lock).unzip();
            (
                tokens,
                Status::Held {
                    holders,
                    time_left,
                    waiters: usize::try_from(*waiters).ok()?,
                },
            )
        }
    };
    Some(Finding {
        status,
        share,
        tokens,
    })
}
