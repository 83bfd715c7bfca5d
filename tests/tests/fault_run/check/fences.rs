//! Fences rise, and a resource that checks them takes no stale write. No fault excuses either.

use super::{Broken, Verdict};
use crate::history::{Call, Fence};

/// A fence is above every fence that had been handed out when it was asked for.
pub fn check_order(key: &str, bodies: &[&Call], verdict: &mut Verdict) {
    let mut by_request: Vec<(Fence, &Call)> = bodies
        .iter()
        .filter_map(|&call| Some((call.fence?, call)))
        .collect();
    let mut by_answer = by_request.clone();
    by_request.sort_by_key(|(fence, _)| fence.asked.from);
    by_answer.sort_by_key(|(fence, _)| fence.asked.to);

    let mut answers = by_answer.into_iter().peekable();
    let mut highest = None;
    for (fence, call) in by_request {
        while let Some((earlier, by)) = answers.next_if(|(f, _)| f.asked.to < fence.asked.from) {
            highest = highest.max(Some((earlier.value, by.id)));
        }
        if let Some((_, earlier)) = highest.filter(|(value, _)| *value >= fence.value) {
            verdict.report(Broken::FenceDidNotRise, key, [earlier, call.id]);
        }
    }
}

/// Plays the writes, in order, into a resource that refuses a fence below the highest that it has
/// seen. A write is stale if a holder that entered later has already written.
pub fn check_resource(key: &str, bodies: &[&Call], verdict: &mut Verdict) {
    let mut writes = Vec::new();
    for (turn, call) in bodies.iter().enumerate() {
        let Some(fence) = call.fence.filter(|_| call.is_exclusive()) else {
            continue;
        };
        let fenced = call.steps.iter().filter(|step| step.at >= fence.asked.to);
        writes.extend(fenced.map(|step| (step.at, fence.value, turn)));
    }
    writes.sort_unstable();

    let (mut highest, mut latest_turn) = (0, 0);
    for (_, fence, turn) in writes {
        if fence < highest {
            verdict.refused_writes.push(bodies[turn].id);
            continue;
        }
        if turn < latest_turn {
            let calls = [bodies[turn].id, bodies[latest_turn].id];
            verdict.report(Broken::StaleWriteAccepted, key, calls);
        }
        (highest, latest_turn) = (fence, turn);
    }
}
