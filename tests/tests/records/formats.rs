//! Samples of what is stored, written out from `docs/formats.md`.
//!
//! During an upgrade, old and new versions share one Redis. Add samples here; never change one.

use std::time::{Duration, UNIX_EPOCH};

use fnlock::{Error, ErrorKind, Locks, Outcome, Status, idempotent};
use fnlock_tests::Server;
use redis::Commands;
use serde::{Deserialize, Serialize};

use crate::client;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";
/// Since 2025-01-01, process 4242, on the host `web-1`.
const HOLDER: &str = ":1735689600000:4242:web-1";

/// What follows the token in the record of `receipt()`, named `pay`, with `PAYLOAD` as fingerprint.
const RECORD: &[u8] = b":\0\0\0\x03pay\
    F\xe4\xd4\xb9\x38\xef\x2e\xb9\x27\xd0\x5d\x71\x79\x53\xe3\xc4\x12\
    \x6f\x01\x3b\x52\x25\xc8\xe0\x57\xcc\x37\x5d\x22\x8c\x39\x15\xdf\
    V\xbf\
    \x66number\x19\x03\xe9\
    \x67integer\x9f\x17\x18\x18\x20\x1a\0\x01\0\0\x3b\x7f\xff\xff\xff\xff\xff\xff\xff\xff\
    \x63big\x9f\xc2\x50\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\xc3\x50\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\xff\
    \x65float\x9f\xfa\x3f\xc0\0\0\xfb\x3f\xf8\0\0\0\0\0\0\xff\
    \x67nothing\x9f\xf7\xf6\xc6\xf6\xc6\xf7\xff\
    \x65flags\x9f\xf4\xf5\xff\
    \x65bytes\x42hi\
    \x67methods\x9f\x64Cash\xbf\x64Card\xbf\x64last\x644242\xff\xff\xff\
    \xff";
const RECORD_WITHOUT_VALUE: &[u8] = b":\0\0\0\x03pay-Xit was too large";

/// Its fields are not in the order in which they are hashed.
#[derive(Serialize)]
struct Payload {
    currency: &'static str,
    cents: u64,
}

const PAYLOAD: Payload = Payload {
    currency: "EUR",
    cents: 1999,
};

/// Has every kind of item that the encoding writes.
#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Receipt {
    number: u64,
    integer: [i64; 5],
    big: (u128, i128),
    float: (f32, f64),
    nothing: ((), Option<u8>, Option<Option<u8>>, Option<()>),
    flags: (bool, Option<bool>),
    bytes: std::ffi::CString,
    methods: Vec<Method>,
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
enum Method {
    Cash,
    Card { last: String },
}

fn receipt() -> Receipt {
    Receipt {
        number: 1001,
        integer: [23, 24, -1, 65536, i64::MIN],
        big: (1 << 64, -1 - (1 << 64)),
        float: (1.5, 1.5),
        nothing: ((), None, Some(None), Some(())),
        flags: (false, Some(true)),
        bytes: c"hi".into(),
        methods: vec![
            Method::Cash,
            Method::Card {
                last: "4242".into(),
            },
        ],
    }
}

fn pay(locks: &Locks, payload: &Payload) -> Result<Outcome<Receipt>, Error> {
    let request = locks.idempotent("key").name("pay").fingerprint(payload);
    request.run_blocking(|_| Ok(receipt()))
}

fn start() -> (Server, Locks) {
    let server = Server::start();
    let locks = client(&server.url());
    (server, locks)
}

fn store(server: &Server, kind: &str, rest: &[u8]) {
    let value = [format!("fnlock1:{kind}:{TOKEN}").as_bytes(), rest].concat();
    let () = server.connection().set_ex("key", value, 600).unwrap();
}

fn store_hash(server: &Server, permits: &str) {
    // It expires in the year 2100.
    let (field, hold) = (
        format!("fnlock1:L:{TOKEN}"),
        format!("4102444800000{HOLDER}"),
    );
    server.run(&["HSET", "key", "fnlock1", permits, &field, &hold]);
    server.run(&["EXPIRE", "key", "600"]);
}

#[track_caller]
fn assert_held_by_the_sample(locks: &Locks) {
    let Status::Held { holders, .. } = locks.inspect_blocking("key").unwrap() else {
        panic!("the key is not held");
    };
    let holders: Vec<_> = holders
        .iter()
        .map(|it| (&*it.host, it.pid, it.since))
        .collect();
    let since = UNIX_EPOCH + Duration::from_secs(1_735_689_600);
    assert_eq!(holders, [("web-1", 4242, since)]);
}

