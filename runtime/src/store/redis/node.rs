//! One primary's backlogs, and keeping connections to work them off.
//!
//! Each node has its own, so a slow or dead one holds up only its own keys.

use std::mem;
use std::time::Duration;

use super::backlog::Backlog;
use super::connection::{ConnectionId, Input};
use super::context::{Context, Wish};
use super::failure;
use super::job::{Fetch, Job};
use super::link::Link;
use super::primary::Primary;
use crate::Error;
use crate::clock::Time;
use crate::observe::Notice;
use crate::store::{Answer, Event, Failure};

/// The pause before dialling again doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(160);

const BULK_IDLE: Duration = Duration::from_secs(10);

/// A server that hangs up this often on one large value will never take it, or send it.
const BREAKS: u8 = 3;

const MAIN: usize = 0;
const BULK: usize = 1;

pub(super) struct Node {
    pub(super) primary: Primary,
    lanes: [Lane; 2],
    was_used: bool,
    /// A quiet connection is to be checked, or a lost one made again.
    watch: bool,
}

#[derive(Default)]
struct Lane {
    backlog: Backlog,
    link: Option<Link>,
    has_greeted: bool,
    dial_at: Time,
    pause: Duration,
}

impl Node {
    pub(super) fn new(primary: Primary) -> Self {
        Self {
            primary,
            lanes: Default::default(),
            was_used: false,
            watch: false,
        }
    }

    pub(super) fn push(&mut self, job: Job, cx: &mut Context) {
        if let Some(job) = self.lanes[usize::from(job.is_large())].backlog.push(job) {
            self.primary
                .fail(&job, Failure::at_once(failure::overloaded()), cx);
        }
    }

    pub(super) fn watch(&mut self) {
        self.watch = self.was_used;
    }

    fn lane_of(&self, id: ConnectionId) -> Option<usize> {
        let has = |lane: &Lane| lane.link.as_ref().is_some_and(|link| link.id() == id);
        self.lanes.iter().position(has)
    }

    pub(super) fn has(&self, id: ConnectionId) -> bool {
        self.lane_of(id).is_some() || self.primary.listener.has(id)
    }

    pub(super) fn handle(&mut self, id: ConnectionId, input: Input, cx: &mut Context) {
        let Some(index) = self.lane_of(id) else {
            let trusted = !self.primary.replicas.are_needed(cx);
            return self.primary.listener.handle(input, trusted, cx);
        };
        let is_hang_up = matches!(input, Input::Closed(_));
        let lane = &mut self.lanes[index];
        let Some(link) = &mut lane.link else { return };
        if let Err(error) = link.handle(input, &mut self.primary, &lane.backlog, cx) {
            return self.disconnect(index, &error, is_hang_up, cx);
        }
        if link.is_ready() && !mem::replace(&mut lane.has_greeted, true) {
            lane.pause = Duration::ZERO;
            if index == MAIN {
                self.note_connection(cx);
            }
        }
    }

    fn note_connection(&mut self, cx: &mut Context) {
        let facts = &mut self.primary.facts;
        facts.heard_at = cx.now;
        if facts.down_since.take().is_some() {
            cx.out
                .notices
                .push(Notice::Reconnected(self.primary.address.to_string()));
        }
        if mem::replace(&mut self.was_used, true) {
            cx.out.events.push(Event::Reconnected);
        }
    }

