//! The primaries, and the slots that each serves.

use std::collections::BTreeMap;

use super::address::Address;
use super::backlog::Backlog;
use super::census::Shards;
use super::context::{Context, Wish};
use super::failure;
use super::job::Job;
use super::node::Node;
use super::primary::Primary;
use crate::Error;
use crate::clock::Time;
use crate::slot::{SLOTS, slot};
use crate::store::{Answer, Event, Failure, Op, Reply};

#[derive(Default)]
pub(super) struct Routes {
    /// In order of address, but for the targets of redirections since the last survey.
    pub(super) nodes: Vec<Node>,
    /// The last slot of each range, in order, with the index of its node. Empty until known.
    shards: Vec<(u16, usize)>,
    /// Those that were primaries, in case they are again.
    retired: BTreeMap<Address, Primary>,
    unrouted: Backlog,
}

impl Routes {
    pub(super) fn fixed(address: Address) -> Self {
        Self {
            nodes: vec![Node::new(Primary::new(address))],
            shards: vec![(u16::MAX, 0)],
            ..Self::default()
        }
    }

    pub(super) fn route(&mut self, job: Job, cx: &mut Context) {
        let index = match (&job.request.op, self.shards.as_slice()) {
            (_, []) => {
                cx.wish(Wish::Routes);
                if let Some(job) = self.unrouted.push(job) {
                    answer_unrouted(
                        &job,
                        Answer::Failed(Failure::at_once(failure::overloaded())),
                        cx,
                    );
                }
                return;
            }
            (Op::Scan(cursor), _) => cursor.node,
            (_, [(_, only)]) => *only,
            // A slot that nobody serves goes to a neighbour, which will say so.
            (_, shards @ [.., last]) => {
                let slot = slot(&job.request.key);
                shards
                    .get(shards.partition_point(|(end, _)| *end < slot))
                    .unwrap_or(last)
                    .1
            }
        };
        match self.nodes.get_mut(index) {
            Some(node) => node.push(job, cx),
            // Only a scan that has been through every node.
            None => answer_unrouted(&job, Answer::Keys(Vec::new(), None), cx),
        }
    }

    /// Follows `MOVED` or `ASK`.
    pub(super) fn redirect(&mut self, job: Job, address: Address, cx: &mut Context) {
        if !job.asking {
            cx.wish(Wish::Routes);
        }
        let index = self.index_of(&address).unwrap_or_else(|| {
            self.add(address, !job.asking, cx);
            self.nodes.len() - 1
        });
        self.nodes[index].push(job, cx);
    }

    fn index_of(&self, address: &Address) -> Option<usize> {
        self.nodes
            .iter()
            .position(|node| node.primary.address == *address)
    }

    /// If the node `replaces` another, that was a failover.
    fn add(&mut self, address: Address, replaces: bool, cx: &mut Context) {
        let known = self.retired.remove(&address);
        let mut primary = known.unwrap_or_else(|| Primary::new(address));
        if replaces {
            primary.take_over(cx);
        }
        self.nodes.push(Node::new(primary));
    }

    fn retire_unless(&mut self, serves: impl Fn(&Address) -> bool, cx: &mut Context) {
        for node in self
            .nodes
            .extract_if(.., |node| !serves(&node.primary.address))
        {
            let primary = node.retire(cx);
            self.retired.insert(primary.address.clone(), primary);
        }
    }

    /// Takes the result of a survey. If that failed, the routes that there are stay.
    pub(super) fn adopt(&mut self, shards: Result<Shards, Error>, cx: &mut Context) {
        let is_known = !self.shards.is_empty();
        match shards {
            Ok(shards) => {
                self.retire_unless(|address| shards.iter().any(|(_, it)| it == address), cx);
                for (_, address) in &shards {
                    if self.index_of(address).is_none() {
                        self.add(address.clone(), is_known, cx);
                    }
                }
                self.nodes
                    .sort_by(|a, b| a.primary.address.cmp(&b.primary.address));
                let indexed =
                    |(end, address): &(u16, Address)| Some((*end, self.index_of(address)?));
                self.shards = shards.iter().filter_map(indexed).collect();
                cx.feedback.again.extend(self.unrouted.take_all());
            }
            Err(error) => {
                for job in self.unrouted.take_all() {
                    answer_unrouted(&job, Answer::Failed(Failure::refused(error.clone())), cx);
                }
            }
        }
    }

    /// Forgets the routes, and gives the addresses that they had.
    #[cfg(feature = "cluster")]
    pub(super) fn clear(&mut self, cx: &mut Context) -> Vec<Address> {
        self.shards.clear();
        self.retire_unless(|_| false, cx);
        std::mem::take(&mut self.retired).into_keys().collect()
    }

    /// A slot of each node.
    pub(super) fn sample_slots(&self) -> Vec<u16> {
        let by_node: BTreeMap<_, _> = self
            .shards
            .iter()
            .map(|&(end, node)| (node, end % SLOTS))
            .collect();
        by_node.into_values().collect()
    }
}

pub(super) fn answer_unrouted(job: &Job, answer: Answer, cx: &mut Context) {
    cx.out.events.push(Event::Reply(Reply {
        id: job.request.id,
        sent: Time::ZERO,
        answer,
        intact: Time::NEVER..Time::NEVER,
    }));
}
