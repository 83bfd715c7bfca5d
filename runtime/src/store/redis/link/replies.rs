//! When the answers to a batch count, and what becomes of the jobs that Redis refused.

use std::mem;

use redis::{InfoDict, ServerError, ServerErrorKind, Value, from_redis_value_ref};

use super::greeting::{HANG_UPS, PROBE_PAUSE};
use super::{Link, SentBatch};
use crate::Error;
use crate::clock::Time;
use crate::observe::Missing;
use crate::store::redis::backlog::Backlog;
use crate::store::redis::batch::{Loaded, Outcome};
use crate::store::redis::context::{Authority, Context, Wish};
use crate::store::redis::facts::Keyspace;
use crate::store::redis::failure;
use crate::store::redis::job::{Carrier, Fetch, Job, LARGE};
use crate::store::redis::primary::Primary;
use crate::store::redis::replicas::{Confirmation, Verdict};
use crate::store::redis::script::Script;
use crate::store::{Answer, Event, Failure, Op};

const MAX_DETOURS: u8 = 8;

impl Link {
    /// Settles each batch that has all of its replies, in order.
    pub(super) fn handle_replies(
        &mut self,
        primary: &mut Primary,
        backlog: &Backlog,
        cx: &mut Context,
    ) -> Result<(), Error> {
        while let Some(mut sent) = self
            .sent
            .pop_front_if(|it| self.connection.replies.len() >= it.all_replies)
        {
            let verdict = match &sent.confirmation {
                Some(confirmation) => primary.replicas.judge(confirmation, &primary.address, cx),
                None => self
                    .review(&mut sent, primary, cx)
                    .unwrap_or_else(Verdict::Reconnect),
            };
            if matches!(verdict, Verdict::AwaitCensus) {
                cx.wish(Wish::Census);
                self.sent.push_front(sent);
                break;
            }
            self.pace
                .note_batch(sent.batch.jobs.len(), self.in_flight, backlog.len());
            self.in_flight.batches -= 1;
            self.in_flight.jobs -= sent.batch.jobs.len();
            self.in_flight.bytes -= sent.bytes;
            self.settle(sent, verdict, primary, cx)?;
        }
        Ok(())
    }

    /// Reads what was sent behind the batch. That comes first, since it applies to this batch too.
    fn review(
        &mut self,
        sent: &mut SentBatch,
        primary: &mut Primary,
        cx: &mut Context,
    ) -> Result<Verdict, Error> {
        let replies = &mut self.connection.replies.range_mut(..sent.own_replies);
        sent.batch.read(replies, &mut self.outcomes);
        let start = sent.own_replies + usize::from(sent.writes_marker);
        let mut behind = self.connection.replies.range(start..sent.all_replies);
        let wait = sent.wait.unwrap_or_default();
        let mut count = 0;
        for reply in behind
            .by_ref()
            .take(usize::from(wait.all > 0) + usize::from(wait.least > 0))
        {
            if let Value::Int(confirmed) = reply {
                count = u32::try_from(*confirmed).unwrap_or(0);
            } else if let Some(text) = failure::error_text(reply) {
                if !failure::is_denied(&text) {
                    return Err(failure::from_reply(&text).error);
                }
                primary.replicas.without_wait = true;
                cx.warn_once(Missing::Wait);
            }
        }
        let mut is_itemized = false;
        if let Some(scope) = sent.info
            && let Some(Ok(info)) = behind.next().map(from_redis_value_ref::<InfoDict>)
        {
            (primary.facts.has_info, is_itemized) = (true, true);
            primary.learn(&info, scope, cx)?;
            self.epoch = Some(primary.epoch);
        }
        primary.facts.heard_at = primary.facts.heard_at.max(sent.at);
        if count >= wait.most() {
            self.pace.note_trip(cx.now - sent.at, sent.bytes_ahead);
        }

        let is_write = |(job, outcome): (&Job, _)| {
            job.needs_replicas()
                && matches!(outcome, &Outcome::Answer(Answer::Done | Answer::Fenced(_)))
        };
        let has_written = sent.batch.jobs.iter().zip(&self.outcomes).any(is_write);
        if !has_written {
            primary.replicas.note_no_write(wait, count);
        }
        let is_exempt =
            !has_written || primary.replicas.without_wait || cx.settings.replicas == Some(0);
        let has_waited = is_exempt || primary.replicas.note(wait, count, cx.now);
        if sent.reads_marker
            && let (Some(stored), Some(time), Some(watchers)) =
                (behind.next(), behind.next(), behind.next())
        {
            primary.read_marker([stored, time, watchers], cx.now);
        }
        if is_exempt {
            let refusal = primary
                .refusal(cx)
                .filter(|_| cx.settings.replicas > Some(0) && primary.replicas.without_wait);
            return Ok(refusal.map_or(Verdict::Counts, Verdict::Fails));
        }
        if !has_waited {
            return Ok(Verdict::SendAgain);
        }
        let confirmation = sent.confirmation.insert(Confirmation {
            count,
            at: cx.now,
            is_itemized,
            connected_at: self.dialled_at,
        });
        Ok(primary.replicas.judge(confirmation, &primary.address, cx))
    }

