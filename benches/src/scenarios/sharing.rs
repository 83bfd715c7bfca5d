//! Locks with several holders: permits and readers.

use std::sync::Arc;

use anyhow::Result;
use fnlock::{Locks, distributed_lock};

use crate::load::{Call, Job};
use crate::ours::FNLOCK;
use crate::peers::distributed_lock::{DISTRIBUTED_LOCK, DistributedLock};
use crate::race::Bench;
use crate::report::{RATE, Report};
use crate::rig::Rig;

const TASKS: u32 = 256;

pub fn permits(bench: &Bench) -> Result<Report> {
    let method = "A call takes one of 256 permits and gives it back, so nobody has to wait.";
    run(
        bench,
        Report::new("Permits", method),
        Caller::our_permit,
        Caller::peer_permit,
    )
}

pub fn readers(bench: &Bench) -> Result<Report> {
    let method = "A call takes a read lock and gives it back. There is no writer.";
    run(
        bench,
        Report::new("Readers", method),
        Caller::our_reader,
        Caller::peer_reader,
    )
}

fn run(
    bench: &Bench,
    mut report: Report,
    our_job: impl for<'a> Job<'a, Caller, ()> + Copy + Send + 'static,
    peer_job: impl for<'a> Job<'a, Caller, ()> + Copy + Send + 'static,
) -> Result<Report> {
    let mut rig = Rig::start()?;
    let peer = Arc::new(bench.runtime.block_on(DistributedLock::connect(&rig.url))?);
    for (keys, one_key) in [("distinct keys", false), ("one key", true)] {
        let caller = Caller {
            locks: rig.ours.locks.clone(),
            peer: Arc::clone(&peer),
            one_key,
        };
        let field = vec![
            bench.tasks(FNLOCK, TASKS as usize, &caller, our_job),
            bench.tasks(DISTRIBUTED_LOCK, TASKS as usize, &caller, peer_job),
        ];
        let race = bench.race(&format!("{TASKS} tasks, {keys}"), &mut rig.meter, field)?;
        report.compare(&race, &RATE, &[DISTRIBUTED_LOCK]);
        if one_key {
            report.headline(&race, &RATE, &[DISTRIBUTED_LOCK]);
        }
    }
    Ok(report)
}

#[derive(Clone)]
struct Caller {
    locks: Locks,
    peer: Arc<DistributedLock>,
    one_key: bool,
}

impl Caller {
    fn id(&self, call: Call) -> u64 {
        if self.one_key { 0 } else { call.id() }
    }

    async fn our_permit(&mut self, call: Call) -> Result<()> {
        #[distributed_lock(key = "pool:<id>", permits = TASKS, locks = caller.locks)]
        async fn locked(caller: &Caller, id: u64) -> Result<()> {
            Ok(())
        }
        locked(self, self.id(call)).await
    }

    async fn our_reader(&mut self, call: Call) -> Result<()> {
        #[distributed_lock(key = "page:<id>", shared, locks = caller.locks)]
        async fn locked(caller: &Caller, id: u64) -> Result<()> {
            Ok(())
        }
        locked(self, self.id(call)).await
    }

    async fn peer_permit(&mut self, call: Call) -> Result<()> {
        self.peer
            .cycle_permit(&format!("pool:{}", self.id(call)), TASKS)
            .await
    }

    async fn peer_reader(&mut self, call: Call) -> Result<()> {
        self.peer
            .cycle_reader(&format!("page:{}", self.id(call)))
            .await
    }
}
