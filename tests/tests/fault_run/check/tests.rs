//! Small made-up histories, to show that the checker objects to each thing that it should.

use super::{Broken, check};
use crate::history::{
    Call, Fault, FaultKind, Fence, History, Kind, MILLISECOND, Outcome, Request, Span, Step,
};

fn span(from_ms: u64, to_ms: u64) -> Span {
    Span::new(from_ms * MILLISECOND, to_ms * MILLISECOND)
}

/// A call that holds the key between two times and succeeds. Its worker and fence are its `id`.
fn holder(id: u64, kind: Kind, from_ms: u64, to_ms: u64) -> Call {
    let Span { from, to } = span(from_ms, to_ms);
    Call {
        id,
        worker: id as u32,
        began: from - 1,
        request: Request {
            kind,
            keys: vec!["key".into()],
            ttl: 1_000 * MILLISECOND,
            wait: 0,
            cancellable: true,
        },
        steps: [from, from + 2, to]
            .map(|at| Step { at, held: true })
            .into(),
        fence: Some(Fence {
            value: id,
            asked: Span::new(from, from + 1),
        }),
        finished: Some(to),
        ended: Some((to + 1, Outcome::Ran)),
    }
}

fn with(mut call: Call, change: impl FnOnce(&mut Call)) -> Call {
    change(&mut call);
    call
}

fn ending(call: Call, outcome: Outcome) -> Call {
    with(call, |call| call.ended.as_mut().unwrap().1 = outcome)
}

/// Call 1, which makes its last write at 5 s, having lost the lock.
fn stale() -> Call {
    let call = ending(holder(1, Kind::Lock, 100, 5_000), Outcome::Lost);
    with(call, |call| call.steps[2].held = false)
}

fn rival() -> Call {
    holder(2, Kind::Lock, 4_000, 4_100)
}

fn fault(kind: FaultKind, worker: Option<u32>) -> Fault {
    let span = span(200, if worker.is_some() { 4_900 } else { 300 });
    Fault { kind, worker, span }
}

fn history(calls: impl IntoIterator<Item = Call>, faults: &[Fault]) -> History {
    History {
        handed_over: Vec::new(),
        calls: calls.into_iter().map(|call| (call.id, call)).collect(),
        faults: faults.to_vec(),
        keys_without_expiry: Vec::new(),
    }
}

fn broken(calls: impl IntoIterator<Item = Call>, faults: &[Fault]) -> Vec<Broken> {
    check(&history(calls, faults)).broken()
}

#[test]
fn a_paused_holder_that_is_told_and_fenced_off_is_excused() {
    let pause = fault(FaultKind::LongPause, Some(1));
    let verdict = check(&history([stale(), rival()], &[pause]));
    assert_eq!(verdict.broken(), []);
    assert_eq!(verdict.excused.len(), 1);
    assert_eq!(verdict.refused_writes, [1]);
}

#[test]
fn a_pause_does_not_excuse_a_lease_that_still_says_held() {
    let calls = [holder(1, Kind::Lock, 100, 5_000), rival()];
    let pause = fault(FaultKind::LongPause, Some(1));
    assert_eq!(broken(calls, &[pause]), [Broken::TwoHolders]);
}

#[test]
fn another_workers_pause_excuses_nothing() {
    let pause = fault(FaultKind::LongPause, Some(3));
    let expected = [Broken::OverlapWithoutFault, Broken::LostWithoutFault];
    assert_eq!(broken([stale(), rival()], &[pause]), expected);
}

#[test]
fn silence_excuses_only_a_body_that_cannot_be_stopped() {
    let silence = [fault(FaultKind::Silence, Some(1))];
    let expected = [Broken::OverlapWithoutFault];
    assert_eq!(broken([stale(), rival()], &silence), expected);
    let plain = with(stale(), |call| call.request.cancellable = false);
    assert_eq!(broken([plain, rival()], &silence), []);
}

#[test]
fn an_excused_holder_must_get_lost_and_have_the_lower_fence() {
    let pause = [fault(FaultKind::LongPause, Some(1))];
    let untold = ending(stale(), Outcome::Ran);
    let expected = [Broken::OverlapWithoutLost];
    assert_eq!(broken([untold, rival()], &pause), expected);

    let outranking = with(stale(), |call| call.fence.as_mut().unwrap().value = 2);
    let expected = [
        Broken::OverlapWithoutLowerFence,
        Broken::FenceDidNotRise,
        Broken::StaleWriteAccepted,
    ];
    assert_eq!(broken([outranking, rival()], &pause), expected);
}

#[test]
fn a_restart_excuses_only_a_holder_that_was_cut_off_from_it() {
    let old = ending(holder(1, Kind::Lock, 100, 5_000), Outcome::Lost);
    let calls = [with(old, |call| call.request.ttl *= 30), rival()];
    let restart = fault(FaultKind::Restart, None);
    let silence = fault(FaultKind::Silence, Some(1));
    assert_eq!(broken(calls.clone(), &[restart]), [Broken::TwoHolders]);
    assert!(broken(calls.clone(), &[silence]).contains(&Broken::TwoHolders));
    assert_eq!(broken(calls, &[restart, silence]), []);
}