    fn settle(
        &mut self,
        sent: SentBatch,
        verdict: Verdict,
        primary: &mut Primary,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let SentBatch { mut batch, at, .. } = sent;
        let mut outcomes = mem::take(&mut self.outcomes);
        self.connection.replies.drain(..sent.all_replies);
        let refusal = sent.info.and_then(|_| primary.refusal(cx));
        let (unconfirmed, mut fault) = match &verdict {
            Verdict::Fails(error) => (Some(error), None),
            Verdict::Reconnect(error) => (Some(error), Some(error.clone())),
            _ => (None, None),
        };
        if unconfirmed.is_some() {
            cx.wish(Wish::Routes);
        }
        let mut longest_record = None;
        for (mut job, outcome) in batch.jobs.drain(..).zip(outcomes.drain(..)) {
            if job.wants_record() && !self.is_bulk {
                let found = match &outcome {
                    Outcome::Answer(Answer::Record(body)) => body.len() + 64,
                    Outcome::Cut(_) | Outcome::Taken => 1,
                    _ => 0,
                };
                longest_record = longest_record.max(Some(found));
                self.pace.note_first_run(found == 0);
            }
            let answer = match outcome {
                Outcome::Answer(answer @ (Answer::Done | Answer::Fenced(_)))
                    if job.needs_replicas() =>
                {
                    let veto = refusal
                        .as_ref()
                        .filter(|_| job.is_acquire())
                        .or(unconfirmed);
                    match (veto, answer) {
                        (Some(error), _) => Some(Answer::Failed(Failure::in_doubt(error.clone()))),
                        _ if matches!(verdict, Verdict::SendAgain) => {
                            job.is_contended = true;
                            job.set_doubt(true);
                            None
                        }
                        (None, Answer::Fenced(fence))
                            if job.carrier() == Carrier::Script(Script::Counter) =>
                        {
                            (job.drawn_fence, job.asking) = (Some(fence), false);
                            None
                        }
                        (None, answer) => Some(job.drawn_fence.map_or(answer, Answer::Fenced)),
                    }
                }
                Outcome::Answer(answer @ Answer::Busy(_)) => {
                    primary.contended.insert(&job.request.key, cx.now);
                    if job.may_wait() {
                        listen(primary, cx);
                    }
                    Some(answer)
                }
                Outcome::Answer(answer) => {
                    if matches!(job.request.op, Op::Check { listen: true }) {
                        listen(primary, cx);
                    }
                    Some(answer)
                }
                Outcome::Gap => {
                    primary.contended.insert(&job.request.key, cx.now);
                    Some(Answer::Done)
                }
                Outcome::Taken => {
                    job.fetch = Fetch::No;
                    job.is_contended = true;
                    None
                }
                Outcome::Cut(at) => {
                    job.fetch = if at < LARGE {
                        Fetch::Modest
                    } else {
                        Fetch::Whole
                    };
                    cx.out.events.push(Event::Fetching(job.request.id));
                    None
                }
                Outcome::Absent => {
                    job.set_doubt(false);
                    None
                }
                Outcome::Refused { error, shared } => {
                    match self.recover(job, &error, shared, primary, cx) {
                        Some(unsent) => job = unsent,
                        None => continue,
                    }
                    Some(failed(
                        &job,
                        &failure::text_of(&error),
                        &mut fault,
                        primary,
                        cx,
                    ))
                }
                Outcome::Failed(text) => Some(failed(&job, &text, &mut fault, primary, cx)),
                Outcome::Garbled => Some(Answer::Failed(Failure::in_doubt(
                    fault.insert(failure::garbled()).clone(),
                ))),
            };
            match answer {
                Some(answer) => primary.answer(&job, at, answer, cx),
                None => cx.feedback.again.push(job),
            }
        }
        if let Some(bytes) = longest_record {
            self.pace.note_records(bytes);
        }
        self.outcomes = outcomes;
        if batch.jobs.capacity() > 0 {
            self.spare_jobs.push(batch.jobs);
        }
        fault.map_or(Ok(()), Err)
    }

