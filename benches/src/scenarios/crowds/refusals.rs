//! What it costs Redis to refuse a caller, behind few holders and behind many.

use anyhow::{Result, bail};
use fnlock::{ErrorKind, LockRequest, Locks};

use crate::load::Call;
use crate::ours::{FNLOCK, Ours};
use crate::race::Bench;
use crate::report::{Report, number, times};
use crate::rig::Rig;

const FEW: usize = 20;
const MANY: usize = 20_000;
/// Long enough that no renewal is counted.
const TTL: std::time::Duration = std::time::Duration::from_secs(600);

/// Adds a kind of access to a request, given the number of holders.
type Access = fn(LockRequest, u32) -> LockRequest;

pub fn run(bench: &Bench) -> Result<Report> {
    let many = bench.options.keys(MANY);
    let method = format!(
        "One task asks again and again for a key that has {FEW} or {many} holders, and does not wait."
    );
    let mut report = Report::new("Refusals", &method);
    let mut rig = Rig::start()?;
    let cases: [(&str, Access, Access); 2] = [
        (
            "a full semaphore",
            LockRequest::permits,
            LockRequest::permits,
        ),
        (
            "a writer behind readers",
            |lock, _| lock.shared(),
            |lock, _| lock,
        ),
    ];
    for (work, holder, latecomer) in cases {
        if !bench.options.wants_work(work) {
            continue;
        }
        let mut redis_micros = |holders: usize| -> Result<f64> {
            let (key, holders) = (format!("{work}:{holders}"), holders as u32);
            let take = |_| holder(rig.ours.locks.lock(&key).ttl(TTL), holders).blocking();
            let guards = (0..holders).map(take).collect::<Result<Vec<_>, _>>()?;
            let caller = Latecomer {
                locks: Ours::connect(&rig.url)?.locks,
                key,
                holders,
                access: latecomer,
            };
            let mut load = bench.tasks(FNLOCK, 1, &caller, Latecomer::be_refused);
            load.run_round(bench.options.round / 4);
            let (tally, spent) = rig
                .meter
                .during(|| load.run_round(bench.options.round * 3))?;
            report.errors(work, &tally.failures);
            // Releases in the background would count towards the next figure.
            guards
                .into_iter()
                .try_for_each(|guard| guard.release_blocking())?;
            Ok(spent.cpu_seconds * 1e6 / tally.calls as f64)
        };
        let (behind_few, behind_many) = (redis_micros(FEW)?, redis_micros(many)?);
        report.row([
            ("Work", work.to_owned()),
            ("Redis CPU behind few, µs", number(behind_few)),
            ("Behind many, µs", number(behind_many)),
            ("Cost ratio", times(behind_many / behind_few)),
        ]);
    }
    Ok(report)
}

#[derive(Clone)]
struct Latecomer {
    locks: Locks,
    key: String,
    holders: u32,
    access: Access,
}

impl Latecomer {
    async fn be_refused(&mut self, _: Call) -> Result<()> {
        match (self.access)(self.locks.lock(&self.key), self.holders).await {
            Ok(_) => bail!("the key was granted"),
            Err(error) if error.kind() == ErrorKind::Busy => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
