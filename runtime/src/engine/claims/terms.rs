//! What a caller asks for, and the times that follow from it.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::store::{Share, Token};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) share: Share,
    pub(crate) ttl: Duration,
    /// `Duration::MAX` for no limit.
    pub(crate) max_hold: Duration,
    pub(crate) min_hold: Duration,
    pub(crate) for_record: bool,
    /// One of several keys: `max_hold` and `min_hold` start once the caller has them all.
    pub(crate) one_of_many: bool,
    /// The caller's own words for who it is.
    pub(crate) owner: Option<Arc<str>>,
    /// Whether `wait` also rides out an outage that is longer than the time limit.
    pub(crate) wait_covers_outage: bool,
    /// The token of a hold to take over, in place of waiting for the key.
    pub(crate) resumes: Option<Token>,
}

impl Terms {
    pub(crate) const DEFAULT: Self = Self {
        share: Share::EXCLUSIVE,
        ttl: Duration::from_secs(30),
        max_hold: Duration::MAX,
        min_hold: Duration::ZERO,
        for_record: false,
        one_of_many: false,
        owner: None,
        wait_covers_outage: true,
        resumes: None,
    };

    pub(crate) fn limits_hold(&self) -> bool {
        self.max_hold != Duration::MAX || !self.min_hold.is_zero()
    }

    /// The life to give the key once it has been held for `held`.
    pub(super) fn life(&self, held: Duration) -> Duration {
        let wanted = self.ttl.max(self.min_hold.saturating_sub(held));
        wanted.min(self.max_hold.saturating_sub(held))
    }

    /// Whether a holder on these terms may give its token straight to a waiter on `other`.
    pub(super) fn passes_to(&self, other: &Self) -> bool {
        let plain = |terms: &Self| {
            terms.share == Share::EXCLUSIVE && !terms.for_record && !terms.limits_hold()
        };
        plain(self) && plain(other) && self.ttl == other.ttl && self.owner == other.owner
    }
}

/// Until when a key can be relied on whose `life` began no earlier than `sent`. The margin covers
/// a server clock that runs 1% fast, its rounding to milliseconds, and a late timer here.
pub(super) fn trusted_until(sent: Time, life: Duration) -> Time {
    let margin = life / 100 + (life / 10).min(Duration::from_millis(10));
    sent + (life - margin)
}
