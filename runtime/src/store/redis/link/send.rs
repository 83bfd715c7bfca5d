//! Which jobs go into the next batch, and what travels behind them.

use std::time::Duration;

use super::greeting::HANG_UPS;
use super::{Link, SERVER_TICK, SentBatch, transfer_time};
use crate::Error;
use crate::store::redis::backlog::Backlog;
use crate::store::redis::batch::Batch;
use crate::store::redis::context::Context;
use crate::store::redis::failure;
use crate::store::redis::job::{Carrier, Job};
use crate::store::redis::marker::MarkerKey;
use crate::store::redis::primary::{InfoScope, Primary};
use crate::store::redis::resp::Commands;
use crate::store::redis::script::{Sender, millis};
use crate::store::{Answer, Event, Failure};

/// A link that was used this recently needs no ping.
const QUIET: Duration = Duration::from_millis(250);

/// How often the replicas are looked at, and how often the whole server, while there is work.
const LIST_EVERY: Duration = Duration::from_secs(1);
const INSPECT_EVERY: Duration = Duration::from_secs(10);

/// A flood of new work is refused in parts, with a pause in which renewals can be made.
const REFUSALS_AT_ONCE: usize = 1024;
const BREATHER: Duration = Duration::from_millis(1);

impl Link {
    pub(super) fn send(
        &mut self,
        primary: &mut Primary,
        backlog: &mut Backlog,
        watch: bool,
        cx: &mut Context,
    ) -> Result<(), Error> {
        if !backlog.is_empty() && cx.now >= primary.facts.probe_at {
            if self.sent.is_empty() {
                self.probe(false, primary, cx);
            }
            return Ok(());
        }
        let is_replicated = primary.replicas.are_needed(cx);
        while !backlog.is_empty()
            && let Some(allowance) =
                self.pace
                    .allowance(self.in_flight, backlog.len(), is_replicated)
        {
            let refusal = primary.refusal(cx);
            if refusal.is_some()
                && primary.facts.hang_ups >= HANG_UPS
                && cx.now - self.dialled_at > INSPECT_EVERY
            {
                // In case the hang-ups were chance.
                primary.facts.hang_ups = 0;
                return refusal.map_or(Ok(()), Err);
            }
            let queued = backlog.len();
            let (jobs, bytes) = self.take(allowance, refusal.as_ref(), primary, backlog, cx);
            if jobs.is_empty() && backlog.len() == queued {
                break;
            }
            // What held the jobs back may have changed.
            let info = self.info_due(refusal.is_some(), primary, cx);
            if !jobs.is_empty() || (info.is_some() && self.sent.is_empty()) {
                self.send_batch(jobs, bytes, info, primary, cx);
            }
        }
        if watch && self.sent.is_empty() && cx.now - self.used_at >= QUIET {
            let info = self.info_due(false, primary, cx);
            self.send_batch(Vec::new(), 0, info, primary, cx);
        }
        Ok(())
    }

    fn info_due(&self, is_refusing: bool, primary: &Primary, cx: &Context) -> Option<InfoScope> {
        if primary.facts.hang_ups >= HANG_UPS {
            None
        } else if cx.now - self.inspected_at
            >= if is_refusing {
                LIST_EVERY
            } else {
                INSPECT_EVERY
            }
        {
            Some(InfoScope::Whole)
        } else {
            let is_due = cx.now - self.listed_at >= LIST_EVERY || primary.replicas.want_list(cx);
            (is_due && primary.facts.has_info).then_some(InfoScope::Replication)
        }
    }

    /// Takes jobs up to the allowance, and answers those that must not be sent.
    fn take(
        &mut self,
        (most_jobs, most_bytes): (usize, usize),
        refusal: Option<&Error>,
        primary: &Primary,
        backlog: &mut Backlog,
        cx: &mut Context,
    ) -> (Vec<Job>, usize) {
        let (now, read_limit) = (cx.now, self.pace.read_limit);
        let (mut jobs, mut bytes) = (self.spare_jobs.pop().unwrap_or_default(), 0);
        let mut refused = 0;
        while jobs.len() < most_jobs
            && let Some(mut job) = backlog.pop_if(|job| {
                let fits = bytes + job.weight(read_limit) <= most_bytes
                    || bytes + self.in_flight.bytes == 0;
                fits && !(self.resume_at.is_some() && job.is_acquire())
            })
        {
            let answer = match refusal {
                Some(error) if job.is_acquire() || job.carrier() == Carrier::Check => {
                    Some(Answer::Failed(Failure::refused(error.clone())))
                }
                _ if !job.is_acquire() => None,
                _ if now < primary.facts.grace_until => {
                    Some(Answer::Grace(primary.facts.grace_until - now))
                }
                // Its caller would be gone by the time it was granted.
                _ if now - job.queued_at > cx.settings.limit * 2 => {
                    Some(Answer::Failed(Failure::refused(failure::overloaded())))
                }
                _ => None,
            };
            if let Some(answer) = answer {
                primary.answer(&job, now, answer, cx);
                refused += 1;
                self.resume_at = self
                    .resume_at
                    .or((refused == REFUSALS_AT_ONCE).then(|| now + BREATHER));
                continue;
            }
            let is_duplicate_likely = job.wants_record() && self.pace.expects_duplicates();
            job.skips_read = !is_duplicate_likely;
            job.is_contended |=
                !is_duplicate_likely && primary.contended.contains(&job.request.key, now);
            bytes += job.weight(read_limit);
            let is_solitary = self.is_bulk && job.breaks > 0;
            jobs.push(job);
            if is_solitary {
                break;
            }
        }
        (jobs, bytes)
    }

