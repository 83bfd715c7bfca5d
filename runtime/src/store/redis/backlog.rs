//! The jobs that wait for a connection, the most urgent first.

use std::collections::VecDeque;
use std::mem;

use super::job::{Fetch, Job};
use crate::store::Op;

/// New work past this is refused at once. Upkeep never is: the locks held bound it.
pub(super) const MAX_BACKLOG: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Backlog {
    /// Renewals, then what ends a hold, then new work.
    queues: [VecDeque<Job>; 3],
}

impl Backlog {
    /// Gives the job back if there is no room for it.
    pub(super) fn push(&mut self, job: Job) -> Option<Job> {
        let [renewals, closes, fresh] = &mut self.queues;
        match job.request.op {
            Op::Renew { .. } => renewals.push_back(job),
            Op::Release { .. } | Op::Record { .. } | Op::Transfer { .. } => closes.push_back(job),
            _ if job.detours > 0 || job.fetch == Fetch::Modest => fresh.push_front(job),
            _ if fresh.len() < MAX_BACKLOG => fresh.push_back(job),
            _ => return Some(job),
        }
        None
    }

    /// The next job, if it is wanted.
    pub(super) fn pop_if(&mut self, is_wanted: impl FnOnce(&Job) -> bool) -> Option<Job> {
        let queue = self.queues.iter_mut().find(|queue| !queue.is_empty())?;
        let job = queue.pop_front_if(|job| is_wanted(job));
        if queue.is_empty() {
            queue.shrink_to(1024);
        }
        job
    }

    pub(super) fn len(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Job> + use<> {
        mem::take(&mut self.queues).into_iter().flatten()
    }
}
