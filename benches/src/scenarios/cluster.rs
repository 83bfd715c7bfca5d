//! Distinct keys on a Redis Cluster.

use anyhow::Result;
use fnlock_tests::{Cluster, Server};

use crate::meter::Meter;
use crate::ours::{FNLOCK, Ours};
use crate::peers::rslock::{RSLOCK, Rslock};
use crate::race::Bench;
use crate::report::{RATE, Report, counted};

pub fn run(bench: &Bench) -> Result<Report> {
    let mut report = Report::new(
        "Cluster",
        "Distinct keys on three primaries, beside rslock's cluster mode. Where each has a replica, \
         fnlock waits for it to confirm a lock, and rslock does not.",
    );
    let cluster = Cluster::steady();
    let primaries = cluster.primaries();
    let urls: Vec<String> = primaries.iter().map(|node| node.bare_url()).collect();
    let mut meter = Meter::new(&urls)?;
    let mut race = |replicas: &str, task_counts: &[usize]| -> Result<()> {
        let ours = Ours::connect(&urls[0])?;
        let rslock = Rslock::cluster(&urls)?;
        for &tasks in task_counts {
            let field = vec![
                bench.tasks(FNLOCK, tasks, &ours, Ours::cycle),
                bench.tasks(RSLOCK, tasks, &rslock, Rslock::cycle),
            ];
            let work = format!("{}, {replicas}", counted(tasks, "task"));
            let race = bench.race(&work, &mut meter, field)?;
            report.compare(&race, &RATE, &[RSLOCK]);
            if tasks > 1 {
                report.headline(&race, &RATE, &[RSLOCK]);
            }
        }
        Ok(())
    };
    race("with replicas", &[256])?;
    remove_replicas(&cluster, &primaries);
    race("no replicas", &[1, 256])?;
    Ok(report)
}

fn remove_replicas(cluster: &Cluster, primaries: &[&Server]) {
    let replicas: Vec<_> = primaries
        .iter()
        .map(|node| cluster.partner_of(node))
        .collect();
    for replica in replicas {
        let id: String = replica.query(&["CLUSTER", "MYID"]);
        replica.stop();
        for primary in primaries {
            primary.run(&["CLUSTER", "FORGET", &id]);
        }
    }
}
