//! A confirmed record is never run again unless Redis lost every copy, and a replay is never made up.

use super::{Broken, TIMEOUT, Verdict};
use crate::history::{Call, History, Kind, MILLISECOND, Outcome, Span, Time};

/// When the call knew that its record was stored. One that used up its time limit returns `Ok`
/// without knowing.
fn confirmed_at(call: &Call) -> Option<Time> {
    let (ended, Outcome::Ran) = call.ended.as_ref()? else {
        return None;
    };
    let in_time = ended - call.finished? < TIMEOUT - 100 * MILLISECOND;
    (call.request.kind == Kind::Record && in_time).then_some(*ended)
}

pub fn check_runs(history: &History, key: &str, bodies: &[&Call], verdict: &mut Verdict) {
    for first in bodies {
        let Some((finished, confirmed)) = first.finished.zip(confirmed_at(first)) else {
            continue;
        };
        for again in bodies {
            let Some(held) = again.held().filter(|held| held.from > confirmed) else {
                continue;
            };
            let mut restarts = history.restarts(Span::new(finished, held.from));
            if restarts.next().is_none() {
                verdict.report(Broken::ConfirmedRecordRanAgain, key, [first.id, again.id]);
            }
        }
    }
}

/// A replayed value comes from a body that had returned `Ok` for the same key.
pub fn check_replay(history: &History, call: &Call, verdict: &mut Verdict) {
    let Some((ended, Outcome::Replayed(source))) = call.ended else {
        return;
    };
    let genuine = history.calls.get(&source).is_some_and(|first| {
        first.request.keys == call.request.keys && first.finished.is_some_and(|at| at <= ended)
    });
    if !genuine || !call.steps.is_empty() {
        let key = &call.request.keys[0];
        verdict.report(Broken::FalseReplay, key, [source, call.id]);
    }
}
