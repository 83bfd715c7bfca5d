//! Bodies on one key never overlap, except under the few faults that the docs name.

use super::{Broken, RECONNECT, RESTART_GRACE, Verdict};
use crate::history::{Call, Fault, FaultKind, History, Kind, Outcome, Span, Time};

/// Looks at who is inside each time that a body enters, since every overlap starts at such a time.
pub fn check_overlaps(history: &History, key: &str, bodies: &[&Call], verdict: &mut Verdict) {
    let mut inside: Vec<&Call> = Vec::new();
    for &newcomer in bodies {
        let at = newcomer.steps[0].at;
        inside.retain(|call| call.body().is_some_and(|body| body.to >= at));
        inside.push(newcomer);
        if may_share(&inside) {
            continue;
        }
        let mut holders = Vec::new();
        for &call in &inside {
            let believes = call.held().is_some_and(|held| held.to >= at);
            let excuse = if believes {
                missed_restart(history, call, at)
                    .or_else(|| raced_a_stranger(history, call, newcomer))
            } else {
                cause_of_loss(history, call)
            };
            match excuse {
                Some(fault) => {
                    verdict.excused.push((call.id, fault));
                    if !was_told(history, call, newcomer) {
                        verdict.report(Broken::OverlapWithoutLost, key, [call.id, newcomer.id]);
                    }
                    if outranks(call, newcomer) {
                        let calls = [call.id, newcomer.id];
                        verdict.report(Broken::OverlapWithoutLowerFence, key, calls);
                    }
                }
                None if believes => holders.push(call),
                None => verdict.report(Broken::OverlapWithoutFault, key, [call.id, newcomer.id]),
            }
        }
        if !may_share(&holders) {
            verdict.report(Broken::TwoHolders, key, holders.iter().map(|call| call.id));
        }
    }
}

fn may_share(calls: &[&Call]) -> bool {
    let [first, _, ..] = calls else { return true };
    let alike = calls.iter().all(|c| c.request.kind == first.request.kind);
    match first.request.kind {
        Kind::Shared => alike,
        Kind::Permits(permits) => alike && calls.len() <= permits as usize,
        _ => false,
    }
}

/// Why a body that knows of its loss was still running. One that can be cancelled has a single
/// excuse: its process stood still in mid-poll.
fn cause_of_loss(history: &History, call: &Call) -> Option<Fault> {
    let noticed = call.steps.iter().find(|step| !step.held)?.at;
    let last_held = call.held().map_or(call.began, |held| held.to);
    let pause = history
        .faults_on(call, Span::new(last_held, noticed))
        .filter(|fault| fault.kind.stops_the_process())
        .min_by_key(|fault| fault.kind == FaultKind::Stall);
    if pause.is_some() || call.request.cancellable {
        return pause.copied();
    }
    super::calls::fault_behind_loss(history, call, Span::new(last_held, noticed))
}

/// The main excuse for a lease that is wrong: the server lost its data, the lease outlasts the
/// grace, and the holder was out of reach for so much of the grace that it could not find out.
fn missed_restart(history: &History, call: &Call, at: Time) -> Option<Fault> {
    if call.request.ttl <= RESTART_GRACE {
        return None;
    }
    let entered = call.steps[0].at;
    let mut restarts = history.restarts(Span::new(entered, at));
    restarts.find_map(|restart| {
        let last_chance = restart.span.from + RESTART_GRACE - RECONNECT;
        history
            .faults_on(call, Span::new(last_chance, at))
            .filter(|fault| fault.kind == FaultKind::Silence || fault.kind.stops_the_process())
            .find(|fault| entered < restart.span.from && at <= fault.span.to + RECONNECT)
            .map(|cut_off| Fault {
                kind: restart.kind,
                ..*cut_off
            })
    })
}

/// The other excuse: a proxy kept everyone out for the whole grace, and the rival is a new process,
/// which cannot know that. It may then get in while the holder is still reconnecting.
fn raced_a_stranger(history: &History, old: &Call, new: &Call) -> Option<Fault> {
    let at = new.steps[0].at;
    let mut restarts = history.restarts(Span::new(old.steps[0].at, at));
    let raced = |restart: &&Fault| {
        restart.kind == FaultKind::RestartBehindProxy
            && old.steps[0].at < restart.span.from
            && at <= restart.span.to + RECONNECT
            && !history.was_answered(new.worker, restart.span.from)
    };
    restarts.find(raced).copied()
}

/// Whether the old holder's call ended as it must.
fn was_told(history: &History, old: &Call, new: &Call) -> bool {
    let Some((ended, outcome)) = &old.ended else {
        return history.killed_at(old.worker).is_some();
    };
    match outcome {
        Outcome::Lost | Outcome::Failed | Outcome::Dropped => true,
        // A finished run is still recorded where its rival has left nothing.
        Outcome::Ran if old.request.kind == Kind::Record => {
            let mut restarts = history.restarts(Span::new(new.began, *ended));
            new.outcome() != Some(&Outcome::Ran) || restarts.next().is_some()
        }
        _ => false,
    }
}

/// Holders of permits may take their fences in any order, so only exclusion orders two fences.
fn outranks(old: &Call, new: &Call) -> bool {
    let ordered = old.id != new.id && (old.is_exclusive() || new.is_exclusive());
    let fences = old.fence.zip(new.fence);
    ordered && fences.is_some_and(|(old, new)| old.value >= new.value)
}

/// The key was taken no sooner than its call began, so nobody may enter until `min_hold` after that.
pub fn check_min_hold(history: &History, key: &str, bodies: &[&Call], verdict: &mut Verdict) {
    let holders: Vec<_> = bodies.iter().filter(|call| call.held().is_some()).collect();
    for pair in holders.windows(2) {
        let Kind::MinHold(min_hold) = pair[0].request.kind else {
            continue;
        };
        let gap = Span::new(pair[0].began, pair[1].steps[0].at);
        if gap.len() < min_hold && history.restarts(gap).next().is_none() {
            verdict.report(Broken::MinHoldCutShort, key, [pair[0].id, pair[1].id]);
        }
    }
}
