//! The fault run: worker processes lock, wait, fence and record while faults fall on them and on
//! Redis, and a checker then reads the history. `scripts/fault-run` makes it long.
//!
//! The seed fixes the order and length of the faults and each caller's calls. Timing is the
//! machine's, so the history and the servers' logs are kept in the target folder.

mod body;
mod check;
mod crew;
mod deployment;
mod history;
mod recipe;
mod server_faults;
mod table;
mod worker;
mod worker_faults;
mod workload;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread;

use fastrand::Rng;
use fnlock_tests::Role;

use check::{Broken, Verdict};
use crew::Crew;
use deployment::{Deployment, Topology};
use history::{FaultKind, History, Outcome};
use worker::Client;

const TOPOLOGIES: [Topology; 5] = [
    Topology::Single,
    Topology::Sentinel,
    Topology::Cluster,
    Topology::SingleBehindProxy,
    Topology::SentinelBehindProxy,
];

struct Run {
    topology: Topology,
    file: PathBuf,
    history: History,
    verdict: Verdict,
}

fn setting(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else {
        return default;
    };
    let number = text.trim().replace([',', '_'], "").parse();
    number.unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}"))
}

/// Runs `rounds` of the worker faults, and the server faults for at least as long.
fn run(role: &Role, client: Client, topology: Topology, rounds: u64) -> Run {
    let mut rng = Rng::with_seed(setting("FNLOCK_FAULT_SEED", 1) ^ ((topology as u64) << 32));
    let name = format!("history-{client:?}-{topology:?}.jsonl").to_lowercase();
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let deployment = Deployment::start(topology);
    let journal = File::create(&file).unwrap();
    let crew = Crew::start(role, client, rng.u64(..), &deployment, journal);

    let mut worker_rng = rng.fork();
    thread::scope(|scope| {
        let on_workers =
            scope.spawn(|| (0..rounds).for_each(|_| worker_faults::round(&crew, &mut worker_rng)));
        server_faults::round(&crew, &deployment, &mut rng);
        while rounds > 2 && !on_workers.is_finished() {
            server_faults::round(&crew, &deployment, &mut rng);
        }
    });
    crew.await_progress();
    crew.finish();
    server_faults::note_keys_without_expiry(&crew, &deployment);
    std::fs::write(file.with_extension("log"), deployment.logs()).unwrap();

    let history = crew.into_history();
    let verdict = check::check(&history);
    Run {
        topology,
        file,
        history,
        verdict,
    }
}

#[test]
fn every_promise_holds_under_faults() {
    let role = &Role::new("worker", worker::work);
    let per_round = (TOPOLOGIES.len() * worker_faults::KINDS.len()) as u64;
    let rounds = setting("FNLOCK_FAULTS", 2 * per_round).div_ceil(per_round);
    let runs = thread::scope(|scope| {
        let start = |topology| scope.spawn(move || run(role, Client::Fnlock, topology, rounds));
        TOPOLOGIES.map(start).map(|run| run.join().unwrap())
    });
    table::print(&runs);

    for run in &runs {
        for violation in run.verdict.violations.iter().take(20) {
            let check::Violation { broken, key, calls } = violation;
            println!(
                "{broken:?} on {key}: see calls {calls:?} in {}",
                run.file.display()
            );
        }
    }
    for run in &runs {
        assert_eq!(run.verdict.broken(), [], "on {:?}", run.topology);
        // A run in which nothing got through would break no promise either.
        let calls = run.history.calls.values();
        let succeeded = calls.filter(|call| call.outcome() == Some(&Outcome::Ran));
        let kinds: BTreeSet<_> = succeeded.map(|call| call.request.kind).collect();
        assert_eq!(kinds.len(), 6, "only {kinds:?} ran on {:?}", run.topology);
        let mut calls = run.history.calls.values();
        assert!(calls.any(|call| call.outcome() == Some(&Outcome::Dropped)));
        assert!(!run.history.handed_over.is_empty());
    }
}

/// Both faults last until a rival is inside, so neither finding is left to chance.
#[test]
fn the_checker_catches_the_plain_recipe_under_the_same_faults() {
    let role = Role::new("worker", worker::work);
    let Run {
        history, verdict, ..
    } = run(&role, Client::Recipe, Topology::Single, 1);

    for kind in [FaultKind::LongPause, FaultKind::Restart] {
        let doubled = verdict
            .violations
            .iter()
            .filter(|it| it.broken == Broken::TwoHolders);
        let mut holders = doubled.map(|violation| &history.calls[&violation.calls[0]]);
        let caught = holders.any(|holder| {
            let mut faults = history.faults_on(holder, holder.body().unwrap());
            faults.any(|fault| fault.kind == kind)
        });
        assert!(caught, "{kind:?} should give two holders: {verdict:?}");
    }
}