#[test]
fn a_holder_that_missed_a_restart_must_not_succeed() {
    let old = with(holder(1, Kind::Lock, 100, 4_500), |call| {
        call.request.ttl *= 30
    });
    let faults = [
        fault(FaultKind::Restart, None),
        fault(FaultKind::Silence, Some(1)),
    ];
    assert_eq!(
        broken([old, rival()], &faults),
        [Broken::OverlapWithoutLost]
    );
}

#[test]
fn a_restart_behind_a_proxy_excuses_only_a_rival_that_never_knew_the_old_server() {
    let old = ending(holder(1, Kind::Lock, 100, 4_500), Outcome::Lost);
    let restart = [Fault {
        span: span(200, 3_900),
        ..fault(FaultKind::RestartBehindProxy, None)
    }];
    assert_eq!(broken([old.clone(), rival()], &restart), []);
    let earlier = with(holder(0, Kind::Lock, 10, 20), |call| call.worker = 2);
    assert_eq!(
        broken([earlier, old, rival()], &restart),
        [Broken::TwoHolders]
    );
}

#[test]
fn a_callers_runtime_is_no_excuse_for_a_loss() {
    for kind in [FaultKind::BlockedRuntime, FaultKind::RuntimeShutdown] {
        assert_eq!(
            broken([stale()], &[fault(kind, Some(1))]),
            [Broken::LostWithoutFault]
        );
    }
}

#[test]
fn readers_and_permits_share_a_key_only_within_their_limits() {
    let together = |kinds: &[Kind]| {
        let calls = (1..).zip(kinds);
        broken(calls.map(|(id, &kind)| holder(id, kind, id, 100)), &[])
    };
    assert_eq!(together(&[Kind::Shared; 3]), []);
    assert_eq!(together(&[Kind::Permits(2); 2]), []);
    assert_eq!(together(&[Kind::Permits(2); 3]), [Broken::TwoHolders]);
    assert_eq!(together(&[Kind::Shared, Kind::Lock]), [Broken::TwoHolders]);
}

#[test]
fn each_of_several_keys_is_checked() {
    let several = with(holder(1, Kind::SeveralKeys, 100, 5_000), |call| {
        call.request.keys.insert(0, "another".into());
    });
    assert_eq!(broken([several, rival()], &[]), [Broken::TwoHolders]);
}

#[test]
fn entering_before_min_hold_is_over_is_caught() {
    let tick = Kind::MinHold(1_000 * MILLISECOND);
    let next_at = |ms| broken([holder(1, tick, 100, 110), holder(2, tick, ms, 2_000)], &[]);
    assert_eq!(next_at(1_000), [Broken::MinHoldCutShort]);
    assert_eq!(next_at(1_100), []);
}

#[test]
fn only_a_restart_lets_a_confirmed_record_run_again() {
    let runs = [(1, 100), (2, 4_000)].map(|(id, at)| holder(id, Kind::Record, at, at + 10));
    let failover = fault(FaultKind::CrashFailover, None);
    let expected = [Broken::ConfirmedRecordRanAgain];
    assert_eq!(broken(runs.clone(), &[failover]), expected);
    assert_eq!(broken(runs, &[fault(FaultKind::Restart, None)]), []);
}

#[test]
fn a_replay_of_a_run_that_never_finished_is_caught() {
    let first = holder(1, Kind::Record, 100, 110);
    let duplicate = ending(holder(2, Kind::Record, 200, 210), Outcome::Replayed(1));
    let duplicate = with(duplicate, |call| call.steps.clear());
    assert_eq!(broken([first.clone(), duplicate.clone()], &[]), []);
    let failed = with(ending(first, Outcome::Failed), |call| call.finished = None);
    assert_eq!(broken([failed, duplicate], &[]), [Broken::FalseReplay]);
}

#[test]
fn a_call_that_hangs_is_caught_unless_its_worker_was_killed() {
    let call = holder(1, Kind::Lock, 100, 110);
    let slow = with(call.clone(), |call| call.ended.as_mut().unwrap().0 *= 100);
    assert_eq!(broken([slow], &[]), [Broken::CallTookTooLong]);
    let endless = with(call, |call| call.ended = None);
    assert_eq!(broken([endless.clone()], &[]), [Broken::CallTookTooLong]);
    assert_eq!(broken([endless], &[fault(FaultKind::Kill, Some(1))]), []);
}

#[test]
fn a_body_polled_after_its_loss_is_caught() {
    let polled_again = with(stale(), |call| call.steps[1].held = false);
    let pause = fault(FaultKind::LongPause, Some(1));
    assert_eq!(broken([polled_again], &[pause]), [Broken::RanOnAfterLoss]);
}

#[test]
fn a_lock_lost_to_a_reshard_is_caught() {
    let reshard = fault(FaultKind::Reshard, None);
    assert_eq!(broken([stale()], &[reshard]), [Broken::LostWithoutFault]);
}

#[test]
fn a_strange_error_and_a_key_without_expiry_are_caught() {
    let strange = ending(rival(), Outcome::Unexpected("Config".into()));
    let mut history = history([strange], &[]);
    history.keys_without_expiry.push("key".into());
    let expected = [Broken::UnexpectedError, Broken::KeyWithoutExpiry];
    assert_eq!(check(&history).broken(), expected);
}
