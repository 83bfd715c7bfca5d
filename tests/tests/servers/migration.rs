//! Locks whose slot is between two nodes of a Cluster.

use std::time::Duration;

use fnlock::{ErrorKind, LockRequest};
use fnlock_tests::{Cluster, PATIENCE, SHORT, fails_with, in_time, until_waiters, wait_for};

use crate::support::{LONG, another_primary, await_renewal, client, cycle, take};

/// Redis 6.2 answers `ASK` for a lock that is still there, if its queue or counter does not exist.
#[tokio::test]
async fn a_lock_that_has_not_moved_yet_excludes_renews_fences_and_releases() {
    let cluster = Cluster::steady();
    let (holder, rival) = (client(cluster.url()), client(cluster.url()));
    for (key, kind) in [
        ("plain", (|call| call) as fn(_) -> _),
        ("reader", LockRequest::shared),
    ] {
        let call = kind(holder.lock(key)).ttl(2 * SHORT).wait(PATIENCE);
        let guard = call.await.unwrap();
        let (from, to) = (cluster.primary_of(key), another_primary(&cluster, key));
        let _half_way = cluster.begin_migration(key, to);

        for wait in [Duration::ZERO, Duration::from_millis(200)] {
            fails_with(rival.lock(key).wait(wait).await, ErrorKind::Busy);
        }
        await_renewal(from, key);
        let fence = guard.fence().await.unwrap();
        guard.release().await.unwrap();
        assert!(!from.keys().iter().any(|left| left == key));
        assert!(cycle(&rival, key).await > fence);
    }
}

/// Puts a queue back with its one place good for a second, so that a slow test cannot outlast it.
const RESTORE_PLACE: &str = "
    local time = redis.call('TIME')
    for i = 1, #ARGV, 2 do
        local value = { cmsgpack.unpack(ARGV[i + 1]) }
        if ARGV[i] ~= 'state' then value[3] = (time[1] + 1) * 1000 + math.floor(time[2] / 1000) end
        redis.call('HSET', KEYS[1], ARGV[i], cmsgpack.pack(unpack(value)))
    end
    redis.call('PEXPIRE', KEYS[1], 1000)";

#[tokio::test(flavor = "multi_thread")]
async fn a_queued_reader_granted_during_a_migration_keeps_its_full_ttl_afterwards() {
    let cluster = Cluster::steady();
    let (us, them) = (client(cluster.url()), client(cluster.url()));
    let (from, to) = (cluster.primary_of("doc"), another_primary(&cluster, "doc"));
    let writer = take(&them, "doc").await;
    let reader = us.lock("doc").shared().ttl(LONG).wait(LONG);
    let reader = tokio::spawn(reader.into_future());
    until_waiters(&them, "doc", 1).await;
    let (queue, place) = wait_for("the queue is read", || {
        let queue = from.keys().into_iter().find(|key| key.contains(":w:"))?;
        let place = from.query::<Vec<Vec<u8>>>(&["HGETALL", &queue]);
        (!place.is_empty()).then_some((queue, place))
    });

    // With the lock and its queue on different nodes, the grant cannot take the reader off the queue.
    let migration = cluster.begin_migration("doc", to);
    migration.move_key(&queue);
    writer.release().await.unwrap();
    let reader = in_time(reader).await.unwrap().unwrap();
    migration.finish();
    let mut restore = redis::cmd("EVAL");
    restore.arg(RESTORE_PLACE).arg(1).arg(queue).arg(place);
    restore.exec(&mut to.connection()).unwrap();

    // The first writer has the queue served. The second comes when the place would have lapsed.
    fails_with(them.lock("doc").wait(SHORT).await, ErrorKind::Busy);
    fails_with(them.lock("doc").await, ErrorKind::Busy);
    reader.release().await.unwrap();
}
