//! What a client of the `IdempotencyLayer` sees, on both frameworks.

use std::time::Duration;

use fnlock::Locks;
use fnlock_tests::{Server, wait_for};

use crate::client::{Request, Response};
use crate::site::{Framework, Setting, Site, on_both_frameworks};

on_both_frameworks! {
    a_retry_gets_the_first_response_without_cookies_or_hop_by_hop_headers,
    only_a_post_or_patch_with_a_key_is_run_once,
    a_required_key_is_asked_for,
    a_quoted_key_is_the_bare_one,
    a_bad_key_gets_400,
    accounts_never_share_a_response,
    a_retry_during_the_run_gets_409_and_another_request_422_from_any_server,
    retries_at_the_same_time_are_all_replayed,
    final_answers_are_kept_and_the_others_are_not,
    the_user_chooses_what_is_kept,
    a_panic_is_kept_as_a_500,
    a_request_body_past_the_limit_gets_413_before_it_has_all_arrived,
    a_body_takes_its_own_size_in_redis,
    a_response_too_large_to_keep_reaches_the_first_client_and_never_runs_twice,
    a_response_that_breaks_off_never_runs_twice,
    events_reach_the_client_as_they_happen,
    an_outage_gets_503_and_runs_nothing,
    a_run_that_loses_its_claim_still_answers_and_is_kept,
    a_hung_handler_is_cancelled_at_max_hold,
    a_response_is_forgotten_after_its_window,
    the_claim_lives_for_ttl,
}

fn pay(site: &Site) -> Request {
    site.request("POST /a/pay?now").key("k").body("500")
}

fn on_redis(framework: Framework, redis: &Server, setting: Setting) -> Site {
    let locks = Locks::builder(redis.url()).connect_blocking().unwrap();
    Site::with(framework, locks, setting)
}

#[track_caller]
fn expect_problem(request: &Request, status: u16) -> Response {
    let response = request.expect(status);
    assert_eq!(
        response.header("content-type"),
        ["application/problem+json"]
    );
    let problem: serde_json::Value = serde_json::from_slice(&response.body).unwrap();
    assert_eq!(problem["status"], status);
    assert!(problem["title"].is_string() && problem["detail"].is_string());
    response
}

#[track_caller]
fn expect_done_but_not_kept(request: &Request) {
    let retry = expect_problem(request, 409);
    assert!(retry.header("retry-after").is_empty());
    assert!(retry.text().contains("has been processed"), "{retry:?}");
}

fn a_retry_gets_the_first_response_without_cookies_or_hop_by_hop_headers(framework: Framework) {
    let site = Site::start(framework);
    let bytes: Vec<u8> = (0..=255).collect();
    for plan in ["whole", "stream"] {
        let request = site.request("POST /a/pay").key(plan).header("Plan", plan);
        let request = request.body(&bytes);
        let (first, retry) = (request.expect(201), request.expect(201));
        assert!(first.body.ends_with(&bytes));
        assert_eq!(retry.body, first.body);
        assert!(retry.is_replay() && first.header("idempotent-replayed").is_empty());
        assert_eq!(retry.header("link"), ["</receipt>", "</refund>"]);
        for name in ["set-cookie", "keep-alive", "x-hop"] {
            assert_eq!((first.header(name).len(), retry.header(name).len()), (1, 0));
        }
    }
    assert_eq!(site.runs(), 2);
}

fn only_a_post_or_patch_with_a_key_is_run_once(framework: Framework) {
    let site = Site::start(framework);
    let is_replayed = |request: Request| request.expect(201).body == request.expect(201).body;
    for method in ["POST", "PATCH", "GET", "PUT", "DELETE"] {
        let request = site.request(&format!("{method} /a/pay")).body("");
        assert!(!is_replayed(request.clone()));
        let is_covered = matches!(method, "POST" | "PATCH");
        assert_eq!(is_replayed(request.key(method)), is_covered, "{method}");
    }
}

fn a_required_key_is_asked_for(framework: Framework) {
    let site = Site::with(framework, Locks::memory(), Setting::RequireKey);
    expect_problem(&site.request("POST /a/pay").body(""), 400);
    assert_eq!(site.runs(), 0);
    site.request("GET /a/pay").expect(201);
    pay(&site).expect(201);
}

