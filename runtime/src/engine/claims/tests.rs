//! Orders of events that the simulation meets too seldom to guard.

use std::sync::Arc;
use std::time::Duration;

use super::{ClaimHandle, ClaimStatus, CloseAction, CloseResult, Machine, Terms};
use crate::Error;
use crate::clock::Time;
use crate::store::{Answer, Busy, Event, Failure, Id, Reply, Share, Token};

fn at(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(1000 + seconds)
}

fn machine() -> Machine {
    Machine::new(Duration::from_millis(2500), Duration::from_secs(2))
}

fn open(machine: &mut Machine, id: Id) -> Arc<ClaimHandle> {
    let handle = ClaimHandle::new(id, "key".into(), Share::EXCLUSIVE, None);
    let token = Token::from_u128(id.into());
    machine.open(handle.clone(), token, &Terms::DEFAULT, Duration::MAX, at(0));
    handle
}

fn reply(id: Id, sent: Time, answer: Answer) -> Event {
    Event::Reply(Reply {
        id,
        sent,
        answer,
        intact: Time::ZERO..Time::ZERO,
    })
}

fn is_lost(handle: &ClaimHandle) -> bool {
    handle.update(|status| matches!(status, ClaimStatus::Closed(CloseResult::Lost(_))))
}

#[test]
fn a_release_that_never_left_is_lost_if_the_store_was_last_heard_before_the_grace() {
    let mut machine = machine();
    let holder = open(&mut machine, 1);
    machine.handle(reply(1, at(0), Answer::Done), at(0));
    machine.tick(at(29));
    machine.close(&holder, CloseAction::Release, at(29));
    let failure = Answer::Failed(Failure::refused(Error::no_answer()));
    // The renewal fails so late that the key has expired.
    machine.handle(reply(1, at(29), failure), at(30));
    assert!(is_lost(&holder));
}

#[test]
fn a_grant_that_is_read_after_the_grace_is_not_passed_on_unchecked() {
    let mut machine = machine();
    let (holder, heir) = (open(&mut machine, 1), open(&mut machine, 2));
    machine.handle(reply(1, at(0), Answer::Done), at(3));
    machine.close(&holder, CloseAction::Release, at(3));
    machine.handle(reply(1, at(3), Answer::NotOurs), at(3));
    assert!(is_lost(&holder));
    assert!(heir.loss(at(3)).is_some());
}

#[test]
fn a_waiter_far_back_asks_again_as_soon_as_it_can_be_woken() {
    for is_listening_first in [false, true] {
        let mut machine = machine();
        open(&mut machine, 1);
        let far_back = Answer::Busy(Busy {
            time_left: Duration::from_secs(30),
            ahead: 1000,
            ..Busy::default()
        });
        let mut events = [reply(1, at(0), far_back), Event::Listening];
        events.rotate_left(is_listening_first.into());
        for event in events {
            machine.handle(event, at(0));
        }
        assert_eq!(machine.effects.requests.len(), 2);
    }
}
