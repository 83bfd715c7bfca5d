//! The ways to find a deployment's primaries.

#[cfg(feature = "cluster")]
use super::cluster::Cluster;
use super::dial::{Address, Dialer};
#[cfg(feature = "sentinel")]
use super::sentinel::Sentinels;
use crate::Error;

/// Each primary with the last slot of a range that it serves, in order of slot.
pub(super) type Shards = Vec<(u16, Address)>;

#[derive(Clone)]
pub(crate) enum Discovery {
    Fixed(Address),
    #[cfg(feature = "sentinel")]
    Sentinel(Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(Cluster),
}

pub(super) fn feature_needed(feature: &str) -> Error {
    Error::config(format!(
        "this Redis deployment needs fnlock's `{feature}` feature; turn it on in Cargo.toml"
    ))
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

    /// Where it can, the number of replicas that might take over.
    pub(super) fn successors(&self) -> Option<u32> {
        match self {
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => Some(sentinels.replicas),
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
