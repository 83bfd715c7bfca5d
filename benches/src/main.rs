//! Times fnlock beside its peers on real Redis servers. `cargo bench -- --help` lists the options.

mod allocations;
mod chart;
mod load;
mod meter;
mod options;
mod ours;
mod page;
mod peers;
mod race;
mod report;
mod rig;
mod scenarios;

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};

use options::Options;
use race::Bench;
use report::Report;
use scenarios::Scenario;

fn main() -> ExitCode {
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let Some(options) = Options::from_command_line()? else {
        return Ok(());
    };
    allow_many_connections();
    if let Some(scenario) = options.child {
        println!("{}", serde_json::to_string(&run_here(scenario, &options)?)?);
        return Ok(());
    }

    let conditions = page::conditions(&options)?;
    println!("{conditions}\n");
    let mut reports = Vec::new();
    for scenario in &options.scenarios {
        // A scenario that runs alone stays in this process, where a profiler finds it.
        let report = match options.scenarios.len() {
            1 => run_here(scenario, &options),
            _ => run_in_child(scenario),
        }?;
        println!("{report}");
        reports.push(report);
    }
    if options.write {
        page::write(&conditions, &reports)?;
    }
    Ok(())
}

/// A thousand clients need more files than the usual soft limit. The servers inherit the new one.
fn allow_many_connections() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(20_000);
    limit.current = limit.current.map(|current| current.max(wanted));
    // If it is refused, only the largest crowds fail, and they say why.
    let _ = setrlimit(Resource::Nofile, limit);
}

fn run_here(scenario: &Scenario, options: &Options) -> Result<Report> {
    (scenario.run)(&Bench::new(options)?).with_context(|| format!("in `{}`", scenario.name))
}

/// A process of its own keeps one scenario's threads and heap out of the next one's figures.
fn run_in_child(scenario: &Scenario) -> Result<Report> {
    let output = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .args(["--child", scenario.name])
        .stderr(Stdio::inherit())
        .output()?;
    let status = output.status;
    ensure!(status.success(), "`{}` ended with {status}", scenario.name);
    Ok(serde_json::from_slice(&output.stdout)?)
}
