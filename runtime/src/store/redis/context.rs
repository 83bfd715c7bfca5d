//! What every part of the store is given for one step, and how it reports upwards.

use std::collections::BTreeSet;
use std::time::Duration;

use super::address::Address;
use super::census::Census;
use super::connection::Transmits;
use super::job::Job;
use crate::clock::Time;
use crate::observe::{Missing, Notice};
use crate::store::{Event, Token};

pub(crate) struct Settings {
    pub(crate) prefix: String,
    /// The time limit of one attempt.
    pub(crate) limit: Duration,
    pub(crate) restart_grace: Duration,
    /// `None` goes by the replicas that there are.
    pub(crate) replicas: Option<u32>,
    pub(crate) allow_eviction: bool,
    /// The driver tells of bytes as they come, and not just of whole replies.
    pub(crate) sees_bytes: bool,
    /// Random, so that this client's channels and probes are its own.
    pub(crate) identity: Token,
}

/// Everything that the store wants done.
#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) events: Vec<Event>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) transmits: Transmits,
}

/// Who says which server is the primary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Authority {
    /// Whatever the URL's address leads to.
    Endpoint,
    #[cfg_attr(not(feature = "sentinel"), allow(dead_code))]
    Sentinel,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    Cluster,
}

/// Why the topology should be asked for, from the least urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wish {
    Routes,
    /// A batch waits to hear that its primary still is one.
    Census,
}

/// What the parts leave for the router.
#[derive(Default)]
pub(super) struct Feedback {
    /// Jobs to be routed again.
    pub(super) again: Vec<Job>,
    /// Jobs that a node has sent on to another.
    pub(super) redirected: Vec<(Job, Address)>,
    pub(super) wish: Option<Wish>,
    /// The URL's one address is a node of a cluster.
    pub(super) found_cluster: bool,
    pub(super) warned: BTreeSet<Missing>,
    pub(super) connections: u64,
}

pub(super) struct Context<'a> {
    pub(super) now: Time,
    pub(super) settings: &'a Settings,
    pub(super) authority: Authority,
    pub(super) census: &'a Census,
    pub(super) feedback: &'a mut Feedback,
    pub(super) out: &'a mut Outbox,
}

impl Context<'_> {
    pub(super) fn wish(&mut self, wish: Wish) {
        self.feedback.wish = self.feedback.wish.max(Some(wish));
    }

    pub(super) fn warn_once(&mut self, missing: Missing) {
        if self.feedback.warned.insert(missing) {
            self.out.notices.push(Notice::Missing(missing));
        }
    }
}
