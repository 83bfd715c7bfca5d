//! Which jobs go into the next batch, and what travels behind them.

use std::mem;
use std::time::Duration;

use redis::Pipeline;

use super::{Flight, Link, REPLICA_SEARCH_MILLIS};
use crate::clock::Time;
use crate::store::redis::batch::Batch;
use crate::store::redis::facts::Mode;
use crate::store::redis::failure;
use crate::store::redis::job::{Carrier, Job};
use crate::store::redis::script::{Caller, millis};
use crate::store::{Answer, Failure, Op, value};

/// A link that was used this recently needs no ping.
const QUIET: Duration = Duration::from_millis(250);

impl Link<'_> {
    fn probe_due(&self, now: Time) -> bool {
        let expects_replica = !self.facts.replicated
            && !self.facts.without_info
            && (self.facts.promoted || self.facts.mode == Mode::Cluster);
        let seconds = if expects_replica || self.roll_call.is_some() || self.refusal().is_some() {
            1
        } else {
            10
        };
        now - self.probed_at >= Duration::from_secs(seconds)
    }

    pub(super) fn next_flight(&mut self, batch_limit: usize) -> Option<(Flight, Pipeline)> {
        let now = Time::now();
        let mut jobs = self.node.take(batch_limit);
        let mut held_back = false;
        while !jobs.is_empty() {
            self.screen(&mut jobs, now);
            if !jobs.is_empty() {
                break;
            }
            held_back = true;
            jobs = self.node.take(batch_limit);
        }
        let ping = self.node.take_watch() && now - self.used_at >= QUIET;
        let probed = self.probe_due(now);
        if jobs.is_empty() && !ping && !(held_back && probed) {
            return None;
        }
        self.used_at = now;
        // `WAIT` may have been allowed since. If not, this batch finds out again.
        self.facts.without_wait &= !probed;

        let mut pipeline = Pipeline::with_capacity(jobs.len() + 3);
        if jobs.is_empty() {
            pipeline.cmd("PING");
        }
        let replicas = self.required_replicas();
        let awaited = if jobs.iter().any(Job::needs_replicas) {
            replicas
        } else {
            0
        };
        let waits = |job: &Job| {
            matches!(job.request.op, Op::Acquire { queue: true, .. })
                && matches!(job.carrier(), Carrier::Script(_))
        };
        let channel = match &self.listener {
            Some(listener) if jobs.iter().any(waits) && !listener.has_ended() => {
                listener.channel(replicas > 0)
            }
            _ => "",
        };
        let tail = if jobs.iter().any(Job::is_acquire) {
            value::lock_tail()
        } else {
            String::new()
        };
        let caller = Caller {
            tail: &tail,
            channel,
        };
        let mix_slots = self.facts.mode == Mode::Single;
        let batch = Batch::new(jobs, mix_slots, &mut self.loaded, &caller, &mut pipeline);
        let called_roll = awaited > 0 && self.await_replicas(awaited, &mut pipeline);
        if probed {
            self.probed_at = now;
            if self.searches_for_replicas() {
                pipeline.cmd("WAIT").arg(1).arg(REPLICA_SEARCH_MILLIS);
            } else {
                pipeline.cmd("INFO");
            }
        }
        Some((
            Flight {
                batch,
                sent: now,
                awaited,
                called_roll,
                probed,
                searched: probed && self.searches_for_replicas(),
            },
            pipeline,
        ))
    }

    /// Adds the `WAIT` for a batch. Says whether another, for the roll call, stands before it.
    fn await_replicas(&mut self, required: u32, pipeline: &mut Pipeline) -> bool {
        let mut patience = self.router.settings.dialer.limit * 3 / 5;
        let seen = mem::take(&mut self.facts.live_replicas);
        let expected = self.roll_call.as_mut().map_or(0, |roll| roll.expect(seen));
        if expected > required {
            pipeline.cmd("WAIT").arg(expected).arg(millis(patience / 5));
            patience -= patience / 5;
        }
        pipeline.cmd("WAIT").arg(required).arg(millis(patience));
        expected > required
    }

    /// Answers the jobs that must not be sent, and keeps the rest.
    fn screen(&mut self, jobs: &mut Vec<Job>, now: Time) {
        let refusal = self.refusal();
        let stale = self.router.settings.dialer.limit * 2;
        let mut replies = Vec::new();
        jobs.retain_mut(|job| {
            let answer = match &refusal {
                Some(error) if job.is_acquire() || job.carrier() == Carrier::Check => {
                    Answer::Failed(Failure::refused(error.clone()))
                }
                _ if !job.is_acquire() => return true,
                _ if now < self.facts.grace_until => Answer::Grace(self.facts.grace_until - now),
                // Its caller would be gone by the time it was granted.
                _ if now - job.queued_at > stale => {
                    Answer::Failed(Failure::refused(failure::overloaded()))
                }
                _ => {
                    if !job.wants_record() && self.contended.contains(&job.request.key, now) {
                        job.mark_contended();
                    }
                    return true;
                }
            };
            replies.push(job.reply(now, answer));
            false
        });
        self.router.answer(replies);
    }
}
