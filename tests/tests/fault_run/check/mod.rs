//! Judges a history against the promises of `docs/guarantees.md`.

mod calls;
mod exclusion;
mod fences;
mod records;
mod tests;

use crate::history::{CallId, Fault, History, SECOND, Time};

/// The defaults that the workers run with.
const TIMEOUT: Time = 5 * SECOND / 2;
const RESTART_GRACE: Time = 2 * SECOND;
/// How long a client may take to reach a server that has come back.
const RECONNECT: Time = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    TwoHolders,
    OverlapWithoutFault,
    OverlapWithoutLost,
    OverlapWithoutLowerFence,
    MinHoldCutShort,
    FenceDidNotRise,
    StaleWriteAccepted,
    ConfirmedRecordRanAgain,
    FalseReplay,
    RanOnAfterLoss,
    LostWithoutFault,
    CallTookTooLong,
    UnexpectedError,
    KeyWithoutExpiry,
}

#[derive(Debug)]
pub struct Violation {
    pub broken: Broken,
    pub key: String,
    pub calls: Vec<CallId>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Each body that overlapped a later holder's, with the fault that allows it.
    pub excused: Vec<(CallId, Fault)>,
    /// The fault behind each call that ended as `Lost`.
    pub losses: Vec<Fault>,
    /// The call behind each write that a resource checking fences turned away.
    pub refused_writes: Vec<CallId>,
}

impl Verdict {
    fn report(&mut self, broken: Broken, key: &str, calls: impl IntoIterator<Item = CallId>) {
        self.violations.push(Violation {
            broken,
            key: key.to_owned(),
            calls: calls.into_iter().collect(),
        });
    }

    /// The promises that were broken, each once.
    pub fn broken(&self) -> Vec<Broken> {
        let mut broken: Vec<_> = self.violations.iter().map(|v| v.broken).collect();
        broken.sort();
        broken.dedup();
        broken
    }
}

pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    for (key, bodies) in history.bodies_by_key() {
        exclusion::check_overlaps(history, key, &bodies, &mut verdict);
        exclusion::check_min_hold(history, key, &bodies, &mut verdict);
        fences::check_order(key, &bodies, &mut verdict);
        fences::check_resource(key, &bodies, &mut verdict);
        records::check_runs(history, key, &bodies, &mut verdict);
    }
    for call in history.calls.values() {
        calls::check(history, call, &mut verdict);
        records::check_replay(history, call, &mut verdict);
    }
    for key in &history.keys_without_expiry {
        verdict.report(Broken::KeyWithoutExpiry, key, []);
    }
    verdict.excused.sort_by_key(|(call, _)| *call);
    verdict.excused.dedup_by_key(|(call, _)| *call);
    verdict
}
