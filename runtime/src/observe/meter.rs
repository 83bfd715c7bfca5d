//! The metrics of one call, labelled by key template. Without the feature, a meter is empty.

use crate::{Error, ErrorKind};

/// Follows one call from its start to its outcome, which it reports when dropped.
pub(crate) struct Meter {
    #[cfg(feature = "metrics")]
    reading: reading::Reading,
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
impl Meter {
    pub(crate) fn start(template: &'static str) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            reading: reading::Reading::start(template),
        }
    }

    pub(crate) fn granted(&mut self) {
        #[cfg(feature = "metrics")]
        self.reading.granted();
    }

    pub(crate) fn outcome(&mut self, outcome: Outcome) {
        #[cfg(feature = "metrics")]
        {
            self.reading.outcome = outcome;
        }
    }

    pub(crate) fn released(&mut self) {
        self.outcome(Outcome::Released);
    }

    pub(crate) fn replayed(&mut self) {
        self.outcome(Outcome::Replayed);
    }

    pub(crate) fn failed(&mut self, error: &Error) {
        self.outcome(match error.kind() {
            ErrorKind::Busy => Outcome::Busy,
            ErrorKind::Unavailable => Outcome::Unavailable,
            ErrorKind::Lost => Outcome::Lost,
            ErrorKind::Config => Outcome::Config,
            ErrorKind::InvalidKey => Outcome::InvalidKey,
            ErrorKind::KeyInUse => Outcome::KeyInUse,
            ErrorKind::Mismatch => Outcome::Mismatch,
            ErrorKind::Duplicate => Outcome::Duplicate,
            ErrorKind::OtherHandler => Outcome::OtherHandler,
            ErrorKind::Unreadable => Outcome::Unreadable,
        });
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Released,
    Replayed,
    Busy,
    Unavailable,
    Lost,
    Config,
    InvalidKey,
    KeyInUse,
    Mismatch,
    Duplicate,
    OtherHandler,
    Unreadable,
    #[cfg(feature = "metrics")]
    Dropped,
}

#[cfg(feature = "metrics")]
mod reading {
    use std::collections::BTreeMap;
    use std::sync::{PoisonError, RwLock};

    use metrics::{Gauge, Key, Label, Level, Metadata, with_recorder};

    use super::Outcome;
    use crate::clock::Time;

    /// By `Outcome`.
    const OUTCOMES: [&str; 13] = [
        "released",
        "replayed",
        "busy",
        "unavailable",
        "lost",
        "config",
        "invalid_key",
        "key_in_use",
        "mismatch",
        "duplicate",
        "other_handler",
        "unreadable",
        "dropped",
    ];

    static METADATA: Metadata = Metadata::new("fnlock", Level::INFO, None);

    /// Made once for each template, so that a call allocates nothing.
    struct Keys {
        wait: Key,
        hold: Key,
        held: Key,
        calls: [Key; OUTCOMES.len()],
    }

    fn keys(template: &'static str) -> &'static Keys {
        static KEYS: RwLock<BTreeMap<&str, &Keys>> = RwLock::new(BTreeMap::new());
        if let Some(keys) = KEYS
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(template)
        {
            return keys;
        }
        let label = Label::new("template", template);
        let key = |name: &'static str| Key::from_parts(name, vec![label.clone()]);
        KEYS.write()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(template)
            .or_insert_with(|| {
                Box::leak(Box::new(Keys {
                    wait: key("fnlock_wait_seconds"),
                    hold: key("fnlock_hold_seconds"),
                    held: key("fnlock_held"),
                    calls: OUTCOMES.map(|outcome| {
                        key("fnlock_calls_total")
                            .with_extra_labels(vec![Label::new("outcome", outcome)])
                    }),
                }))
            })
    }

    pub(super) struct Reading {
        keys: &'static Keys,
        since: Time,
        held: Option<Gauge>,
        pub(super) outcome: Outcome,
    }

    impl Reading {
        pub(super) fn start(template: &'static str) -> Self {
            Self {
                keys: keys(template),
                since: Time::now(),
                held: None,
                outcome: Outcome::Dropped,
            }
        }

        fn lap(&mut self, key: &Key) {
            let now = Time::now();
            with_recorder(|recorder| recorder.register_histogram(key, &METADATA))
                .record(now - self.since);
            self.since = now;
        }

        pub(super) fn granted(&mut self) {
            self.lap(&self.keys.wait);
            let held =
                with_recorder(|recorder| recorder.register_gauge(&self.keys.held, &METADATA));
            self.held.insert(held).increment(1);
        }
    }

    impl Drop for Reading {
        fn drop(&mut self) {
            if let Some(held) = self.held.take() {
                held.decrement(1);
                self.lap(&self.keys.hold);
            } else {
                self.lap(&self.keys.wait);
            }
            let calls = &self.keys.calls[self.outcome as usize];
            with_recorder(|recorder| recorder.register_counter(calls, &METADATA)).increment(1);
        }
    }
}
