//! Clients that hang up half-way, and servers that are then stopped, on both frameworks.

use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::{Proxy, Server, wait_for};

use crate::client::{Request, Response};
use crate::site::{Framework, Setting, Site, on_both_frameworks};

on_both_frameworks! {
    a_locked_handler_keeps_its_lock_until_its_body_ends,
    so_does_a_locked_function_under_the_detach_layer,
    a_payment_ends_and_its_retry_gets_the_response,
    a_payment_that_has_not_started_is_not_made,
    a_server_that_is_stopped_first_finishes_what_its_clients_left,
}

fn first_answer_but_409(request: &Request) -> Response {
    wait_for("the first run ends", || {
        request
            .send()
            .response()
            .filter(|retry| retry.status != 409)
    })
}

fn retry_after_a_hang_up(framework: Framework, line: &str) -> Response {
    let site = Site::start(framework);
    let request = site.request(line).key("k").body("");
    site.hang_up(site.hold(&request));
    assert_eq!(request.expect(409).header("retry-after"), ["1"]);
    site.let_go();
    first_answer_but_409(&request)
}

fn a_locked_handler_keeps_its_lock_until_its_body_ends(framework: Framework) {
    assert_eq!(
        retry_after_a_hang_up(framework, "POST /locked").text(),
        "run 2:"
    );
}

fn so_does_a_locked_function_under_the_detach_layer(framework: Framework) {
    assert_eq!(
        retry_after_a_hang_up(framework, "POST /deep").text(),
        "run 2:"
    );
}

fn a_payment_ends_and_its_retry_gets_the_response(framework: Framework) {
    assert_eq!(
        retry_after_a_hang_up(framework, "POST /a/pay").text(),
        "run 1:"
    );
}

fn a_payment_that_has_not_started_is_not_made(framework: Framework) {
    let redis = Server::start();
    let proxy = Proxy::start(&redis);
    let locks = Locks::builder(proxy.url()).timeout(fnlock_tests::PATIENCE);
    let site = Site::with(
        framework,
        locks.connect_blocking().unwrap(),
        Setting::Defaults,
    );
    let trap = proxy.trap("idempotency:k:", fnlock_tests::Fault::HoldReply);
    let request = site.request("POST /a/pay").key("k").body("");
    let call = request.send();
    trap.wait();
    site.hang_up(call);
    proxy.restore();
    let retry = first_answer_but_409(&request);
    assert_eq!(
        (retry.text().as_str(), retry.is_replay()),
        ("run 1:", false)
    );
}

fn a_server_that_is_stopped_first_finishes_what_its_clients_left(framework: Framework) {
    let redis = Server::start();
    let start = || {
        let locks = Locks::builder(redis.url()).connect_blocking().unwrap();
        Site::with(framework, locks, Setting::Defaults)
    };
    for line in [
        "POST /locked",
        "POST /deep",
        "POST /unlocked",
        "POST /a/pay",
    ] {
        let mut site = start();
        site.hang_up(site.hold(&site.request(line).key("k").body("")));
        site.stop();
        // No event says that a server goes on waiting.
        std::thread::sleep(Duration::from_millis(200));
        assert!(!site.has_stopped(), "{line}");
        site.let_go();
        assert_eq!(site.join(), 1, "{line}");
        assert_eq!(redis.get("refund"), None);
    }
    let next = start();
    let retry = next.request("POST /a/pay").key("k").body("");
    assert!(retry.expect(201).is_replay());
}
