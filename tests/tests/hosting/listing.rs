//! What a look at a large or crowded server reads.

use std::collections::BTreeSet;

use fnlock::{Error, Status};
use fnlock_tests::{LONG, Server, begin, wait_for};

use crate::support::client;

#[test]
fn a_listing_comes_in_pages_and_reads_no_records_body() {
    let server = Server::start();
    let locks = client(server.url());
    let fill = "for i = 1, 5000 do redis.call('SET', 'event:' .. i, ARGV[1], 'EX', 600) end";
    let run = locks.idempotent("event:0");
    run.run_blocking(|_| Ok::<_, Error>("x".repeat(2000)))
        .unwrap();
    let record: Vec<u8> = server.query(&["GET", "event:0"]);
    let mut command = redis::cmd("EVAL");
    command.arg(fill).arg(0).arg(record);
    command.exec(&mut server.connection()).unwrap();
    let _guard = locks.lock("event:stuck").blocking().unwrap();

    let sent = server.count("total_net_output_bytes");
    let (mut listing, mut keys) = (locks.list("event:").only_records(), BTreeSet::new());
    while let Some(page) = listing.next_page_blocking().unwrap() {
        assert!(page.len() < 2000);
        keys.extend(page.into_iter().map(|(key, _)| key));
    }
    assert_eq!((keys.len(), listing.scanned()), (5001, 5002));
    assert!(server.count("total_net_output_bytes") - sent < 5000 * 200);

    let found = locks.list("event:").only_locks().blocking().unwrap();
    assert!(matches!(&found[..], [(key, _)] if key == "event:stuck"));
}

#[test]
fn a_hash_that_only_looks_like_ours_does_not_end_a_listing() {
    let server = Server::start();
    let locks = client(server.url());
    server.query::<i64>(&["HSET", "odd", "fnlock1", "2", "field", "99999999999999"]);
    server.query::<i64>(&["EXPIRE", "odd", "600"]);
    let _guard = locks.lock("order").blocking().unwrap();
    let found = locks.list("").blocking().unwrap();
    assert!(found.iter().any(|(key, _)| key == "order"));
}

#[test]
fn inspect_names_the_waiters_in_order_as_they_come_and_go() {
    let server = Server::start();
    let locks = client(server.url());
    let _guard = locks.lock("order").ttl(LONG).blocking().unwrap();
    let until_queue_is = |owners: &[&str]| {
        wait_for(&format!("{owners:?} wait"), || {
            let Status::Held { queue, .. } = locks.inspect_blocking("order").unwrap() else {
                panic!("not held")
            };
            assert!(queue.iter().all(|waiter| waiter.pid == std::process::id()));
            let found = queue.iter().map(|waiter| waiter.owner.as_deref().unwrap());
            found.eq(owners.iter().copied()).then_some(())
        });
    };
    let (owners, mut waiters) = (["a", "b", "c", "d"], Vec::new());
    for (index, owner) in owners.into_iter().enumerate() {
        waiters.push(begin(
            client(server.url()).lock("order").owner(owner).wait(LONG),
        ));
        until_queue_is(&owners[..=index]);
    }
    drop(waiters.remove(1));
    until_queue_is(&["a", "c", "d"]);
    drop(waiters.remove(2));
    until_queue_is(&["a", "c"]);
}
