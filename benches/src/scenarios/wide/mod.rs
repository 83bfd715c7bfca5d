//! Each feature through each interface, at a size and at ten times that size.

mod caller;

use std::sync::Arc;

use anyhow::Result;
use fnlock::Locks;

use crate::load::Contender;
use crate::race::{Bench, Race};
use crate::report::{RATE, Report, number, times};
use crate::rig::Rig;
use caller::{Caller, Operation};

const SCALES: [(&str, usize); 2] = [("1x", 1), ("10x", 10)];
/// How many call at once where something else is scaled.
const FEW_CALLERS: usize = 4;

/// A feature under a load of some size.
struct Feature {
    name: &'static str,
    size: usize,
    unit: &'static str,
    /// The operation and the number of callers, for a size.
    load: fn(usize) -> (Operation, usize),
    setting: Setting,
}

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Usual,
    MemoryStore,
    CurrentThread,
}

fn features() -> [Feature; 7] {
    use Operation::{Fence, Lock, LockAll, Record, Wait};
    use Setting::{CurrentThread, MemoryStore, Usual};
    let feature = |name, size, unit, setting, load| Feature {
        name,
        size,
        unit,
        load,
        setting,
    };
    let short_keys: fn(usize) -> _ = |callers| (Lock { key_bytes: 24 }, callers);
    [
        feature("long keys", 400, "bytes", Usual, |key_bytes| {
            (Lock { key_bytes }, FEW_CALLERS)
        }),
        feature("large results", 100_000, "bytes", Usual, |bytes| {
            (Record { bytes }, FEW_CALLERS)
        }),
        feature("many waiters", 50, "callers", Usual, |callers| {
            (Wait, callers)
        }),
        feature("many keys", 100, "keys a call", Usual, |keys| {
            (LockAll { keys }, FEW_CALLERS)
        }),
        feature("fence", 25, "callers", Usual, |callers| (Fence, callers)),
        feature("memory store", 25, "callers", MemoryStore, short_keys),
        feature(
            "current-thread runtime",
            25,
            "callers",
            CurrentThread,
            short_keys,
        ),
    ]
}

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Ten times the load",
        "No peers. The cost is the time in which every caller makes one call. Callers that already kept \
         the machine busy come out near ten times. \"API\" is a guard, or `Locks::idempotent` for \
         results. Rounds are a third of the usual length.",
    );
    let mut rig = Rig::start()?;
    let memory = Locks::memory();
    let current_thread = Arc::new(
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?,
    );
    for feature in features() {
        let (locks, runtime) = match feature.setting {
            Setting::Usual => (&rig.ours.locks, &bench.runtime),
            Setting::MemoryStore => (&memory, &bench.runtime),
            Setting::CurrentThread => (&rig.ours.locks, &current_thread),
        };
        let mut time =
            |interface: &str, contender: &dyn Fn(&'static str, Vec<Caller>) -> Contender| {
                let field = SCALES.map(|(name, scale)| {
                    let (operation, callers) = (feature.load)(feature.size * scale);
                    contender(
                        name,
                        vec![
                            Caller {
                                locks: locks.clone(),
                                operation
                            };
                            callers
                        ],
                    )
                });
                let work = format!("{}, {interface}", feature.name);
                let race =
                    bench.race_for(bench.options.round / 3, &work, &mut rig.meter, field.into());
                race.map(|race| list_costs(&mut report, &feature, &race))
            };
        time("async attribute", &|name, callers| {
            Contender::tasks(name, runtime, callers, Caller::attribute)
        })?;
        time("async API", &|name, callers| {
            Contender::tasks(name, runtime, callers, Caller::api)
        })?;
        // Plain functions use no runtime.
        if feature.setting != Setting::CurrentThread {
            time("plain attribute", &|name, callers| {
                Contender::threads(name, callers, Caller::attribute_blocking)
            })?;
            time("plain API", &|name, callers| {
                Contender::threads(name, callers, Caller::api_blocking)
            })?;
        }
    }
    Ok(report)
}

fn list_costs(report: &mut Report, feature: &Feature, race: &Race) {
    if race.entries.is_empty() {
        return;
    }
    let [small, large] = SCALES.map(|(name, scale)| {
        let (_, callers) = (feature.load)(feature.size * scale);
        (race.entry(name)).map_or(f64::NAN, |entry| {
            callers as f64 * 1e6 / entry.median(RATE.of)
        })
    });
    let ratio = if small.is_finite() {
        large / small
    } else {
        f64::NAN
    };
    report.race_errors(race);
    report.row([
        ("Work", race.work.clone()),
        (
            "Size",
            format!("{} {}", number(feature.size as f64), feature.unit),
        ),
        ("Cost, µs", number(small)),
        ("At ten times, µs", number(large)),
        ("Cost ratio", times(ratio)),
    ]);
}
