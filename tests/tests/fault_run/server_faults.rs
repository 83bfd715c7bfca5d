//! The stream of faults that falls on the servers.

use fastrand::Rng;
use fnlock_tests::{Cluster, Proxy, Sentinel, Server, eventually};

use crate::crew::{Crew, Seat, linger};
use crate::deployment::{Deployment, Servers};
use crate::history::{CallId, Event, FaultKind, SECOND, Time};
use crate::worker::Order;
use crate::workload::{BUSY_KEYS, PLAIN_KEYS};

/// Outlasts any failover, so a lock with this `ttl` must survive one.
const LONG_TTL: Time = 60 * SECOND;
const HELD_KEY: &str = PLAIN_KEYS[1];

/// Each fault that the deployment can have, while some worker holds a long lease.
pub fn round(crew: &Crew, deployment: &Deployment, rng: &mut Rng) {
    use FaultKind::{CrashFailover, FrozenReplica, Partition, PlannedFailover, Reshard};
    let mut under_lease = |fault: &dyn Fn(&mut Rng, &Seat, CallId)| {
        linger(rng, 1_000..3_000);
        let (seat, _claim) = crew.aim(rng);
        crew.holding(seat, HELD_KEY, LONG_TTL, rng.bool(), |holder| {
            fault(rng, seat, holder);
        });
        note_keys_without_expiry(crew, deployment);
    };
    let inflict = |kind, fault: &mut dyn FnMut()| {
        crew.inflict(kind, None, || {
            fault();
            deployment.await_haproxy();
        });
    };
    match &deployment.servers {
        Servers::Single(server) => {
            let kind = match deployment.haproxy {
                Some(_) => FaultKind::RestartBehindProxy,
                None => FaultKind::Restart,
            };
            // The lease is gone with the data, so a rival gets in: the question is who knows first.
            let restart = |rng: &mut Rng, holder| {
                inflict(kind, &mut || {
                    server[0].stop();
                    deployment.await_haproxy();
                    linger(rng, 0..500);
                    server[0].restart();
                });
                crew.await_rival(holder);
            };
            under_lease(&|rng, _, holder| restart(rng, holder));
            for body_ends_first in [false, true] {
                under_lease(&|rng, seat, holder| {
                    crew.inflict(FaultKind::Silence, Some(seat), || {
                        seat.each_proxy(Proxy::silence);
                        restart(rng, holder);
                        if body_ends_first {
                            seat.order(&Order::Leave);
                            linger(rng, 3_000..4_500);
                        }
                        seat.each_proxy(Proxy::restore);
                    });
                    linger(rng, 0..2_000);
                });
            }
        }
        Servers::Sentinel(sentinel) => {
            under_lease(&|rng, _, _| {
                inflict(FaultKind::CrashWithStalledReplica, &mut || {
                    crash_with_stalled_replica(sentinel, rng);
                });
            });
            under_lease(&|rng, _, _| inflict(FrozenReplica, &mut || freeze_replica(sentinel, rng)));
            under_lease(&|_, _, _| inflict(CrashFailover, &mut || crash_primary(sentinel, || ())));
            under_lease(&|rng, _, _| inflict(PlannedFailover, &mut || promote(sentinel, rng)));
            // Behind one endpoint, all workers would be on one side.
            if deployment.haproxy.is_none() {
                under_lease(&|rng, _, _| {
                    let _networks = crew.claim_networks();
                    inflict(Partition, &mut || partition(crew, sentinel, rng));
                });
            }
        }
        Servers::Cluster(cluster) => {
            under_lease(&|_, _, _| inflict(CrashFailover, &mut || crash_shard(cluster)));
            under_lease(&|_, _, _| {
                inflict(PlannedFailover, &mut || {
                    cluster.failover(cluster.primary_of(HELD_KEY));
                    cluster.settle();
                });
            });
            under_lease(&|rng, _, _| {
                let busy = rng.choose_multiple(BUSY_KEYS, 3);
                for key in busy.into_iter().chain([HELD_KEY]) {
                    inflict(Reshard, &mut || reshard(cluster, key, rng));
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

fn crash_primary(sentinel: &Sentinel, once_dead: impl FnOnce()) {
    let old = sentinel.primary();
    old.stop();
    once_dead();
    let new = sentinel.primary();
    old.restart();
    rejoin(sentinel, new, [old]);
}

/// The replica with the best priority, if they differ, misses the primary's last writes.
fn crash_with_stalled_replica(sentinel: &Sentinel, rng: &mut Rng) {
    let mut replicas = sentinel.replicas();
    replicas.sort_by_key(|replica| replica.count("slave_priority"));
    sentinel.primary().stall(replicas[0]);
    linger(rng, 500..2_000);
    crash_primary(sentinel, || replicas[0].resume());
}

fn freeze_replica(sentinel: &Sentinel, rng: &mut Rng) {
    let replica = rng.choice(sentinel.replicas()).unwrap();
    replica.pause();
    linger(rng, 500..3_000);
    replica.resume();
    sentinel.settle();
}

fn promote(sentinel: &Sentinel, rng: &mut Rng) {
    let old = sentinel.primary();
    let new = sentinel.failover();
    linger(rng, 0..2_000);
    rejoin(sentinel, new, [old]);
}

/// Half of the workers are left with the primary, a replica that goes on confirming, and a sentinel.
fn partition(crew: &Crew, sentinel: &Sentinel, rng: &mut Rng) {
    let (old, mut replicas) = (sentinel.primary(), sentinel.replicas());
    rng.shuffle(&mut replicas);
    let (near, far) = (replicas[0], replicas[1]);
    let minority = [old, near, &sentinel.sentinels()[2]];
    let is_minority = |port| minority.iter().any(|node| node.port() == port);
    for (number, seat) in crew.seats.iter().enumerate() {
        let is_inside = number % 2 == 0;
        seat.network.silence(|port| is_minority(port) != is_inside);
    }
    sentinel.partition(&minority);
    eventually("the majority promotes its replica", || far.is_primary());
    // Longer than the grace, so that the majority's workers get their turn.
    linger(rng, 4_000..6_000);
    sentinel.heal();
    for seat in &crew.seats {
        seat.each_proxy(Proxy::restore);
    }
    rejoin(sentinel, far, [old, near]);
}

/// The sentinels would do this themselves, some ten seconds later.
fn rejoin<const N: usize>(sentinel: &Sentinel, primary: &Server, strays: [&Server; N]) {
    for stray in strays {
        stray.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    }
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
