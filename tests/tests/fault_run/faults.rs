//! The faults. One stream of them falls on single workers while another falls on the servers.

use std::thread::sleep;

use fastrand::Rng;
use fnlock_tests::{Cluster, Proxy, Sentinel, Server, Worker};

use crate::crew::{Crew, Seat};
use crate::deployment::Deployment;
use crate::history::{CallId, Event, FaultKind, MILLISECOND, SECOND, Time, duration};
use crate::workload::{BUSY_KEYS, PLAIN_KEYS, TTL};

pub const WORKER_FAULTS: [FaultKind; 6] = [
    FaultKind::Kill,
    FaultKind::ShortPause,
    FaultKind::LongPause,
    FaultKind::Cut,
    FaultKind::Delay,
    FaultKind::Silence,
];

/// Outlasts any failover, so a lock with this `ttl` must survive one.
const LONG_TTL: Time = 60 * SECOND;
const HELD_KEY: &str = PLAIN_KEYS[1];

fn linger(rng: &mut Rng, milliseconds: std::ops::Range<u64>) {
    sleep(duration(rng.u64(milliseconds) * MILLISECOND));
}

/// Each worker fault once, in a random order.
pub fn worker_round(crew: &Crew, rng: &mut Rng) {
    let mut kinds = WORKER_FAULTS;
    rng.shuffle(&mut kinds);
    for kind in kinds {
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
        drop(claim);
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
            seat.network(|proxy| proxy.delay(duration(SECOND)));
            linger(rng, 0..150);
            seat.network(Proxy::restore);
            seat.network(Proxy::cut);
        }
        FaultKind::Delay => {
            let delay = duration(rng.u64(20..1_200) * MILLISECOND);
            seat.network(|proxy| proxy.delay(delay));
            linger(rng, 500..2_000);
        }
        // What was sent meanwhile arrives afterwards, even from a connection that was given up.
        FaultKind::Silence => {
            seat.network(Proxy::silence);
            linger(rng, 300..3_500);
        }
        _ => unreachable!("{kind:?} is not a simple fault of one worker"),
    }
    seat.network(Proxy::restore);
}

/// Each fault that the deployment can have, while some worker holds a long lease.
pub fn server_round(crew: &Crew, deployment: &Deployment, rng: &mut Rng) {
    use FaultKind::{CrashFailover, PlannedFailover, Reshard};
    let mut under_lease = |fault: &dyn Fn(&mut Rng, &Seat, CallId)| {
        linger(rng, 1_000..3_000);
        let (seat, _claim) = crew.aim(rng);
        crew.holding(seat, HELD_KEY, LONG_TTL, rng.bool(), |holder| {
            fault(rng, seat, holder);
        });
        note_keys_without_expiry(crew, deployment);
    };
    match deployment {
        Deployment::Single(server) => {
            under_lease(&|rng, _, holder| restart(crew, server, holder, rng));
            under_lease(&|rng, seat, holder| {
                crew.inflict(FaultKind::Silence, Some(seat), || {
                    seat.network(Proxy::silence);
                    restart(crew, server, holder, rng);
                    seat.network(Proxy::restore);
                });
                linger(rng, 0..2_000);
            });
        }
        Deployment::Sentinel(sentinel) => {
            under_lease(&|_, _, _| crew.inflict(CrashFailover, None, || crash_primary(sentinel)));
            under_lease(&|rng, _, _| {
                crew.inflict(PlannedFailover, None, || promote_replica(sentinel, rng));
            });
        }
        Deployment::Cluster(cluster) => {
            under_lease(&|_, _, _| crew.inflict(CrashFailover, None, || crash_shard(cluster)));
            under_lease(&|_, _, _| {
                crew.inflict(PlannedFailover, None, || {
                    cluster.failover(cluster.primary_of(HELD_KEY));
                    cluster.settle();
                });
            });
            under_lease(&|rng, _, _| {
                let busy = rng.choose_multiple(BUSY_KEYS, 3);
                for key in busy.into_iter().chain([HELD_KEY]) {
                    crew.inflict(Reshard, None, || reshard(cluster, key, rng));
                }
            });
        }
    }
}

pub fn note_keys_without_expiry(crew: &Crew, deployment: &Deployment) {
    for key in deployment.keys_without_expiry() {
        crew.note(&Event::KeyWithoutExpiry(key));
    }
}

/// The lease is gone with the data, so a rival gets in: the question is who knows first.
fn restart(crew: &Crew, server: &Server, holder: CallId, rng: &mut Rng) {
    crew.inflict(FaultKind::Restart, None, || {
        server.stop();
        linger(rng, 0..500);
        server.restart();
    });
    crew.await_rival(holder);
}

fn crash_primary(sentinel: &Sentinel) {
    let old = sentinel.primary();
    old.stop();
    sentinel.primary();
    old.restart();
    rejoin(sentinel, old);
}

fn promote_replica(sentinel: &Sentinel, rng: &mut Rng) {
    let old = sentinel.primary();
    sentinel.failover();
    linger(rng, 0..2_000);
    rejoin(sentinel, old);
}

/// The sentinels would do this themselves, some ten seconds later.
fn rejoin(sentinel: &Sentinel, server: &Server) {
    let primary = sentinel.primary().port().to_string();
    server.run(&["REPLICAOF", "127.0.0.1", &primary]);
    sentinel.settle();
}

fn crash_shard(cluster: &Cluster) {
    let old = cluster.primary_of(HELD_KEY);
    old.stop();
    cluster.primary_of(HELD_KEY);
    old.restart();
    cluster.settle();
}

/// Moves the key's slot, stopping before and after the key itself has gone over.
fn reshard(cluster: &Cluster, key: &str, rng: &mut Rng) {
    let from = cluster.primary_of(key).port();
    let mut others = cluster.primaries();
    others.retain(|primary| primary.port() != from);
    let migration = cluster.begin_migration(key, rng.choice(others).unwrap());
    linger(rng, 0..300);
    migration.move_key(key);
    linger(rng, 0..300);
    migration.finish();
}
