//! What the Sentinels, or a cluster's primaries, say of each primary and its replicas.

use std::collections::BTreeMap;

use super::address::Address;
use crate::clock::Time;

/// Each primary with the last slot of a range that it serves, in order of slot.
pub(super) type Shards = Vec<(u16, Address)>;

/// One voter's view of one primary.
#[derive(Clone)]
pub(super) struct Opinion {
    pub(super) primary: Address,
    /// It takes the primary to be up, and is not replacing it.
    pub(super) vouches: bool,
    /// No later than it last heard from the primary.
    pub(super) heard_at: Time,
    pub(super) replicas: Vec<Replica>,
}

#[derive(Clone)]
pub(super) struct Replica {
    pub(super) address: Address,
    pub(super) is_up: bool,
    /// It is down for good, and not just between two connections.
    pub(super) is_given_up: bool,
    /// It is up, or may only have stalled.
    pub(super) was_just_up: bool,
    /// It says that it is a primary itself.
    pub(super) is_rival: bool,
    /// The lowest is promoted first. `None` if it would not be, or does not follow this primary.
    pub(super) priority: Option<u32>,
}

/// All the opinions of one primary, taken together.
#[derive(Clone, Default)]
pub(super) struct Backing {
    pub(super) has_majority: bool,
    pub(super) is_unanimous: bool,
    /// A majority has heard from the primary since then.
    pub(super) heard_at: Time,
    /// Its replicas, dead ones included.
    pub(super) known: u32,
    /// Those that some voter can reach.
    pub(super) reachable: u32,
    /// Those that some voter has not given up.
    pub(super) possible: u32,
    pub(super) has_rival: bool,
    /// Those that would be promoted first.
    pub(super) heirs: Vec<Address>,
}

#[derive(Default)]
pub(crate) struct Census {
    /// When all the voters were last asked. Zero if only some were.
    pub(super) asked_at: Time,
    pub(super) taken_at: Time,
    backings: BTreeMap<Address, Backing>,
}

impl Census {
    /// `opinions` has at most one from each of the `voters` for each primary.
    #[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), allow(dead_code))]
    pub(super) fn new(asked_at: Time, voters: usize, opinions: Vec<Opinion>) -> Self {
        let mut by_primary = BTreeMap::<_, Vec<_>>::new();
        for opinion in opinions {
            let all = by_primary.entry(opinion.primary.clone()).or_default();
            all.push(opinion);
        }
        let tally = |(primary, all): (_, Vec<_>)| (primary, Backing::new(voters, &all));
        Self {
            asked_at,
            taken_at: Time::ZERO,
            backings: by_primary.into_iter().map(tally).collect(),
        }
    }

    /// Replicas that were known stay known while no voter can be heard.
    pub(super) fn update(&mut self, mut new: Self, now: Time) {
        if new.backings.is_empty() {
            let unbacked = |(primary, old): (&Address, &Backing)| {
                (
                    primary.clone(),
                    Backing {
                        known: old.known,
                        ..Backing::default()
                    },
                )
            };
            new.backings = self.backings.iter().map(unbacked).collect();
        }
        new.taken_at = now;
        *self = new;
    }

    pub(super) fn backing(&self, primary: &Address) -> Option<&Backing> {
        self.backings.get(primary)
    }
}

impl Backing {
    fn new(voters: usize, opinions: &[Opinion]) -> Self {
        let vouching = opinions.iter().filter(|opinion| opinion.vouches);
        let mut heard: Vec<_> = vouching.map(|opinion| opinion.heard_at).collect();
        heard.sort_unstable_by(|a, b| b.cmp(a));
        let most = |count: fn(&Replica) -> bool| {
            let counts = opinions
                .iter()
                .map(|it| it.replicas.iter().filter(|it| count(it)).count());
            u32::try_from(counts.max().unwrap_or(0)).unwrap_or(u32::MAX)
        };
        let all = || opinions.iter().flat_map(|it| &it.replicas);
        let best_of = |counts: fn(&Replica) -> bool| {
            all()
                .filter(|it| counts(it))
                .filter_map(|it| it.priority)
                .min()
        };
        // One that has stalled is promoted if it comes back in time and ranks above all that are up.
        let (best_up, best) = (
            best_of(|it| it.is_up),
            best_of(|it| it.is_up || it.was_just_up),
        );
        let heirs = all()
            .filter(|it| best_up.is_some() && it.priority == best && (it.is_up || best != best_up));
        let mut heirs: Vec<_> = heirs.map(|replica| replica.address.clone()).collect();
        heirs.sort_unstable();
        heirs.dedup();
        Self {
            has_majority: heard.len() > voters / 2,
            is_unanimous: heard.len() >= voters,
            heard_at: heard.get(voters / 2).copied().unwrap_or_default(),
            known: most(|_| true),
            reachable: most(|replica| replica.is_up),
            possible: most(|replica| !replica.is_given_up),
            has_rival: most(|replica| replica.is_rival) > 0,
            heirs,
        }
    }
}
