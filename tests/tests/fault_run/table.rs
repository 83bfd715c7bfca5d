//! The faults of some runs and what came of them, as a Markdown table.

use std::collections::BTreeMap;

use crate::Run;
use crate::history::{Call, Fault, FaultKind, History, Outcome, Span, Time};

#[derive(Default)]
struct Row {
    times: usize,
    calls: usize,
    unavailable: usize,
    lost: usize,
    overlaps: usize,
    refused_writes: usize,
}

fn name(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Kill => "worker killed",
        FaultKind::ShortPause => "worker paused briefly",
        FaultKind::LongPause => "holder paused past its `ttl`",
        FaultKind::Cut => "connections cut",
        FaultKind::Delay => "replies delayed",
        FaultKind::Silence => "network silent",
        FaultKind::BlockedRuntime => "callers' runtime blocked",
        FaultKind::RuntimeShutdown => "callers' runtime shut down with requests in flight",
        FaultKind::RestartBehindProxy => "Redis restarted without its data, behind HAProxy",
        FaultKind::FrozenReplica => "one replica of two frozen",
        FaultKind::CrashWithStalledReplica => "primary killed while a replica stalls",
        FaultKind::Partition => "partition, with a primary on each side",
        FaultKind::Restart => "Redis restarted without its data",
        FaultKind::CrashFailover => "primary killed, replica promoted",
        FaultKind::PlannedFailover => "planned failover",
        FaultKind::Reshard => "slot moved",
        FaultKind::Stall => "machine too busy to run a worker (not injected)",
    }
}

/// A worker sees an injected pause as a stall too.
fn is_echo(history: &History, stall: &Fault) -> bool {
    let mut pauses = history
        .faults
        .iter()
        .filter(|fault| fault.kind.stops_the_process() && fault.kind != FaultKind::Stall);
    stall.kind == FaultKind::Stall
        && pauses.any(|pause| pause.worker == stall.worker && pause.span.touches(stall.span))
}

fn met(call: &Call, fault: &Fault) -> bool {
    let ended = call.ended.as_ref().map_or(Time::MAX, |(at, _)| *at);
    let reached = fault
        .worker
        .map_or(call.ended.is_some(), |it| it == call.worker);
    reached && fault.span.touches(Span::new(call.began, ended))
}

pub fn print(runs: &[Run]) {
    let mut rows = BTreeMap::<FaultKind, Row>::new();
    for Run {
        history, verdict, ..
    } in runs
    {
        for fault in history.faults.iter().filter(|it| !is_echo(history, it)) {
            let row = rows.entry(fault.kind).or_default();
            row.times += 1;
            for call in history.calls.values().filter(|call| met(call, fault)) {
                row.calls += 1;
                row.unavailable += usize::from(call.outcome() == Some(&Outcome::Unavailable));
            }
        }
        for fault in &verdict.losses {
            rows.entry(fault.kind).or_default().lost += 1;
        }
        for (call, fault) in &verdict.excused {
            let row = rows.entry(fault.kind).or_default();
            row.overlaps += 1;
            row.refused_writes += verdict
                .refused_writes
                .iter()
                .filter(|it| *it == call)
                .count();
        }
    }

    println!(
        "\n| fault | times | calls under way | `Unavailable` | `Lost` | overlaps | stale writes refused |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (kind, row) in &rows {
        let cells = [
            row.times,
            row.calls,
            row.unavailable,
            row.lost,
            row.overlaps,
            row.refused_writes,
        ];
        println!(
            "| {} | {} |",
            name(*kind),
            cells.map(|n| n.to_string()).join(" | ")
        );
    }
    println!();
    for run in runs {
        let faults = run.history.faults.iter();
        let calls = run.history.calls.values();
        println!(
            "{:?}: {} faults, {} calls, {} bodies, {} replays, {} broken promises",
            run.topology,
            faults
                .filter(|fault| fault.kind != FaultKind::Stall)
                .count(),
            calls.len(),
            calls.clone().filter(|call| call.body().is_some()).count(),
            calls
                .filter(|call| matches!(call.outcome(), Some(Outcome::Replayed(_))))
                .count(),
            run.verdict.violations.len(),
        );
    }
}
