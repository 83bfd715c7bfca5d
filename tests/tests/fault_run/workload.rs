//! The calls that workers make, drawn from a seed. Keys are few, so that workers meet.

use fastrand::Rng;

use crate::history::{Kind, MILLISECOND, Request, SECOND, Time, now};

/// Shorter than the restart grace, so a restart alone never leaves such a lease wrong.
pub const TTL: Time = 1_500 * MILLISECOND;
/// The keys of plain locks. The run has the first held during pauses, the second during server faults.
pub const PLAIN_KEYS: [&str; 3] = ["order", "report", "stock"];
/// Keys whose slots are worth moving.
pub const BUSY_KEYS: [&str; 6] = [
    "order",
    "stock",
    "account:0",
    "document:0",
    "pool",
    "tick:0",
];

/// A call, and what its body does.
pub struct Job {
    pub request: Request,
    /// How long the body runs. `None` is until the run says to leave.
    pub length: Option<Time>,
    pub fails: bool,
}

pub fn plain_lock(rng: &mut Rng) -> Job {
    let key = PLAIN_KEYS[rng.usize(..PLAIN_KEYS.len())];
    job(rng, Kind::Lock, vec![key.into()])
}

pub fn any(rng: &mut Rng) -> Job {
    let mut pick = |name: &str, count: u64| format!("{name}:{}", rng.u64(..count));
    let accounts: Vec<_> = (0..3).map(|_| pick("account", 6)).collect();
    let (document, tick) = (pick("document", 2), pick("tick", 2));
    // An event comes up again and again for ten seconds.
    let event = format!("event:{}", now() / (250 * MILLISECOND) - rng.u64(..40));

    let mut job = match rng.u8(..20) {
        0..5 => plain_lock(rng),
        5..7 => job(rng, Kind::SeveralKeys, accounts),
        7 => job(rng, Kind::Lock, accounts[..1].into()),
        8..10 => job(rng, Kind::Shared, vec![document]),
        10 => job(rng, Kind::Lock, vec![document]),
        11..14 => job(rng, Kind::Permits(2), vec!["pool".into()]),
        14 => job(rng, Kind::MinHold(2 * SECOND), vec![tick]),
        _ => job(rng, Kind::Record, vec![event]),
    };
    if rng.u8(..40) == 0 {
        job.length = Some(TTL + TTL / 2);
    }
    job.fails = rng.u8(..8) == 0;
    job
}

fn job(rng: &mut Rng, kind: Kind, keys: Vec<String>) -> Job {
    let waits = rng.u8(..4) > 0 && !matches!(kind, Kind::MinHold(_));
    Job {
        request: Request {
            kind,
            keys,
            ttl: TTL,
            wait: if waits {
                rng.u64(50..1_000) * MILLISECOND
            } else {
                0
            },
            cancellable: rng.bool(),
        },
        length: Some(rng.u64(..120) * MILLISECOND),
        fails: false,
    }
}
