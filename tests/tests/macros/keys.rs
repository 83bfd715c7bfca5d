//! From templates and values to keys.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::{self, Display};

use fnlock::{Error, ErrorKind, Locks, distributed_lock, idempotent};

/// A function from its parameters to the key that it locks.
macro_rules! key {
    ($template:literal $(, $name:ident: $type:ty)*) => {{
        #[distributed_lock(key = $template, lease = lease)]
        fn key($($name: $type),*) -> Result<String, Error> {
            Ok(lease.key().to_owned())
        }
        key
    }};
}

fn in_memory<T>(test: impl FnOnce() -> T) -> T {
    Locks::memory().scope_blocking(test)
}

struct Shown<F>(F);

fn shown(show: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result) -> impl Display {
    Shown(show)
}

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> Display for Shown<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

#[test]
fn placeholders_follow_fields_indexes_and_methods() -> Result<(), Error> {
    struct Event {
        r#type: &'static str,
        pair: ((u8, u8), String),
    }
    let event = Event {
        r#type: "paid",
        pair: ((1, 2), "four".to_owned()),
    };
    let key = key!("<e.type>:<e.pair.0.1>:< e.pair.1.len() >:<r#in>", e: &Event, r#in: u8);
    assert_eq!(in_memory(|| key(&event, 5))?, "paid:2:4:5");
    Ok(())
}

#[test]
fn doubled_brackets_and_braces_are_literal() -> Result<(), Error> {
    in_memory(|| {
        assert_eq!(key!("<<<id>>> a->>b", id: u8)(1)?, "<1> a->b");
        assert_eq!(
            key!("{<id>}:{shop}:{id:all}", id: u8)(1)?,
            "{1}:{shop}:{id:all}"
        );
        assert_eq!(key!("100% «fixed»")()?, "100% «fixed»");
        Ok(())
    })
}

#[test]
fn every_value_but_the_last_is_escaped() -> Result<(), Error> {
    in_memory(|| {
        let key = key!("<a>:<b>", a: &str, b: &str);
        assert_eq!(key("x:y", "z")?, "x%3Ay:z");
        assert_eq!(key("x", "y:z")?, "x:y:z");
        assert_eq!(key("5% é/", "5%")?, "5%25 é/:5%");
        assert_eq!(
            key!("<a>→<b>", a: &str, b: &str)("→←", "→")?,
            "%E2%86%92←→→"
        );
        assert_eq!(key!("<a>:lock", a: &str)("x:%")?, "x:%:lock");
        Ok(())
    })
}

#[test]
fn different_values_give_different_keys() {
    type Key = fn(&str, &str, &str) -> Result<String, Error>;
    macro_rules! keys {
        ($($template:literal),*) => { [$(key!($template, a: &str, b: &str, c: &str) as Key),*] };
    }
    let templates = keys![
        "k<a>:<b>:<c>",
        "<a>2<b>5<c>",
        "<a>3<b>A<c>%",
        "<a>→<b>é<c>→",
        "%<a>::<b>:%3A<c>:"
    ];
    // Few pieces, each a separator or an escape of one, so that a flaw collides at once.
    const PIECES: [&str; 16] = [
        ":",
        ":",
        "%",
        "2",
        "5",
        "3",
        "A",
        "→",
        "é",
        "%25",
        "%3A",
        "%32",
        "%33",
        "%35",
        "%C3%A9",
        "%E2%86%92",
    ];
    let mut random = fastrand::Rng::with_seed(0x6b65_7973);
    let mut value = || -> String {
        let pieces = random.usize(..3);
        (0..pieces)
            .map(|_| PIECES[random.usize(..PIECES.len())])
            .collect()
    };

    in_memory(|| {
        for key in templates {
            let mut seen = HashMap::new();
            for _ in 0..2_000 {
                let values = [value(), value(), value()];
                let key = key(&values[0], &values[1], &values[2]).unwrap();
                let first = seen.entry(key.clone()).or_insert_with(|| values.clone());
                assert_eq!(*first, values, "both give {key}");
            }
        }
    });
}

#[test]
fn a_key_is_one_to_4096_bytes_after_escaping() {
    let kind = |result: Result<String, Error>| result.map(|key| key.len()).map_err(|e| e.kind());
    let (whole, pair) = (key!("<a>", a: &str), key!("<a>:<b>!", a: &str, b: &str));
    in_memory(|| {
        assert_eq!(kind(whole("")), Err(ErrorKind::InvalidKey));
        assert_eq!(kind(whole(&"x".repeat(4096))), Ok(4096));
        assert_eq!(kind(whole(&"x".repeat(4097))), Err(ErrorKind::InvalidKey));
        assert_eq!(kind(pair("", "")), Ok(2));
        assert_eq!(
            kind(pair("", &"x".repeat(4095))),
            Err(ErrorKind::InvalidKey)
        );
        assert_eq!(kind(pair(&":".repeat(1364), "xx")), Ok(4096));
        assert_eq!(
            kind(pair(&":".repeat(1365), "")),
            Err(ErrorKind::InvalidKey)
        );
    });
}

#[test]
fn a_misbehaving_display_gives_invalid_key() {
    let writes = Cell::new(0);
    let endless = shown(|f| {
        loop {
            writes.set(writes.get() + 1);
            f.write_str("x")?;
        }
    });
    let failing = shown(|f| f.write_str("x").and(Err(fmt::Error)));
    let hides_the_overflow = shown(|f| {
        let _ = f.write_str(&"x".repeat(5000));
        let _ = f.write_str("rest");
        Ok(())
    });

    let key = key!("k:<value>", value: &dyn Display);
    for value in [&endless as &dyn Display, &failing, &hides_the_overflow] {
        let error = in_memory(|| key(value)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        assert!(error.to_string().contains("k:<value>"), "{error}");
    }
    assert!(writes.get() <= 4096);
}

#[test]
fn a_display_may_call_an_annotated_function() -> Result<(), Error> {
    let inner = shown(|f| f.write_str(&key!("inner:<n>", n: u8)(1).unwrap()));
    let key = key!("outer:<value>", value: &dyn Display);
    assert_eq!(in_memory(|| key(&inner))?, "outer:inner:1");
    Ok(())
}

#[test]
fn a_record_refuses_an_empty_value_in_any_place() {
    #[idempotent(key = "event:<model>:<id>")]
    fn record(model: &str, id: &str) -> Result<(), Error> {
        panic!("ran for {model:?} and {id:?}")
    }

    for (model, id, place) in [("", "1", "placeholder 1"), ("user", "", "placeholder 2")] {
        let error = in_memory(|| record(model, id)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        assert!(error.to_string().contains(place), "{error}");
    }
}
