//! Arguments move into the body, and drop as they would without the attribute, before the release.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use fnlock::{Error, Locks, distributed_lock, idempotent};

use crate::{held, isolated};

/// The name of each dropped [`Probe`], and whether a key was held then.
#[derive(Clone, Default)]
struct Drops(Arc<Mutex<Vec<(&'static str, bool)>>>);

struct Probe(&'static str, Drops);

impl Drops {
    fn probe(&self, name: &'static str) -> Probe {
        Probe(name, self.clone())
    }

    #[track_caller]
    fn assert_under_the_lock(&self, names: &[&str]) {
        let expected: Vec<_> = names.iter().map(|&name| (name, true)).collect();
        assert_eq!(std::mem::take(&mut *self.0.lock().unwrap()), expected);
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let locked = !held().unwrap().is_empty();
        (self.1).0.lock().unwrap().push((self.0, locked));
    }
}

struct Pair {
    used: u8,
    _unused: Probe,
}

impl Probe {
    #[distributed_lock(key = "k")]
    async fn run(
        self,
        _a: Probe,
        _: Probe,
        (_c, _): (Probe, Probe),
        pair: Pair,
    ) -> Result<u8, Error> {
        let _local = self.1.probe("local");
        Ok(pair.used)
    }

    #[distributed_lock(key = "k")]
    fn run_plain(
        self,
        _a: Probe,
        _: Probe,
        (_c, _): (Probe, Probe),
        pair: Pair,
    ) -> Result<u8, Error> {
        let _local = self.1.probe("local");
        Ok(pair.used)
    }
}

#[tokio::test]
async fn every_argument_drops_in_reverse_order_before_the_release() -> Result<(), Error> {
    let drops = Drops::default();
    let p = |name| drops.probe(name);
    let pair = || Pair {
        used: 1,
        _unused: p("pair"),
    };
    let order = ["local", "pair", "d", "c", "b", "a", "self"];
    isolated(async {
        p("self")
            .run(p("a"), p("b"), (p("c"), p("d")), pair())
            .await?;
        drops.assert_under_the_lock(&order);
        p("self").run_plain(p("a"), p("b"), (p("c"), p("d")), pair())?;
        drops.assert_under_the_lock(&order);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_async_trait_methods_arguments_drop_before_the_release() -> Result<(), Error> {
    #[async_trait]
    trait Job {
        async fn work(&self, a: Probe, b: Probe, c: (Probe,)) -> Result<(), Error>;
    }

    #[async_trait]
    impl Job for () {
        #[distributed_lock(key = "k")]
        async fn work(&self, _a: Probe, _: Probe, (_c,): (Probe,)) -> Result<(), Error> {
            Ok(())
        }
    }

    let drops = Drops::default();
    let p = |name| drops.probe(name);
    isolated(().work(p("a"), p("a"), (p("a"),))).await?;
    drops.assert_under_the_lock(&["a"; 3]);
    Ok(())
}

#[tokio::test]
async fn the_body_may_move_what_the_key_and_options_borrow() -> Result<(), Error> {
    #[idempotent(key = "<id>", fingerprint = (items, note))]
    async fn consume(
        id: String,
        items: Vec<u8>,
        note: String,
    ) -> Result<(String, Vec<u8>, String), Error> {
        Ok((id, items, note))
    }

    let value = isolated(consume("a".into(), vec![1], "b".into())).await?;
    assert_eq!(value, ("a".into(), vec![1], "b".into()));
    Ok(())
}

#[test]
fn parameters_keep_their_patterns_and_conditions() -> Result<(), Error> {
    struct Unit;
    struct Short {
        _field: u8,
    }

    #[distributed_lock(key = "<used>:<first>:<copied>")]
    fn sum(
        &Pair { used, .. }: &Pair,
        [first, _]: [u8; 2],
        &(copied, _): &(u8, String),
        Unit: Unit,
        Short { _field }: Short,
        counter: Mutex<u8>,
        #[cfg(false)] absent: String,
    ) -> Result<u8, Error> {
        // The guard is a temporary that borrows an argument until the body ends.
        Ok(used + first + copied + *counter.lock().unwrap())
    }

    Locks::memory().scope_blocking(|| {
        let pair = Pair {
            used: 1,
            _unused: Drops::default().probe("pair"),
        };
        assert_eq!(
            sum(
                &pair,
                [2, 0],
                &(4, String::new()),
                Unit,
                Short { _field: 0 },
                Mutex::new(8)
            )?,
            15
        );
        Ok(())
    })
}
