//! What a readiness check reports.

use std::time::Duration;

/// A deployment that has just granted a lock, as [`Locks::check`](crate::Locks::check) found it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// How the primaries are found.
    pub topology: Topology,
    /// The address of each primary.
    pub primaries: Vec<String>,
    /// How long the slowest primary took to answer.
    pub round_trip: Duration,
    /// Each is on only if it is on for every primary.
    pub protections: Vec<Protection>,
}

/// The kinds of deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// This process only.
    Memory,
    /// One address: a server, or a proxy in front of some.
    Single,
    /// A primary that Sentinels name.
    Sentinel,
    /// Redis Cluster.
    Cluster,
}

/// One of the things that keep a lock safe or quick.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// What it is, in a few words.
    pub name: &'static str,
    /// If it is missing: why, and how to get it.
    pub missing: Option<String>,
}

impl Protection {
    pub(crate) fn new(name: &'static str, missing: Option<String>) -> Self {
        Self { name, missing }
    }
}

impl Health {
    /// From each primary's address and protections.
    pub(crate) fn new(
        topology: Topology,
        reports: impl Iterator<Item = (String, Vec<Protection>)>,
    ) -> Self {
        let (primaries, lists): (_, Vec<_>) = reports.unzip();
        let weakest = lists.into_iter().reduce(|all, own| {
            let weaker =
                |(all, own): (Protection, _)| if all.missing.is_some() { all } else { own };
            all.into_iter().zip(own).map(weaker).collect()
        });
        Self {
            topology,
            primaries,
            round_trip: Duration::ZERO,
            protections: weakest.unwrap_or_default(),
        }
    }

    pub(crate) fn of_memory() -> Self {
        Self::new(Topology::Memory, std::iter::empty())
    }
}
