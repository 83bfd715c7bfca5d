//! Random calls, which use their client's core as `lock` and `idempotent` use the engine.

use std::cell::{RefCell, RefMut};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::history::{Body, WINDOW, Waiter};
use super::timeline::{Event, Timeline};
use super::world::{CLIENTS, Faults, GRACE, TIMEOUT, World};
use crate::ErrorKind;
use crate::clock::Time;
use crate::engine::claims::Machine;
use crate::engine::{ClaimHandle, ClaimStatus, CloseAction, CloseResult, Fence, Loss, Terms};
use crate::store::{Share, Token};

/// How long the store may take to give up on the silent connections that owe it a large record.
const LARGE_FETCH: Duration = Duration::from_secs(7);

#[derive(Clone)]
pub(super) struct Caller {
    world: Rc<RefCell<World>>,
    client: usize,
}

#[derive(Clone)]
struct Call {
    at: Time,
    keys: &'static [&'static str],
    terms: Terms,
    wait: Duration,
    /// The hold that it re-enters, and the number of that body.
    outer: Option<(Arc<ClaimHandle>, usize)>,
}

impl Call {
    fn random(time: &mut Timeline, keys: &'static [&'static str], at: Time) -> Self {
        let for_record = keys[0].starts_with("record");
        let mut terms = Terms {
            share: match keys[0] {
                "permits" => Share::Permits(2),
                "readers" if !time.one_in(3) => Share::Readers,
                _ => Share::EXCLUSIVE,
            },
            ttl: time.millis(&[200, 2000, 6000, 6000, 6000]),
            for_record,
            wait_covers_outage: !for_record,
            one_of_many: keys.len() > 1,
            ..Terms::DEFAULT
        };
        if time.one_in(10) {
            terms.max_hold = time.millis(&[50, 700]);
        }
        if time.one_in(8) && terms.share != Share::Readers && !for_record {
            terms.min_hold = time.millis(&[30, 600]).min(terms.max_hold);
        }
        let waits = [
            Duration::ZERO,
            Duration::from_millis(3),
            TIMEOUT,
            Duration::MAX,
            Duration::MAX,
        ];
        Self {
            at,
            keys,
            terms,
            wait: time.pick(&waits),
            outer: None,
        }
    }
}

impl Caller {
    pub(super) fn start_calls(world: &Rc<RefCell<World>>, count: usize, span: u64) {
        const KEYS: [&[&str]; 8] = [
            &["a"],
            &["a"],
            &["b"],
            &["a", "b"],
            &["permits"],
            &["readers"],
            &["record1"],
            &["record2"],
        ];
        let caller = Self {
            world: world.clone(),
            client: 0,
        };
        // Each run has a few favourites, so that their queues grow long.
        let favourites = [(); 4].map(|()| caller.time().pick(&KEYS));
        // Calls that are alike can pass a key between them. This `ttl` needs no renewal in a pause.
        let are_alike = caller.one_in(2);
        for _ in 0..count {
            let mut time = caller.time();
            let (keys, at) = (time.pick(&favourites), time.within(&[span]));
            let mut call = Call::random(&mut time, keys, at);
            if are_alike {
                (call.terms.ttl, call.wait) = (Duration::from_secs(15), Duration::MAX);
                (call.terms.min_hold, call.terms.max_hold) = (Duration::ZERO, Duration::MAX);
            }
            drop(time);
            caller.anywhere().spawn(call);
        }
    }

    fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    fn time(&self) -> RefMut<'_, Timeline> {
        RefMut::map(self.world(), |world| &mut world.time)
    }

    fn now(&self) -> Time {
        self.time().now
    }

    fn one_in(&self, count: u32) -> bool {
        self.time().one_in(count)
    }

    fn count(&self, what: &'static str) {
        self.world().history.count(what);
    }

    fn is_faulty(&self) -> bool {
        self.world().faults != Faults::None
    }

    fn anywhere(&self) -> Self {
        Self {
            client: self.time().rng.usize(..CLIENTS),
            ..self.clone()
        }
    }

    fn spawn(&self, call: Call) {
        self.world().clients[self.client].spawn(self.clone().make(call));
    }

    fn change(&self, change: impl FnOnce(&mut Machine, Time)) {
        self.world()
            .change(self.client, |core, now| change(&mut core.machine, now));
    }

    /// Gives `None` if `future` is not ready by `time`.
    async fn by<T>(&self, time: Time, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut has_alarm) = (pin!(future), time == Time::NEVER);
        poll_fn(|cx| {
            if self.now() >= time {
                return Poll::Ready(None);
            }
            if !std::mem::replace(&mut has_alarm, true) {
                self.time().schedule(time, Event::Wake(cx.waker().clone()));
            }
            future.as_mut().poll(cx).map(Some)
        })
        .await
    }

    /// Checks that `future` takes no longer than `limit`, pauses aside.
    async fn bounded<T>(&self, limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
        let paused = || self.world().clients[self.client].paused_for;
        let (began, paused_before) = (self.now(), paused());
        let output = future.await;
        let taken = (self.now() - began).saturating_sub(paused() - paused_before);
        assert!(
            taken <= limit,
            "{what} takes {taken:?}, past its limit of {limit:?}"
        );
        output
    }

    async fn make(self, call: Call) {
        self.by(call.at, pending::<()>()).await;
        let (asked, mut handles) = (self.now(), Vec::new());
        let patience = if self.one_in(6) {
            self.time().within(&[1, 10, 1000])
        } else {
            Time::NEVER
        };
        let is_granted = self.by(patience, self.acquire(&call, &mut handles)).await;
        if is_granted.is_none() {
            self.count("cancelled");
        }
        if is_granted == Some(true)
            && call.terms.limits_hold()
            && (call.terms.one_of_many || call.outer.is_some())
        {
            self.change(|machine, now| {
                handles
                    .iter()
                    .for_each(|it| machine.begin(it, call.terms.min_hold, now))
            });
            if let Some((_, outer)) = call
                .outer
                .as_ref()
                .filter(|_| !call.terms.min_hold.is_zero())
            {
                let (until, mut world) = (self.now() + call.terms.min_hold, self.world());
                let outer = &mut world.history.bodies[*outer];
                if outer.end.is_none() {
                    outer.keep_until = outer.keep_until.max(until);
                }
            }
        }
        if is_granted == Some(true) && self.holds(&handles) {
            self.run_body(&call, &handles, asked).await;
        } else {
            self.change(|machine, now| {
                handles
                    .iter()
                    .for_each(|it| machine.close(it, CloseAction::Unused, now))
            });
        }
    }

    fn holds(&self, handles: &[Arc<ClaimHandle>]) -> bool {
        handles.iter().all(|it| it.chain_loss(self.now()).is_none())
    }

    /// Takes the keys in order, and says whether it has them all.
    async fn acquire(&self, call: &Call, handles: &mut Vec<Arc<ClaimHandle>>) -> bool {
        let (terms, wait_until) = (&call.terms, self.now() + call.wait);
        for &key in call.keys {
            let (wait, token) = (wait_until - self.now(), self.new_token());
            let outer = call.outer.as_ref().map(|(outer, _)| outer.clone());
            let id = self.world().clients[self.client].core.next_id();
            let handle = ClaimHandle::new(id, key.into(), terms.share, outer);
            self.world().trace(|| {
                format!(
                    "client {} opens {id} on {key}: {} {wait:?} {terms:?}",
                    self.client,
                    token.simple()
                )
            });
            self.change(|machine, now| machine.open(handle.clone(), token, terms, wait, now));
            handles.push(handle.clone());
            if call.outer.is_none() {
                let waiter = Waiter {
                    client: self.client,
                    handle: handle.clone(),
                    token,
                    taken_at: self.now(),
                };
                self.world().history.waiters.push(waiter);
            }
            let verdict = handle.until(|status| match status {
                ClaimStatus::Waiting => None,
                ClaimStatus::Refused(error) => Some(Err(error.clone())),
                ClaimStatus::Recorded(record) => Some(Ok(Some(record.clone()))),
                _ => Some(Ok(None)),
            });
            let slack = match (self.is_faulty(), terms.for_record) {
                (false, _) => Duration::from_millis(50),
                (true, false) => 2 * TIMEOUT + GRACE,
                (true, true) => 2 * TIMEOUT + GRACE + LARGE_FETCH,
            };
            let error = match self
                .bounded(wait.saturating_add(slack), "a verdict", verdict)
                .await
            {
                Ok(None) => continue,
                Ok(Some(record)) => {
                    self.world().history.note_replay(&handle.key, &record);
                    return false;
                }
                Err(error) => error,
            };
            let has_waited = self.now() >= wait_until;
            self.count(match error.kind() {
                ErrorKind::Busy if has_waited => "busy",
                ErrorKind::Lost if terms.resumes.is_some() => "used token",
                ErrorKind::Unavailable
                    if self.is_faulty() && (has_waited || !terms.wait_covers_outage) =>
                {
                    "unavailable"
                }
                // Three greetings in a row that are cut look like a proxy that lacks `INFO`.
                ErrorKind::Config if self.is_faulty() && error.to_string().contains("`INFO`") => {
                    "taken for a proxy"
                }
                _ => panic!("a call on {key} is refused without cause: {error}"),
            });
            return false;
        }
        if let Some(token) = terms.resumes {
            self.world().history.note_resume(token);
        }
        true
    }

    fn new_token(&self) -> Token {
        Token::from_u128(self.time().rng.u128(..))
    }

    fn begin(&self, call: &Call, handle: &Arc<ClaimHandle>, asked: Time) -> usize {
        let world = &mut *self.world();
        world.trace(|| format!("client {} begins {}", self.client, handle.id));
        let terms = &call.terms;
        for (what, applies) in [
            ("several keys", terms.one_of_many),
            ("nested", call.outer.is_some()),
            ("min_hold", !terms.min_hold.is_zero()),
        ] {
            if applies {
                world.history.count(what);
            }
        }
        world.history.begin(Body {
            client: self.client,
            handle: handle.clone(),
            token: world.clients[self.client].core.machine.token(handle.id),
            asked,
            began: world.time.now,
            min_hold: terms.min_hold,
            keep_until: Time::ZERO,
            fence: None,
            end: None,
            result: None,
        })
    }

    /// The body is one that cannot be cancelled, so it runs on after a loss.
    async fn run_body(&self, call: &Call, handles: &[Arc<ClaimHandle>], asked: Time) {
        let bodies: Vec<_> = handles
            .iter()
            .map(|it| self.begin(call, it, asked))
            .collect();
        let is_plain = call.outer.is_none() && !call.terms.for_record && handles.len() == 1;
        if is_plain && self.one_in(6) {
            (0..2).for_each(|_| self.nest(call, &handles[0], bodies[0]));
        }
        if call.outer.is_none()
            && self.one_in(3)
            && let Some(fence) = self.fence(handles).await
        {
            bodies
                .iter()
                .for_each(|body| self.world().history.note_fence(*body, fence));
        }
        let end = self.time().within(&[0, 1, 1, 1, 20, 20, 500, 4000]);
        self.by(end, pending::<()>()).await;
        // One that has met a restart often goes on until a rival could have entered.
        if self.world().history.has_restarted_since(asked) && self.one_in(3) {
            self.by(self.now() + GRACE, pending::<()>()).await;
        }

        let action = self.choose_ending(call, is_plain, bodies[0]);
        for &body in &bodies {
            let now = self.now();
            self.world().history.bodies[body].end = Some((now, action.clone()));
        }
        let deadline = handles.iter().map(|it| it.root().deadline()).max().unwrap();
        self.change(|machine, now| {
            handles
                .iter()
                .for_each(|it| machine.close(it, action.clone(), now))
        });
        if matches!(action, CloseAction::Abandon) {
            return;
        }
        for (handle, &body) in handles.iter().zip(&bodies) {
            let closed = handle.until(|status| match status {
                ClaimStatus::Closed(result) => Some(result.clone()),
                _ => None,
            });
            let result = self
                .bounded(TIMEOUT.max(deadline - self.now()), "a close", closed)
                .await;
            self.world()
                .trace(|| format!("client {} ends {}: {result:?}", self.client, handle.id));
            match (&result, &action) {
                (CloseResult::Clean, CloseAction::HandOver { to, .. }) => {
                    (0..2).for_each(|_| self.resume(call, *to))
                }
                (CloseResult::Clean, _) => {}
                (CloseResult::Lost(Loss::MaxHold), _) if call.terms.max_hold != Duration::MAX => {}
                _ => assert!(
                    self.is_faulty(),
                    "a hold ends as {result:?} without a fault"
                ),
            }
            self.world().history.note_result(body, result);
        }
    }

    fn choose_ending(&self, call: &Call, is_plain: bool, body: usize) -> CloseAction {
        if call.terms.for_record && self.one_in(3) {
            self.count("record");
            // The larger ones are cut off at first, and the largest has a connection of its own.
            let width = self.time().pick(&[1, 1, 1, 40_000, 140_000]);
            let body = format!("{body}{}", " ".repeat(width)).into_bytes().into();
            CloseAction::Record {
                body,
                window: WINDOW,
                shorten: |_| Vec::new(),
            }
        } else if is_plain && call.terms.min_hold.is_zero() && self.one_in(8) {
            let life = self.time().millis(&[100, 2000]);
            CloseAction::HandOver {
                to: self.new_token(),
                life,
            }
        } else if self.one_in(40) {
            CloseAction::Abandon
        } else {
            CloseAction::Release
        }
    }

    /// Starts a call that re-enters `outer`, and that may go on for longer.
    fn nest(&self, call: &Call, outer: &Arc<ClaimHandle>, body: usize) {
        let at = self.time().within(&[0, 1]);
        let mut nested = Call::random(&mut self.time(), call.keys, at);
        nested.outer = Some((outer.clone(), body));
        nested.terms.share = match outer.share {
            Share::Readers => Share::Readers,
            Share::Permits(_) => Share::EXCLUSIVE,
        };
        // The outer call's `max_hold` would win.
        if outer.share == Share::Readers || call.terms.limits_hold() {
            nested.terms.min_hold = Duration::ZERO;
        }
        self.spawn(nested);
    }

    fn resume(&self, call: &Call, token: Token) {
        let Terms { share, ttl, .. } = call.terms;
        let terms = Terms {
            share,
            ttl,
            resumes: Some(token),
            ..Terms::DEFAULT
        };
        let at = self.time().within(&[1, 200, 3000]);
        self.anywhere().spawn(Call {
            at,
            terms,
            wait: Duration::ZERO,
            ..call.clone()
        });
    }

    /// The highest of the keys' fences, to which the others are then raised.
    async fn fence(&self, handles: &[Arc<ClaimHandle>]) -> Option<u64> {
        let mut highest = 0;
        for _ in 0..handles.len().min(2) {
            self.change(|machine, now| {
                handles
                    .iter()
                    .for_each(|it| machine.want_fence(it.id, highest, now))
            });
            for handle in handles {
                let drawn = handle.watch(|status| match (status.loss(self.now()), status) {
                    (
                        None,
                        ClaimStatus::Held {
                            fence: Fence::Pending,
                            ..
                        },
                    ) => None,
                    (
                        None,
                        ClaimStatus::Held {
                            fence: Fence::Drawn(fence),
                            ..
                        },
                    ) => Some(Some(*fence)),
                    _ => Some(None),
                });
                highest = highest.max(self.bounded(TIMEOUT, "a fence", drawn).await?);
            }
        }
        self.holds(handles).then_some(highest)
    }
}
