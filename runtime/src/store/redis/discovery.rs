//! The ways to find a deployment's primaries.

#[cfg(feature = "cluster")]
use super::cluster::Cluster;
use super::dial::{Address, Dialer};
#[cfg(feature = "sentinel")]
use super::sentinel::Sentinels;
use crate::Error;
use crate::url::feature_needed;

/// Each primary with the last slot of a range that it serves, in order of slot.
pub(super) type Shards = Vec<(u16, Address)>;

/// The replicas that might take over, as the Sentinels count them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Successors {
    /// Sentinels never forget a dead one.
    pub(super) known: u32,
    pub(super) live: u32,
}

#[derive(Clone)]
pub(crate) enum Discovery {
    Fixed(Address),
    #[cfg(feature = "sentinel")]
    Sentinel(Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(Cluster),
}

impl Discovery {
    #[cfg_attr(
        not(any(feature = "cluster", feature = "sentinel")),
        expect(unused_variables)
    )]
    pub(super) async fn find(&mut self, dialer: &Dialer) -> Result<Shards, Error> {
        match self {
            Self::Fixed(address) => Ok(vec![(u16::MAX, address.clone())]),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => Ok(vec![(u16::MAX, sentinels.primary(dialer).await?)]),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.shards(dialer).await,
        }
    }

    /// Whether the primary can change while the old one gives no sign of it.
    pub(super) fn changes_silently(&self) -> bool {
        self.successors().is_some()
    }

    /// A copy that asks everyone who may know of a failover that is under way.
    pub(super) fn widened(&self) -> Self {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => Self::Sentinel(sentinels.with_peers()),
            other => other.clone(),
        }
    }

    /// `None` without Sentinel.
    pub(super) fn successors(&self) -> Option<Successors> {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => Some(sentinels.successors),
            _ => None,
        }
    }

    /// Takes a fixed address as the first known node of a cluster. Says whether that is a change.
    pub(super) fn become_cluster(&mut self) -> Result<bool, Error> {
        match self {
            #[cfg(feature = "cluster")]
            Self::Fixed(address) => {
                *self = Self::Cluster(Cluster::new(vec![address.clone()]));
                Ok(true)
            }
            _ if cfg!(feature = "cluster") => Ok(false),
            _ => Err(feature_needed("cluster")),
        }
    }
}
