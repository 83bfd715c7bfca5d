//! The Lua scripts: their source, their arguments, and what their answers mean.

use core::fmt::NumBuffer;
use std::sync::LazyLock;
use std::time::Duration;

use redis::Value;

use super::job::Job;
use super::resp::Commands;
use crate::slot::{self, Helper};
use crate::store::{Answer, Busy, Failure, Finding, Look, Op, Rival, Share, value};
use crate::{Error, Status};

/// Redis adds the time to an expiry, and Lua counts exactly only to 2^53. About 140 years.
const LONGEST_MILLIS: u64 = 1 << 42;

/// How much of a value `peek` in `lua/keys.lua` reads.
pub(super) const PEEK: usize = 1024;

/// In the order of a batch: a release must come before an acquire of the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Script {
    Renew,
    Fence,
    Counter,
    Transfer,
    QuickRecord,
    Record,
    QuickRelease,
    Release,
    Acquire,
    Inspect,
    Probe,
}

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),+) };
}

const RENEW: &str = lua!("keys", "fence", "renew");

/// By `Script`.
const SOURCES: [&str; 11] = [
    RENEW,
    RENEW,
    lua!("keys", "fence", "counter"),
    lua!("keys", "transfer"),
    lua!("record_quick"),
    lua!("keys", "queue", "serve", "record"),
    lua!("release_start", "release_quick"),
    lua!("release_start", "keys", "queue", "serve", "release"),
    lua!("keys", "queue", "serve", "acquire"),
    lua!("keys", "queue", "inspect"),
    lua!("probe"),
];

static HASHES: LazyLock<[String; SOURCES.len()]> =
    LazyLock::new(|| SOURCES.map(|source| redis::Script::new(source).get_hash().to_owned()));

/// What every job in a batch shares.
pub(super) struct Sender<'a> {
    pub(super) tail: &'a [u8],
    /// Where this process hears of handovers. Empty if it does not.
    pub(super) channel: &'a str,
    pub(super) scratch: &'a mut Vec<u8>,
}

/// Rounded up, so that a key never lives shorter than the engine counts on.
pub(super) fn millis(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1000);
    let millis = whole.saturating_add(duration.subsec_nanos().div_ceil(1_000_000).into());
    millis.min(LONGEST_MILLIS)
}

impl Script {
    fn helper(self) -> Option<Helper> {
        match self {
            Self::Renew | Self::Transfer | Self::QuickRecord | Self::QuickRelease | Self::Probe => {
                None
            }
            Self::Fence | Self::Counter => Some(Helper::Fence),
            _ => Some(Helper::Queue),
        }
    }

    /// Starts a call. `EVAL` loads the script too, and needs only this node.
    pub(super) fn begin(
        self,
        is_loaded: bool,
        keys: usize,
        arguments: usize,
        commands: &mut Commands,
    ) {
        commands.begin(3 + keys + arguments);
        if is_loaded {
            commands.word("EVALSHA").word(&HASHES[self as usize]);
        } else {
            commands.word("EVAL").word(SOURCES[self as usize]);
        }
        commands.number(keys as u64);
    }

    /// One call for all of `jobs`.
    pub(super) fn call(
        self,
        jobs: &[Job],
        is_loaded: bool,
        sender: &mut Sender,
        commands: &mut Commands,
    ) {
        let with_locks = self != Self::Counter;
        let with_helpers = !with_locks || !jobs.iter().any(|job| job.without_helper);
        let helper = self.helper().filter(|_| with_helpers);
        let keys = jobs.len() * (usize::from(with_locks) + usize::from(helper.is_some()));
        let shared: &[&[u8]] = match self {
            Self::Acquire => &[sender.tail, sender.channel.as_bytes()],
            Self::Transfer => &[sender.tail],
            _ => &[],
        };
        let each = if matches!(self, Self::Record | Self::QuickRecord) {
            3
        } else {
            1
        };
        self.begin(is_loaded, keys, shared.len() + each * jobs.len(), commands);
        for job in jobs.iter().filter(|_| with_locks) {
            commands.word(&*job.request.key);
        }
        if let Some(helper) = helper {
            for job in jobs {
                slot::helper(&job.request.key, helper, sender.scratch);
                commands.word(&sender.scratch);
            }
        }
        for argument in shared {
            commands.word(argument);
        }
        for job in jobs {
            sender.scratch.clear();
            argument(job, sender.scratch);
            commands.word(&sender.scratch);
            if let Op::Record { window, .. } = job.request.op {
                let head = value::record_head(job.request.token);
                commands.joined(&[&head, b":", job.payload().unwrap_or_default()]);
                commands.number(job.payload().map_or(0, |_| millis(window)));
            }
        }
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
            text.extend(number.format_into(&mut NumBuffer::new()).as_bytes());
        }
    };
    match &request.op {
        Op::Acquire {
            life,
            for_record,
            queue,
            attempt,
            owner,
            ..
        } => {
            lock(&[permits, millis(*life), request.id]);
            text.push(b'.');
            text.extend(attempt.format_into(&mut NumBuffer::new()).as_bytes());
            text.push(b':');
            text.extend(
                queue
                    .then_some(b'q')
                    .into_iter()
                    .chain(for_record.then_some(b'r')),
            );
            text.push(b':');
            text.extend(value::owner_parts(owner.as_deref()).into_iter().flatten());
        }
        Op::Transfer { from, life } => {
            lock(&[permits, millis(*life)]);
            text.push(b':');
            text.extend(value::lock_head(*from));
        }
        Op::Renew { life, fence } => lock(&[permits, millis(*life), fence.unwrap_or(0)]),
        Op::Release {
            keep: Duration::ZERO,
            successor: false,
            ..
        } if permits == 1 => lock(&[]),
        Op::Release {
            keep, successor, ..
        } => lock(&[permits, millis(*keep), u64::from(*successor)]),
        Op::Record { .. } => lock(&[]),
        Op::Forget => text.extend(value::record_head(request.token)),
        Op::Inspect(Look::WithQueue) => text.push(b'q'),
        Op::Inspect(Look::Locks) => text.push(b'l'),
        Op::Inspect(_) | Op::Scan(_) | Op::Check { .. } | Op::Describe => {}
    }
}