#[test]
fn a_stored_record_is_replayed() {
    let (server, locks) = start();
    store(&server, "R", RECORD);
    assert_eq!(pay(&locks, &PAYLOAD).unwrap(), Outcome::Replayed(receipt()));
    let other = pay(
        &locks,
        &Payload {
            cents: 5,
            ..PAYLOAD
        },
    );
    assert_eq!(other.unwrap_err().kind(), ErrorKind::Mismatch);

    store(&server, "R", RECORD_WITHOUT_VALUE);
    let error = pay(&locks, &PAYLOAD).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Duplicate);
    assert!(error.to_string().contains("it was too large"), "{error}");
}

/// `RECORD` in format 2, which has tag 27 in place of tag 6.
fn record_in_format_2() -> Vec<u8> {
    const SOME: &[u8] = b"\xd8\x1b\x82\x64Some";
    let (start, rest) = RECORD.split_at(8);
    let at = rest
        .windows(4)
        .position(|it| it == b"\xc6\xf6\xc6\xf7")
        .unwrap();
    let origin = b"-V\xff\0\0\0\0\0\0\0\x000";
    [
        start,
        origin,
        &rest[..at],
        SOME,
        b"\xf6",
        SOME,
        b"\xf7",
        &rest[at + 4..],
    ]
    .concat()
}

#[test]
fn a_record_is_written_as_the_sample_is() {
    let (server, locks) = start();
    pay(&locks, &PAYLOAD).unwrap();
    let stored: Vec<u8> = server.query(&["GET", "key"]);
    let (token, rest) = stored.strip_prefix(b"fnlock1:R:").unwrap().split_at(32);
    assert!(token.iter().all(u8::is_ascii_hexdigit));
    assert_eq!(
        rest.escape_ascii().to_string(),
        record_in_format_2().escape_ascii().to_string()
    );
    assert_eq!(server.keys(), ["key"]);
    assert_eq!(pay(&locks, &PAYLOAD).unwrap(), Outcome::Replayed(receipt()));
}

#[test]
fn a_final_error_is_stored_with_its_functions_template_and_types() {
    #[idempotent(key = "k<rest>", name = "pay", record_err = |_| true, or_else = |_| Ok(()))]
    fn pay<T>(rest: &str, code: u8) -> Result<(), u8> {
        Err(code)
    }
    const SAMPLE: &[u8] = b":\0\0\0\x03pay-V\xff\0\0\0\x03k<>\0\0\0\x04bool0-E\x07";

    let (server, locks) = start();
    let call = |code| locks.scope_blocking(|| pay::<bool>("ey", code));
    assert_eq!(call(7), Err(7));
    assert_eq!(&server.query::<Vec<u8>>(&["GET", "key"])[42..], SAMPLE);
    store(&server, "R", SAMPLE);
    assert_eq!(call(8), Err(7));
}

#[test]
fn bytes_take_their_own_size() {
    let (server, locks) = start();
    let file = vec![0xff_u8; 1_000_000];
    let keep = |file| {
        locks
            .idempotent("key")
            .run_blocking(|_| Ok::<Vec<u8>, Error>(file))
    };
    keep(file.clone()).unwrap();
    assert!(server.query::<usize>(&["STRLEN", "key"]) < file.len() + 100);
    assert!(keep(Vec::new()).unwrap() == Outcome::Replayed(file));
}

#[test]
fn a_record_that_is_cut_short_is_an_error_and_the_body_does_not_run() {
    let (server, locks) = start();
    let samples = [RECORD.to_vec(), record_in_format_2()];
    for cut in samples
        .iter()
        .flat_map(|it| (0..it.len()).map(|length| &it[..length]))
    {
        let length = cut.len();
        store(&server, "R", cut);
        let kind = pay(&locks, &PAYLOAD).unwrap_err().kind();
        assert!(
            matches!(kind, ErrorKind::KeyInUse | ErrorKind::Unreadable),
            "{length}: {kind:?}"
        );
    }
}

#[test]
fn a_stored_lock_names_its_holder_and_excludes_us() {
    let (server, locks) = start();
    store(&server, "L", HOLDER.as_bytes());
    assert_held_by_the_sample(&locks);
    assert_eq!(
        locks.lock("key").blocking().unwrap_err().kind(),
        ErrorKind::Busy
    );
}

#[test]
fn a_stored_permit_names_its_holder_and_counts() {
    let (server, locks) = start();
    store_hash(&server, "2");
    assert_held_by_the_sample(&locks);
    let take = |permits| {
        client(&server.url())
            .lock("key")
            .permits(permits)
            .blocking()
    };
    assert_eq!(take(3).unwrap_err().kind(), ErrorKind::Mismatch);
    let _last = take(2).unwrap();
    assert_eq!(take(2).unwrap_err().kind(), ErrorKind::Busy);
}

#[test]
fn a_stored_reader_admits_readers_and_no_writer() {
    let (server, locks) = start();
    store_hash(&server, "0");
    locks.lock("key").shared().run_blocking(|_| ()).unwrap();
    assert_held_by_the_sample(&locks);
    assert_eq!(
        locks.lock("key").blocking().unwrap_err().kind(),
        ErrorKind::Busy
    );
}
