//! What each call owes by itself: it ends in time, with a known outcome, and a loss has a cause.

use super::{Broken, RECONNECT, RESTART_GRACE, TIMEOUT, Verdict};
use crate::history::{Call, Fault, FaultKind, History, Outcome, SECOND, Span, Time};

/// Room for a busy machine in each time limit.
const SLACK: Time = 2 * SECOND;

pub fn check(history: &History, call: &Call, verdict: &mut Verdict) {
    let mut report = |broken| verdict.report(broken, &call.request.keys[0], [call.id]);
    if !ends_in_time(history, call) {
        report(Broken::CallTookTooLong);
    }
    // The poll during which the lock is lost cannot be stopped, but it is the last.
    let after_loss = call.steps.iter().skip_while(|step| step.held);
    let regained = after_loss.clone().any(|step| step.held);
    if regained || (call.request.cancellable && after_loss.count() > 1) {
        report(Broken::RanOnAfterLoss);
    }
    match &call.ended {
        Some((_, Outcome::Unexpected(_))) => report(Broken::UnexpectedError),
        Some((ended, Outcome::Lost)) => {
            let last_held = call.held().map_or(call.began, |held| held.to);
            match fault_behind_loss(history, call, Span::new(last_held, *ended)) {
                Some(fault) => verdict.losses.push(fault),
                None => report(Broken::LostWithoutFault),
            }
        }
        _ => {}
    }
}

/// The fault that best explains a lock lost at some time in `loss`. Short of a restart, the faults
/// must have kept the holder from Redis for a good part of its `ttl`.
pub fn fault_behind_loss(history: &History, call: &Call, loss: Span) -> Option<Fault> {
    let ttl = call.request.ttl;
    let last_renewal = loss.from.saturating_sub(ttl).max(call.began);
    let span = Span::new(last_renewal.saturating_sub(RECONNECT), loss.to);
    if let Some(restart) = history.restarts(span).next() {
        return Some(*restart);
    }
    let faults: Vec<_> = history
        .faults_on(call, span)
        .filter(|fault| fault.kind.can_cost_a_lock())
        .collect();
    let out_of_reach = |fault: &&Fault| match fault.kind.stops_the_process() {
        true => fault.span.len(),
        false => fault.span.len() + RECONNECT,
    };
    let enough = faults.iter().map(out_of_reach).sum::<Time>() >= ttl / 3;
    let injected_and_longest = |f: &&Fault| (f.kind != FaultKind::Stall, f.span.len());
    let longest = faults.into_iter().max_by_key(injected_and_longest);
    longest.filter(|_| enough).copied()
}

fn ends_in_time(history: &History, call: &Call) -> bool {
    let ended = call.ended.as_ref().map(|(at, _)| *at);
    let Some(end) = ended.or_else(|| history.killed_at(call.worker)) else {
        return false;
    };
    let within = |span: Span, limit: Time| {
        span.len() <= limit + SLACK || {
            let faults = history.faults_on(call, span);
            let pauses = faults.filter(|fault| fault.kind.stops_the_process());
            span.len() <= limit + SLACK + pauses.map(|pause| pause.span.len()).sum::<Time>()
        }
    };
    // Redis gives its uptime in whole seconds, so the grace can last a second longer.
    let to_enter = call.request.wait + TIMEOUT + RESTART_GRACE + SECOND;
    let Some(body) = call.body() else {
        return within(Span::new(call.began, end), to_enter);
    };
    // A body that was cancelled may have been waiting for its fence.
    let to_leave = TIMEOUT + call.finished.map_or(TIMEOUT, |_| 0);
    // One that was out of contact may wait, until its deadline, to learn whether its key survived.
    let leaving = Span::new(body.to, end);
    let outages = history
        .faults_on(call, leaving)
        .filter(|fault| fault.kind.can_cost_a_lock());
    let until_contact = outages
        .map(|fault| fault.span.to + RECONNECT - body.to)
        .max();
    let to_leave = to_leave.max(until_contact.unwrap_or(0).min(call.request.ttl));
    within(Span::new(call.began, body.from), to_enter) && within(leaving, to_leave)
}
