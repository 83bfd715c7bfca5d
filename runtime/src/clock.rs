//! The monotonic clock that deadlines are kept on.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds from an arbitrary start. Arithmetic saturates, so "forever" needs no special case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// Over a year, so that there is a past to count back into just after a boot.
    const ORIGIN: Self = Self(1 << 55);

    /// Counts time spent in suspend, as the key's expiry in Redis does. `Instant` does not.
    #[cfg(unix)]
    pub(crate) fn now() -> Self {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let clock = rustix::time::ClockId::Boottime;
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        let clock = rustix::time::ClockId::Monotonic;
        Self::ORIGIN + Duration::try_from(rustix::time::clock_gettime(clock)).unwrap_or_default()
    }

    #[cfg(not(unix))]
    pub(crate) fn now() -> Self {
        use std::{sync::LazyLock, time::Instant};
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self::ORIGIN + START.elapsed()
    }

    /// The next multiple of `step`. Work that is due on a shared grid travels in one batch.
    pub(crate) fn next_tick(self, step: Duration) -> Self {
        let step = nanos(step).max(1);
        Self((self.0 - self.0 % step).saturating_add(step))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
