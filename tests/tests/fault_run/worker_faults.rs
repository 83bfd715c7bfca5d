//! The stream of faults that falls on single workers.

use fastrand::Rng;
use fnlock_tests::{Proxy, Worker};

use crate::crew::{Crew, Seat, linger};
use crate::history::{FaultKind, MILLISECOND, SECOND, duration};
use crate::worker::Order;
use crate::workload::{PLAIN_KEYS, TTL};

pub const KINDS: [FaultKind; 8] = [
    FaultKind::Kill,
    FaultKind::ShortPause,
    FaultKind::LongPause,
    FaultKind::Cut,
    FaultKind::Delay,
    FaultKind::Silence,
    FaultKind::BlockedRuntime,
    FaultKind::RuntimeShutdown,
];

/// Each fault once, in a random order.
pub fn round(crew: &Crew, rng: &mut Rng) {
    let mut kinds = KINDS;
    rng.shuffle(&mut kinds);
    for kind in kinds {
        let networks = crew.claim_networks();
        let (seat, claim) = crew.aim(rng);
        if kind == FaultKind::LongPause {
            crew.holding(seat, PLAIN_KEYS[0], TTL, rng.bool(), |holder| {
                crew.inflict(kind, Some(seat), || {
                    seat.process(Worker::pause);
                    crew.await_rival(holder);
                    seat.process(Worker::resume);
                });
            });
        } else {
            crew.inflict(kind, Some(seat), || disturb(crew, seat, kind, rng));
        }
        drop((claim, networks));
        linger(rng, 100..700);
    }
}

fn disturb(crew: &Crew, seat: &Seat, kind: FaultKind, rng: &mut Rng) {
    match kind {
        FaultKind::Kill => crew.replace(seat),
        FaultKind::ShortPause => {
            seat.process(Worker::pause);
            linger(rng, 20..400);
            seat.process(Worker::resume);
        }
        FaultKind::Cut => {
            // Holding replies back first makes it likely that a request was applied but not answered.
            seat.each_proxy(|proxy| proxy.delay(duration(SECOND)));
            linger(rng, 0..150);
            seat.each_proxy(Proxy::restore);
            seat.each_proxy(Proxy::cut);
        }
        FaultKind::Delay => {
            let delay = duration(rng.u64(20..1_200) * MILLISECOND);
            seat.each_proxy(|proxy| proxy.delay(delay));
            linger(rng, 500..2_000);
        }
        // What was sent meanwhile arrives afterwards, even from a connection that was given up.
        FaultKind::Silence => {
            seat.each_proxy(Proxy::silence);
            linger(rng, 300..3_500);
        }
        FaultKind::BlockedRuntime => {
            let length = rng.u64(300..3_000) * MILLISECOND;
            seat.order(&Order::BlockRuntime(length));
            std::thread::sleep(duration(length));
        }
        FaultKind::RuntimeShutdown => {
            seat.order(&Order::StartRuntime);
            linger(rng, 300..800);
            // Too little to cost a lock, and enough to keep requests in flight.
            seat.each_proxy(|proxy| proxy.delay(duration(60 * MILLISECOND)));
            linger(rng, 100..250);
            seat.order(&Order::ShutDownRuntime);
            linger(rng, 50..100);
        }
        _ => unreachable!("{kind:?} is not a simple fault of one worker"),
    }
    seat.each_proxy(Proxy::restore);
}