    /// Sends a job again if Redis refused it before running it, and another way may work. Otherwise
    /// gives it back.
    fn recover(
        &mut self,
        mut job: Job,
        error: &ServerError,
        shared: bool,
        primary: &mut Primary,
        cx: &mut Context,
    ) -> Option<Job> {
        use ServerErrorKind::{Ask, CrossSlot, Moved, NoPerm, NoScript, TryAgain};
        job.detours += 1;
        let kind = if failure::is_cross_slot(error) {
            Some(CrossSlot)
        } else {
            error.kind()
        };
        match kind {
            _ if job.detours > MAX_DETOURS => return Some(job),
            Some(CrossSlot | NoPerm) if shared => {
                if kind == Some(CrossSlot) && primary.facts.keyspace == Keyspace::Whole {
                    primary.facts.keyspace = Keyspace::Slots;
                }
                job.alone = true;
            }
            // Redis 6.2 says ASK when any one key is missing, even if the lock is still here, and
            // the other node would grant it again. Only a command with one key may follow an ASK.
            Some(Ask | TryAgain | CrossSlot) if !job.without_helper => job.without_helper = true,
            Some(Moved) if cx.authority == Authority::Endpoint && cfg!(feature = "cluster") => {
                cx.feedback.found_cluster = true;
            }
            Some(Moved | Ask) if cx.authority == Authority::Cluster => {
                let target = error.details().and_then(|text| text.rsplit(' ').next());
                let Some(address) = target.and_then(|it| primary.address.parse_neighbour(it))
                else {
                    cx.wish(Wish::Routes);
                    return Some(job);
                };
                job.asking = kind == Some(Ask);
                cx.feedback.redirected.push((job, address));
                return None;
            }
            Some(NoScript) => self.loaded = Loaded::default(),
            _ => return Some(job),
        }
        cx.feedback.again.push(job);
        None
    }
}

/// Behind a proxy, a handover would be announced on one server and awaited on another.
fn listen(primary: &mut Primary, cx: &mut Context) {
    if primary.facts.keyspace == Keyspace::Sharded || primary.facts.hang_ups >= HANG_UPS {
        cx.warn_once(Missing::PubSub);
    } else {
        primary.listener.start(&primary.address, cx);
    }
}

/// The answer for an error that is final. Sets `fault` if the connection is of no further use.
fn failed(
    job: &Job,
    text: &str,
    fault: &mut Option<Error>,
    primary: &mut Primary,
    cx: &mut Context,
) -> Answer {
    let failure = failure::from_reply(text);
    if job.is_large() && text.contains("Protocol error") {
        *fault = Some(failure.error);
        return Answer::TooLarge;
    }
    if failure::is_wrong_node(text) {
        *fault = Some(failure.error.clone());
    } else if text.starts_with("CLUSTERDOWN") {
        cx.wish(Wish::Routes);
    } else if failure::is_denied(text) && primary.facts.probe_at == Time::NEVER {
        // Scripts may have been denied since the greeting.
        primary.facts.probe_at = cx.now + PROBE_PAUSE / 10;
    }
    Answer::Failed(failure)
}