    fn disconnect(&mut self, index: usize, error: &Error, is_hang_up: bool, cx: &mut Context) {
        let (lane, primary) = (&mut self.lanes[index], &mut self.primary);
        let Some(link) = lane.link.take() else { return };
        let is_suspect = index == BULK && is_hang_up;
        for job in link.close(cx) {
            if is_suspect {
                retry_large(job, primary, cx);
            } else {
                primary.fail(&job, Failure::in_doubt(error.clone()), cx);
            }
        }
        if mem::take(&mut lane.has_greeted) {
            // The hang-ups may have been chance, so the next connection asks once more.
            primary.facts.hang_ups = primary.facts.hang_ups.saturating_sub(1);
        } else {
            for job in lane.backlog.take_all() {
                primary.fail(&job, Failure::refused(error.clone()), cx);
            }
        }
        lane.pause = (lane.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        lane.dial_at = cx.now + lane.pause;
        cx.wish(Wish::Routes);
        // Until it has been reached, a server that hangs up may only be a proxy without `INFO`.
        let is_routine = primary.facts.hang_ups > 0 && is_hang_up && !self.was_used;
        if index == MAIN && !is_routine && primary.facts.down_since.is_none() {
            primary.facts.down_since = Some(cx.now);
            let notice = Notice::Disconnected(primary.address.to_string(), error.clone());
            cx.out.notices.push(notice);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut Context) {
        for index in [MAIN, BULK] {
            let lane = &mut self.lanes[index];
            let watch = index == MAIN && self.watch;
            match &mut lane.link {
                Some(link) if link.is_outdated(&self.primary) => {
                    let error =
                        Error::unavailable("the address has begun to lead to another server");
                    self.disconnect(index, &error, false, cx);
                }
                Some(link) => {
                    self.watch &= !watch;
                    if let Err(error) =
                        link.advance(&mut self.primary, &mut lane.backlog, watch, cx)
                    {
                        self.disconnect(index, &error, false, cx);
                    }
                }
                None if (watch || !lane.backlog.is_empty()) && cx.now >= lane.dial_at => {
                    self.watch &= !watch;
                    lane.link = Some(Link::dial(&self.primary, index == BULK, cx));
                }
                None => {}
            }
        }
    }

    pub(super) fn is_gathering(&self) -> bool {
        self.lanes
            .iter()
            .flat_map(|lane| &lane.link)
            .any(Link::is_gathering)
    }

    pub(super) fn stop_gathering(&mut self) {
        let links = self.lanes.iter_mut().flat_map(|lane| &mut lane.link);
        links.for_each(Link::stop_gathering);
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        for index in [MAIN, BULK] {
            if cx.now < self.link_due(index, cx.settings.limit) {
                continue;
            }
            let lane = &mut self.lanes[index];
            match lane.link.take_if(|link| link.is_idle()) {
                Some(link) => {
                    link.close(cx).for_each(drop);
                    lane.has_greeted = false;
                }
                None => self.disconnect(index, &failure::silent(&self.primary.address), false, cx),
            }
        }
        self.primary.listener.handle_timeout(cx);
    }

    /// When a lane's connection is to be closed.
    fn link_due(&self, index: usize, limit: Duration) -> Time {
        match &self.lanes[index].link {
            Some(link) if index == BULK && link.is_idle() => link.used_at + BULK_IDLE,
            Some(link) => link.deadline(limit),
            None => Time::NEVER,
        }
    }

    pub(super) fn next_tick(&self, limit: Duration) -> Time {
        let due = |index: usize| match &self.lanes[index] {
            Lane {
                link: None,
                backlog,
                dial_at,
                ..
            } if !backlog.is_empty() || (index == MAIN && self.watch) => *dial_at,
            lane => {
                let resumes_at = lane.link.as_ref().map_or(Time::NEVER, Link::resumes_at);
                self.link_due(index, limit).min(resumes_at)
            }
        };
        due(MAIN)
            .min(due(BULK))
            .min(self.primary.listener.next_tick(limit))
    }

    /// It is no longer a primary. Its backlog is routed anew.
    pub(super) fn retire(mut self, cx: &mut Context) -> Primary {
        let failure = Failure::in_doubt(Error::unavailable("the primary has changed"));
        for mut lane in self.lanes {
            if let Some(link) = lane.link {
                link.close(cx)
                    .for_each(|job| self.primary.fail(&job, failure.clone(), cx));
            }
            cx.feedback.again.extend(lane.backlog.take_all());
        }
        self.primary.listener.stop(Duration::ZERO, cx);
        self.primary
    }
}

/// The server has hung up on a large value, which may be past one of its limits.
fn retry_large(mut job: Job, primary: &Primary, cx: &mut Context) {
    job.breaks += 1;
    if job.breaks < BREAKS {
        job.set_doubt(true);
        cx.feedback.again.push(job);
    } else if job.fetch == Fetch::No {
        primary.answer(&job, Time::ZERO, Answer::TooLarge, cx);
    } else {
        primary.fail(&job, Failure::at_once(failure::unreadable_record()), cx);
    }
}
