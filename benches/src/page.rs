//! Puts a run's headline figures and their chart into the docs.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use fnlock_tests::Server;

use crate::chart::Chart;
use crate::meter::Meter;
use crate::options::Options;
use crate::report::{Report, Table, counted, number, times};

const START: &str = "<!-- cargo bench -- --write: start -->";
const END: &str = "<!-- cargo bench -- --write: end -->";

/// What a reader needs in order to weigh the figures.
pub fn conditions(options: &Options) -> Result<String> {
    let server = Server::start();
    let version = Meter::new(&[server.bare_url()])?.server_version()?;
    let cores = counted(std::thread::available_parallelism()?.get(), "core");
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = (cpu_info.lines())
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
        .unwrap_or(std::env::consts::ARCH);
    let warning = match options.quick || cfg!(debug_assertions) {
        true => " **This is a quick or unoptimised run: its figures mean nothing.**",
        false => "",
    };
    Ok(format!(
        "Measured on {cores} ({processor}, {}), shared with {version} on loopback. Figures are \
         medians of {} of {}, interleaved. A ratio says how many times better fnlock is than the \
         best peer, so under 1x is a loss.{warning}",
        std::env::consts::OS,
        counted(options.rounds, "round"),
        humantime::format_duration(options.round),
    ))
}

fn headlines(reports: &[Report]) -> Table {
    let mut table = Table::default();
    for report in reports {
        for headline in &report.headlines {
            table.add([
                ("Work", format!("{}: {}", report.title, headline.work)),
                ("Measure", headline.measure.clone()),
                ("fnlock", number(headline.ours)),
                ("Best peer", headline.peer.clone()),
                ("Its figure", number(headline.theirs)),
                ("Ratio", times(headline.ratio)),
            ]);
        }
    }
    table
}

/// Replaces what stands between the page's markers, which are added at its end if it has none.
pub fn write(conditions: &str, reports: &[Report]) -> Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs");
    let path = docs.join("performance.md");
    let page = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => "# Performance\n\n".to_owned(),
        page => page?,
    };
    let (before, after) = match page.split_once(START) {
        Some((before, rest)) => {
            let missing = || format!("{} lacks the line {END}", path.display());
            (before, rest.split_once(END).with_context(missing)?.1)
        }
        None => (page.as_str(), "\n"),
    };
    let table = headlines(reports);
    fs::create_dir_all(&docs)?;
    fs::write(
        &path,
        format!("{before}{START}\n\n{conditions}\n\n{table}\n{END}{after}"),
    )?;
    fs::write(docs.join("performance.svg"), Chart(reports).to_string())?;
    eprintln!("Wrote docs/performance.md and docs/performance.svg.");
    Ok(())
}