    fn send_batch(
        &mut self,
        jobs: Vec<Job>,
        bytes: usize,
        info: Option<InfoScope>,
        primary: &mut Primary,
        cx: &mut Context,
    ) {
        let now = cx.now;
        if info == Some(InfoScope::Whole) {
            self.inspected_at = now;
            // `WAIT` may have been allowed since. If not, this batch finds out again.
            primary.replicas.without_wait = false;
            primary.replicas.search();
        }
        let was_idle = now - self.listed_at > 3 * LIST_EVERY;
        primary.is_unfamiliar |= was_idle && !self.is_bulk;
        let reads_marker = info.is_some()
            && now - self.listed_at >= LIST_EVERY
            && primary.uses_marker(was_idle, cx);
        if info.is_some() && now - self.listed_at >= LIST_EVERY {
            self.listed_at = now;
        }
        let wait = jobs
            .iter()
            .any(Job::needs_replicas)
            .then(|| primary.replicas.plan(cx));
        // After a read, so that what others have stored is taken in before it is written over.
        let marker = (!reads_marker && primary.uses_marker(false, cx))
            .then(|| primary.replicas.marker())
            .flatten();
        let marker = marker.and_then(|it| {
            primary
                .marker_key
                .update(&it, primary.replicas.is_watched, cx)
        });
        let read_marker = reads_marker.then(|| MarkerKey::question(cx));

        let batch = Batch::new(jobs, primary.facts.keyspace, self.pace.read_limit);
        let signs = batch.jobs.iter().any(Job::needs_replicas);
        let mut sender = Sender {
            tail: if signs { primary.tail.as_of_now() } else { &[] },
            channel: primary.listener.channel(),
            scratch: &mut self.scratch,
        };
        let patience = cx.settings.limit * 3 / 5;
        let brief = patience / 5;
        if wait.is_some_and(|wait| wait.all > 0 && wait.least == 0) {
            cx.out.events.push(Event::Delay(brief + SERVER_TICK));
        }
        let unseen_bytes = match cx.settings.sees_bytes {
            true => batch
                .jobs
                .iter()
                .filter_map(Job::payload)
                .map(<[u8]>::len)
                .sum(),
            false => bytes,
        };
        let mut own_replies = 0;
        let all_replies = self.connection.send(cx, |commands: &mut Commands| {
            batch.write(&mut self.loaded, &mut sender, commands);
            if batch.jobs.is_empty() {
                commands.add(&["PING"]);
            }
            own_replies = commands.count;
            if let Some(words) = &marker {
                commands.add(&words.each_ref().map(String::as_str));
            }
            if let Some(wait) = wait {
                let rest = patience - if wait.all > 0 { brief } else { Duration::ZERO };
                for (count, time) in [(wait.all, brief), (wait.least, rest)] {
                    if count > 0 {
                        let time = time
                            + if self.is_bulk {
                                transfer_time(bytes) / 8
                            } else {
                                Duration::ZERO
                            };
                        commands
                            .begin(3)
                            .word("WAIT")
                            .number(count.into())
                            .number(millis(time));
                    }
                }
            }
            match info {
                Some(InfoScope::Replication) => commands.add(&["INFO", "replication"]),
                Some(_) => commands.add(&["INFO"]),
                None => {}
            }
            if let Some(question) = read_marker {
                question(commands);
            }
        });
        self.used_at = now;
        self.in_flight.batches += 1;
        self.in_flight.jobs += batch.jobs.len();
        self.in_flight.bytes += bytes;
        self.sent.push_back(SentBatch {
            batch,
            at: now,
            bytes,
            unseen_bytes,
            bytes_ahead: self.in_flight.bytes,
            own_replies,
            all_replies,
            writes_marker: marker.is_some(),
            wait,
            info,
            reads_marker,
            confirmation: None,
        });
    }
}