/// What a script said of one operation, other than "done".
pub(super) enum Remark<'a> {
    Answer(Answer),
    /// Released, and left free for a moment although others wait.
    Gap,
    /// It may have waiters, so it takes the script that looks at its queue.
    Left,
    /// The record that was looked for is not there.
    Absent,
    /// The first `PEEK` bytes of the record at the key.
    Record(&'a [u8]),
    Error(String),
}

/// Reads `{number, word, ...}`, and gives the operation's index with the remark.
pub(super) fn remark<'a>(entry: &'a Value, jobs: &[Job]) -> Option<(usize, Remark<'a>)> {
    let [Value::Int(number), Value::BulkString(word), details @ ..] = entry.as_sequence()? else {
        return None;
    };
    let index = usize::try_from(*number).ok()?.checked_sub(1)?;
    let job = jobs.get(index)?;
    let answer = match (word.as_slice(), details) {
        (b"gap", _) => return Some((index, Remark::Gap)),
        (b"left", _) => return Some((index, Remark::Left)),
        (b"absent", _) => return Some((index, Remark::Absent)),
        (b"error", [Value::BulkString(text), ..]) => {
            return Some((
                index,
                Remark::Error(String::from_utf8_lossy(text).into_owned()),
            ));
        }
        (b"record", [Value::BulkString(start)]) if job.wants_record() => {
            return Some((index, Remark::Record(start)));
        }
        (b"record", _) => Answer::found_record(Default::default(), false),
        (b"not ours", _) => Answer::NotOurs,
        (b"fence", [Value::Int(fence)]) => Answer::Fenced(u64::try_from(*fence).ok()?),
        (
            b"busy",
            [
                Value::Int(left),
                Value::Int(ahead),
                Value::Int(place),
                rival @ ..,
            ],
        ) => Answer::Busy(Busy {
            time_left: duration(*left),
            rival: match rival {
                [Value::BulkString(owner)] => Rival::Owner(String::from_utf8_lossy(owner).into()),
                [Value::Int(_)] => Rival::Stranger,
                _ => Rival::Unnamed,
            },
            ahead: u32::try_from(*ahead).unwrap_or(0),
            place_life: duration(*place),
        }),
        (b"permits", [Value::Int(in_use)]) => {
            let in_use = Share::Permits(u32::try_from(*in_use).ok()?);
            Answer::Failed(Failure::refused(in_use.mismatch(job.request.share)?))
        }
        (b"type", [Value::BulkString(kind)]) => Answer::key_in_use(format!(
            "the key holds a {} that is not fnlock's: data, or another library's lock; give locks \
             keys of their own, or set a `prefix`",
            String::from_utf8_lossy(kind)
        )),
        (b"eternal", _) => Answer::key_in_use(
            "the key holds a value that never expires: data, or another library's lock without an \
             expiry; give that lock one, or give fnlock keys of its own with a `prefix`",
        ),
        (b"stranger", _) => Answer::Failed(Failure::refused(Error::strangers_value())),
        (b"found", [found]) => Answer::Found(Box::new(finding(found.as_sequence()?)?)),
        _ => return None,
    };
    Some((index, Remark::Answer(answer)))
}

fn duration(millis: i64) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

fn texts(values: &[Value]) -> impl Iterator<Item = &[u8]> {
    values.iter().filter_map(|value| match value {
        Value::BulkString(text) => Some(text.as_slice()),
        _ => None,
    })
}

fn finding(found: &[Value]) -> Option<Finding> {
    let [
        Value::Int(permits),
        Value::Int(left),
        Value::Int(waiters),
        Value::Array(queue),
        values @ ..,
    ] = found
    else {
        return None;
    };
    let share = match u32::try_from(*permits).ok()? {
        0 => Share::Readers,
        permits => Share::Permits(permits),
    };
    let time_left = duration(*left);
    let queue = texts(queue).filter_map(value::parse_waiter).collect();
    let mut texts = texts(values).peekable();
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
                    queue,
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
