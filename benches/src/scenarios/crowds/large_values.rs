//! Results that take long to send, or that the server will not take or give.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fnlock::{Error, Locks};
use fnlock_tests::{Proxy, Server};
use tokio::task::JoinSet;

use super::bystander::{self, Bystander};
use crate::load::Failures;
use crate::race::Bench;
use crate::report::{Report, number};

const MEGA: usize = 1_000_000;
/// How long a row waits for records that are sent in the background.
const UPLOAD_LIMIT: Duration = Duration::from_secs(10);
/// How long it then watches for resends.
const AFTERMATH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Case {
    work: &'static str,
    megabits: u32,
    server_limit: &'static str,
    result_bytes: usize,
    records: usize,
    calls: usize,
    /// Whether the records are there before the calls.
    replays: bool,
}

fn cases() -> [Case; 7] {
    let results = |work, megabits, records| Case {
        work,
        megabits,
        server_limit: "",
        result_bytes: MEGA,
        records,
        calls: records,
        replays: false,
    };
    let replays = |work, records, calls| Case {
        calls,
        replays: true,
        ..results(work, 100, records)
    };
    let past = |work, server_limit| Case {
        server_limit,
        result_bytes: 8 * MEGA,
        ..results(work, 1000, 1)
    };
    [
        results("1 result, 8 Mbit/s", 8, 1),
        results("50 results, 100 Mbit/s", 100, 50),
        replays("500 replays of 1 result, 100 Mbit/s", 1, 500),
        replays("replays of 50 results, 100 Mbit/s", 50, 50),
        past("past the limit on a value", "proto-max-bulk-len 1mb"),
        past(
            "past the limit on requests",
            "client-query-buffer-limit 1mb",
        ),
        Case {
            replays: true,
            ..past(
                "past the limit on replies",
                "client-output-buffer-limit normal 1mb 0 0",
            )
        },
    ]
}

pub fn run(bench: &Bench) -> Result<Report> {
    let method = format!(
        "All calls start at once, through a proxy that limits the rate. A result has 1 MB, or 8 MB \
         where the server's limit is 1 MB; there the call itself may fail. The time runs until the \
         calls have ended and Redis has every record, or for {UPLOAD_LIMIT:?}. {} It shares the \
         callers' `Locks`.",
        bystander::METHOD
    );
    let mut report = Report::new("Large values", &method);
    for case in cases()
        .iter()
        .filter(|it| bench.options.wants_work(it.work))
    {
        case.measure(bench, &mut report)?;
    }
    Ok(report)
}

impl Case {
    fn measure(&self, bench: &Bench, report: &mut Report) -> Result<()> {
        let server = Server::builder().config(self.server_limit).start();
        let connect = |url| {
            Locks::builder(url)
                .max_result_size(10 * MEGA)
                .connect_blocking()
        };
        if self.replays {
            let direct = connect(server.url())?;
            for record in 0..self.records {
                bench.runtime.block_on(self.call(direct.clone(), record))?;
            }
        }
        let proxy = Proxy::start(&server);
        proxy.limit(self.megabits * MEGA as u32);
        let locks = connect(proxy.url())?;
        let memory_before = server.count("used_memory");

        let ((failures, time), bystander) = Bystander::beside(&locks, || {
            let started = Instant::now();
            let failures = bench.runtime.block_on(self.call_all(&locks));
            while !self.is_stored(&server) && started.elapsed() < UPLOAD_LIMIT {
                sleep(Duration::from_millis(20));
            }
            let time = started.elapsed();
            sleep(AFTERMATH);
            (failures, time)
        })?;

        report.errors(self.work, &failures);
        report.errors(&format!("{}, bystander", self.work), &bystander.failures);
        let megabytes = |bytes: usize| number(bytes as f64 / MEGA as f64);
        let growth = server.count("used_memory_peak") - memory_before;
        let cells = [
            ("Work", self.work.to_owned()),
            ("Time, s", number(time.as_secs_f64())),
            ("MB sent", megabytes(proxy.bytes_sent())),
            ("MB received", megabytes(proxy.bytes_received())),
            ("Redis's peak growth, MB", megabytes(growth as usize)),
            ("Connections", proxy.connections_made().to_string()),
        ];
        report.row(cells.into_iter().chain(bystander.cells()));
        Ok(())
    }

    async fn call(self, locks: Locks, record: usize) -> Result<(), Error> {
        let body = |_| async move { Ok::<_, Error>("r".repeat(self.result_bytes)) };
        let request = locks.idempotent(format!("report:{record}")).name("report");
        request.run(body).await.map(drop)
    }

    async fn call_all(&self, locks: &Locks) -> Failures {
        let call = |number| self.call(locks.clone(), number % self.records);
        let calls: JoinSet<_> = (0..self.calls).map(call).collect();
        let mut failures = Failures::default();
        let errors = calls.join_all().await.into_iter().filter_map(Result::err);
        errors.for_each(|error| failures.note(error));
        failures
    }

    /// A record outlives a lock by far, with or without its value.
    fn is_stored(&self, server: &Server) -> bool {
        let seconds_left = |record| server.query::<i64>(&["TTL", &format!("report:{record}")]);
        (0..self.records).all(|record| seconds_left(record) > 3600)
    }
}
