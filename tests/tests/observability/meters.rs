//! Metrics, through a recorder of the test's own thread.

use std::collections::BTreeMap;
use std::time::Duration;

use fnlock::Locks;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::{charge, ship};

/// Each series since the last reading, as "name label,label".
fn read(recorder: &DebuggingRecorder) -> BTreeMap<String, DebugValue> {
    let series = recorder.snapshotter().snapshot().into_vec().into_iter();
    series
        .map(|(key, _, _, value)| {
            let labels: Vec<_> = key.key().labels().map(metrics::Label::value).collect();
            (format!("{} {}", key.key().name(), labels.join(",")), value)
        })
        .collect()
}

#[test]
fn outcomes_are_counted_by_template_and_never_by_key() {
    let (locks, recorder) = (Locks::memory(), DebuggingRecorder::new());
    metrics::with_local_recorder(&recorder, || {
        ship(&locks, "secret-1", || ()).unwrap();
        ship(&locks, "secret-2", || ()).unwrap();
        ship(&locks, "secret-3", || {
            assert!(locks.force_release_blocking("order:secret-3").unwrap())
        })
        .unwrap_err();
        let _guard = locks
            .lock("order:secret-4")
            .label("rival")
            .blocking()
            .unwrap();
        ship(&locks, "secret-4", || ()).unwrap_err();
        charge(&locks, "secret").unwrap();
        charge(&locks, "secret").unwrap();
    });
    let series = read(&recorder);
    for (labels, count) in [
        ("order:<id>,released", 2),
        ("order:<id>,lost", 1),
        ("order:<id>,busy", 1),
        ("rival,dropped", 1),
        ("charge:<id>,released", 1),
        ("charge:<id>,replayed", 1),
    ] {
        assert_eq!(
            series[&format!("fnlock_calls_total {labels}")],
            DebugValue::Counter(count),
            "{labels}"
        );
    }
    assert_eq!(
        series["fnlock_held order:<id>"],
        DebugValue::Gauge(0.0.into())
    );
    assert!(series.keys().all(|name| !name.contains("secret")));
}

#[test]
fn a_held_lock_shows_in_the_gauge_and_waits_and_holds_are_timed() {
    const SPELL: Duration = Duration::from_millis(50);
    let (locks, recorder) = (Locks::memory(), DebuggingRecorder::new());
    metrics::with_local_recorder(&recorder, || {
        let guard = locks.lock("key").label("holder").blocking().unwrap();
        assert_eq!(
            read(&recorder)["fnlock_held holder"],
            DebugValue::Gauge(1.0.into())
        );
        locks
            .lock("key")
            .label("waiter")
            .wait(SPELL)
            .blocking()
            .unwrap_err();
        guard.release_blocking().unwrap();
    });
    let series = read(&recorder);
    for name in ["fnlock_wait_seconds waiter", "fnlock_hold_seconds holder"] {
        let DebugValue::Histogram(samples) = &series[name] else {
            panic!("{name} is no histogram")
        };
        assert!(
            samples.len() == 1 && samples[0].0 >= SPELL.as_secs_f64(),
            "{name}: {samples:?}"
        );
    }
}