fn a_quoted_key_is_the_bare_one(framework: Framework) {
    let site = Site::start(framework);
    let request = || site.request("POST /a/pay").body("");
    let longest = "k".repeat(255);
    for (bare, quoted) in [
        ("8e03978e-40d5", r#""8e03978e-40d5""#),
        (r#"a "b" \c"#, r#""a \"b\" \\c""#),
        ("with-parameter", r#""with-parameter";v=1"#),
        ("{tag}~fnlock:q:aaaa", r#""{tag}~fnlock:q:aaaa""#),
        (&longest, &format!("\"{longest}\"")),
    ] {
        assert!(!request().key(bare).expect(201).is_replay());
        assert!(request().key(quoted).expect(201).is_replay());
        assert!(request().key(bare).key(quoted).expect(201).is_replay());
    }
}

fn a_bad_key_gets_400(framework: Framework) {
    let site = Site::start(framework);
    let request = || site.request("POST /a/pay").body("");
    for key in [
        "",
        "\"\"",
        "\"open",
        "\"a\"b",
        r#""\n""#,
        "a\tb",
        &"k".repeat(256),
    ] {
        expect_problem(&request().key(key), 400);
    }
    expect_problem(&request().key("one").key("two"), 400);
    assert_eq!(site.runs(), 0);
}

fn accounts_never_share_a_response(framework: Framework) {
    let site = Site::start(framework);
    let token = "secret".repeat(1000);
    let clients = [
        ("a", "k"),
        ("b", "k"),
        ("a:b", "c"),
        ("a", "b:c"),
        (&token, "k"),
    ];
    for _ in 0..2 {
        for (run, (account, key)) in (1..).zip(clients) {
            let request = site.request("POST /a/pay").header("Account", account);
            let response = request.key(key).body("").expect(201);
            assert_eq!(response.text(), format!("run {run}:"));
        }
    }
    let stored = site.locks().list_blocking("").unwrap();
    assert!(stored.iter().all(|(key, _)| !key.contains("secret")));
}

fn a_retry_during_the_run_gets_409_and_another_request_422_from_any_server(framework: Framework) {
    let redis = Server::start();
    let sites = [(); 2].map(|()| on_redis(framework, &redis, Setting::Defaults));
    let expect_mismatches = |site: &Site| {
        for (line, body) in [
            ("PATCH /a/pay?now", "500"),
            ("POST /a/refund?now", "500"),
            ("POST /b/pay?now", "500"),
            ("POST /a/pay?later", "500"),
            ("POST /a/pay?now", "900"),
            ("POST /a/pay?now5", "00"),
        ] {
            expect_problem(&site.request(line).key("k").body(body), 422);
        }
    };

    let first = sites[0].hold(&pay(&sites[0]));
    for site in &sites {
        assert_eq!(expect_problem(&pay(site), 409).header("retry-after"), ["1"]);
        expect_mismatches(site);
    }
    sites[0].let_go();
    let first = first.expect(201);
    for site in &sites {
        expect_mismatches(site);
        assert_eq!(pay(site).expect(201).body, first.body);
    }
    assert_eq!(sites.map(|site| site.runs()), [1, 0]);
}

fn retries_at_the_same_time_are_all_replayed(framework: Framework) {
    let redis = Server::start();
    let site = on_redis(framework, &redis, Setting::Defaults);
    pay(&site).expect(201);
    let retries: Vec<_> = (0..100).map(|_| pay(&site).send()).collect();
    assert!(
        retries
            .into_iter()
            .all(|retry| retry.expect(201).is_replay())
    );
}

#[track_caller]
fn is_kept(site: &Site, status: u16) -> bool {
    let request = site.request("POST /a/pay").key(&status.to_string());
    let request = request.header("Plan", status).body("");
    let runs = site.runs();
    request.expect(status);
    let is_replay = request.expect(status).is_replay();
    assert_eq!(site.runs() - runs, if is_replay { 1 } else { 2 });
    is_replay
}

fn final_answers_are_kept_and_the_others_are_not(framework: Framework) {
    let site = Site::start(framework);
    for status in [200, 204, 303, 400, 402, 404, 422, 500, 501] {
        assert!(is_kept(&site, status), "{status}");
    }
    for status in [401, 403, 408, 409, 425, 429, 502, 503, 504] {
        assert!(!is_kept(&site, status), "{status}");
    }
}

fn the_user_chooses_what_is_kept(framework: Framework) {
    let setting = Setting::KeepIf(|status| status != 500);
    let site = Site::with(framework, Locks::memory(), setting);
    assert!(is_kept(&site, 504) && !is_kept(&site, 500));
}

fn a_panic_is_kept_as_a_500(framework: Framework) {
    let site = Site::start(framework);
    assert!(
        pay(&site)
            .header("Plan", "panic")
            .send()
            .response()
            .is_none()
    );
    assert!(expect_problem(&pay(&site), 500).is_replay());
    assert_eq!(site.runs(), 1);
}

fn a_request_body_past_the_limit_gets_413_before_it_has_all_arrived(framework: Framework) {
    let request = |site: &Site| site.request("POST /a/pay").key("k");
    let site = Site::start(framework);
    let too_long = (2 << 20) + 1;
    expect_problem(&request(&site).header("Content-Length", too_long), 413);

    let site = Site::with(framework, Locks::memory(), Setting::MaxBodySize(4));
    let chunked = request(&site).header("Transfer-Encoding", "chunked");
    expect_problem(&chunked.raw("3\r\nabc\r\n2\r\nde\r\n"), 413);
    assert_eq!(request(&site).body("abcd").expect(201).text(), "run 1:abcd");
    site.request("POST /a/pay")
        .body("no key, no limit")
        .expect(201);
}

fn a_body_takes_its_own_size_in_redis(framework: Framework) {
    let redis = Server::start();
    let site = on_redis(framework, &redis, Setting::Defaults);
    let request = site.request("POST /a/pay").key("k");
    request.body([0xff; 10_000]).expect(201);
    let size: usize = redis.query(&["STRLEN", &redis.keys()[0]]);
    assert!((10_000..10_300).contains(&size), "{size}");
}

fn a_response_too_large_to_keep_reaches_the_first_client_and_never_runs_twice(
    framework: Framework,
) {
    let locks = Locks::builder("memory://").max_result_size(1000).build();
    let site = Site::with(framework, locks.unwrap(), Setting::Defaults);
    // The smaller body fits, but not with its headers.
    for (plan, size) in [("whole", 5000), ("stream", 5000), ("whole", 990)] {
        let body: Vec<u8> = (0..=255).cycle().take(size).collect();
        let request = site.request("POST /a/pay").key(&format!("{plan}{size}"));
        let request = request.header("Plan", plan).body(&body);
        assert_eq!(request.expect(201).body["run 1:".len()..], body);
        expect_done_but_not_kept(&request);
    }
    assert_eq!(site.runs(), 3);
}

fn a_response_that_breaks_off_never_runs_twice(framework: Framework) {
    let site = Site::start(framework);
    let first = pay(&site).header("Plan", "break off").send();
    assert!(first.response().is_none());
    expect_done_but_not_kept(&pay(&site));
}

fn events_reach_the_client_as_they_happen(framework: Framework) {
    let site = Site::start(framework);
    let mut first = pay(&site).header("Plan", "events").send();
    first.wait_for("run 1:500");
    site.let_go();
    assert_eq!(first.expect(201).text(), "run 1:500end");
    expect_done_but_not_kept(&pay(&site));
}

fn an_outage_gets_503_and_runs_nothing(framework: Framework) {
    let redis = Server::start();
    let site = on_redis(framework, &redis, Setting::Defaults);
    redis.stop();
    let response = expect_problem(&pay(&site), 503);
    assert_eq!(response.header("retry-after"), ["1"]);
    assert!(!response.text().contains("127.0.0.1"));
    assert_eq!(site.runs(), 0);
}

fn a_run_that_loses_its_claim_still_answers_and_is_kept(framework: Framework) {
    let site = Site::start(framework);
    let first = site.hold(&pay(&site));
    let (key, _) = site
        .locks()
        .list_blocking("idempotency:k:")
        .unwrap()
        .remove(0);
    assert!(site.locks().force_release_blocking(key).unwrap());
    site.let_go();
    assert_eq!(first.expect(201).body, pay(&site).expect(201).body);
}

fn a_hung_handler_is_cancelled_at_max_hold(framework: Framework) {
    let setting = Setting::MaxHold(Duration::from_millis(500));
    let site = Site::with(framework, Locks::memory(), setting);
    site.hold(&pay(&site)).expect(500);
    let retry = wait_for("the claim expires", || {
        pay(&site)
            .send()
            .response()
            .filter(|retry| retry.status != 409)
    });
    assert_eq!(retry.text(), "run 2:500");
}

fn a_response_is_forgotten_after_its_window(framework: Framework) {
    let setting = Setting::Window(Duration::from_secs(600));
    let site = Site::with(framework, Locks::memory(), setting);
    let advance = |seconds| {
        site.locks()
            .simulator()
            .unwrap()
            .advance(Duration::from_secs(seconds))
    };
    pay(&site).expect(201);
    advance(500);
    assert!(pay(&site).expect(201).is_replay());
    advance(101);
    assert_eq!(pay(&site).expect(201).text(), "run 2:500");
}

fn the_claim_lives_for_ttl(framework: Framework) {
    let redis = Server::start();
    let site = on_redis(framework, &redis, Setting::Ttl(Duration::from_secs(600)));
    let first = site.hold(&pay(&site));
    let seconds: u64 = redis.query(&["TTL", &redis.keys()[0]]);
    assert!((500..=600).contains(&seconds), "{seconds}");
    site.let_go();
    first.expect(201);
}
