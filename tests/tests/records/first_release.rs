//! Records that version 0.1.0 wrote, replayed from their stored bytes. Never change a sample.
//! It was built with Rust 1.95, where `Infallible` had that name in `type_name`.
//!
//! Default names are paths, so the functions must stay in this module, under these names.

use std::collections::HashSet;
use std::convert::Infallible;
use std::marker::PhantomData;

use fnlock::{Error, ErrorKind, idempotent};
use fnlock_tests::{Server, fails_with};
use redis::Commands;
use serde::{Deserialize, Serialize};

use crate::client;

#[derive(Serialize)]
struct Order {
    cents: u64,
    coupon: Option<&'static str>,
    note: Option<Option<u8>>,
    tags: HashSet<u8>,
}

fn order(cents: u64) -> Order {
    Order {
        cents,
        coupon: None,
        note: Some(None),
        tags: HashSet::from([7]),
    }
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Awkward {
    absent: Option<Option<u8>>,
    unit: Option<Option<()>>,
    file: Vec<u8>,
}

fn awkward() -> Awkward {
    Awkward {
        absent: Some(None),
        unit: Some(Some(())),
        file: (0..40).collect(),
    }
}

#[idempotent(key = "default:<id>")]
fn default_name(id: u8, receipt: u64) -> Result<u64, Error> {
    Ok(receipt)
}

#[idempotent(key = "generic:<id>")]
fn generic<S: AsRef<str>>(id: u8, text: S) -> Result<String, Error> {
    Ok(text.as_ref().to_owned())
}

struct Till<E>(PhantomData<E>);

impl<E> Till<E> {
    #[idempotent(key = "method:<id>")]
    fn pay(id: u8, receipt: u64) -> Result<u64, Error> {
        Ok(receipt)
    }
}

#[idempotent(key = "order:<id>", fingerprint = order)]
fn place(id: u8, order: &Order, receipt: u64) -> Result<u64, Error> {
    Ok(receipt)
}

#[idempotent(key = "awkward:<id>", name = "awkward")]
fn keep(id: u8, value: Option<Awkward>) -> Result<Awkward, Error> {
    Ok(value.expect("the body does not run"))
}

#[idempotent(key = "silent:<id>", replay = false)]
fn silent(id: u8) -> Result<(), Error> {
    Ok(())
}

#[rustfmt::skip]
const SAMPLES: [(&str, &[u8]); 6] = [
    ("default:1", b"fnlock1:R:c550497ab318426eb29cfbc7f7647e59:\x00\x00\x00$records::first_release::default_name-V\x19\x03\xe9"),
    ("generic:1", b"fnlock1:R:213f5e6873714b66aba24aa23f26676e:\x00\x00\x00\x1frecords::first_release::generic-Vefirst"),
    ("method:1", b"fnlock1:R:190fe58793c24d19b380aacb0e962c57:\x00\x00\x00-records::first_release::Till<Infallible>::pay-V\x19\x03\xea"),
    ("order:1", b"fnlock1:R:5b67f5e9c77f486e978965446c1afcbc:\x00\x00\x00\x1drecords::first_release::placeF\x127\xd2\x97\x0a\x0dJ\xef1\xaf\x9c\xd0\xf4\x16\xf0$/\x8a/&\x03vo\x04\xad\x89w\x9e\xce\x87nnV\x19\x03\xeb"),
    ("awkward:1", b"fnlock1:R:c994dbd5ef764f77879a98b575e75e29:\x00\x00\x00\x07awkward-V\xbffabsent\xc6\xf6dunit\xc6\xc6\xf7dfile\x9f\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10\x11\x12\x13\x14\x15\x16\x17\x18\x18\x18\x19\x18\x1a\x18\x1b\x18\x1c\x18\x1d\x18\x1e\x18\x1f\x18 \x18!\x18\x22\x18#\x18$\x18%\x18&\x18'\xff\xff"),
    ("silent:1", b"fnlock1:R:24c844b95d344719b08564b9437cd352:\x00\x00\x00\x1erecords::first_release::silent-Xit does not keep its result for replay"),
];

/// `fnlock1:R:<token>:`
const HEAD: usize = 43;

#[test]
fn every_stored_record_is_replayed() {
    let server = Server::start();
    for (key, stored) in SAMPLES {
        let () = server.connection().set_ex(key, stored, 600).unwrap();
    }
    client(&server.url()).scope_blocking(|| {
        assert_eq!(default_name(1, 0).unwrap(), 1001);
        assert_eq!(generic(1, String::new()).unwrap(), "first");
        assert_eq!(Till::<Infallible>::pay(1, 0).unwrap(), 1002);
        assert_eq!(place(1, &order(1999), 0).unwrap(), 1003);
        fails_with(place(1, &order(5), 0), ErrorKind::Mismatch);
        assert_eq!(keep(1, None).unwrap(), awkward());
        fails_with(silent(1), ErrorKind::Duplicate);
    });
}

#[test]
fn a_new_record_is_one_that_the_first_release_replays_or_takes_for_done() {
    let server = Server::start();
    client(&server.url()).scope_blocking(|| {
        default_name(1, 1001).unwrap();
        silent(1).unwrap();
        generic(1, "first").unwrap();
        place(1, &order(1999), 1003).unwrap();
        keep(1, Some(awkward())).unwrap();
    });
    for (key, sample) in SAMPLES.into_iter().filter(|(key, _)| *key != "method:1") {
        let stored: Vec<u8> = server.query(&["GET", key]);
        assert!(stored.starts_with(b"fnlock1:R:"), "{key}");
        let (body, sample) = (&stored[HEAD..], &sample[HEAD..]);
        if matches!(key, "default:1" | "silent:1") {
            assert_eq!(body, sample, "{key}");
        } else {
            // The same name, no fingerprint to differ, and a value that cannot decode: `Duplicate`.
            let name = &sample[..4 + usize::from(sample[3])];
            assert!(body.starts_with(&[name, b"-V\xff"].concat()), "{key}");
        }
    }
}
