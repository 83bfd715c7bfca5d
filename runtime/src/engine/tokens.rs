//! Random tokens, straight from the operating system.

use std::time::Duration;

use crate::Error;
use crate::clock::Time;
use crate::store::Token;

/// Spare tokens are thrown away after this long, so that copies of a machine's snapshot, which
/// would share them, find them stale.
const FRESH: Duration = Duration::from_millis(5);

/// One system call draws several. A forked child cannot use its parent's engine, nor so its tokens.
#[derive(Default)]
pub(super) struct Tokens {
    spare: [[u8; 16]; 16],
    left: usize,
    fresh_until: Time,
}

impl Tokens {
    pub(super) fn draw(&mut self, now: Time) -> Result<Token, Error> {
        if self.left == 0 || now >= self.fresh_until {
            fill(self.spare.as_flattened_mut())?;
            (self.left, self.fresh_until) = (self.spare.len(), now + FRESH);
        }
        self.left -= 1;
        Ok(uuid::Builder::from_random_bytes(self.spare[self.left]).into_uuid())
    }
}

pub(crate) fn random_token() -> Result<Token, Error> {
    Tokens::default().draw(Time::ZERO)
}

fn fill(bytes: &mut [u8]) -> Result<(), Error> {
    getrandom::fill(bytes).map_err(|error| {
        Error::unavailable(format!(
            "the operating system gives no random numbers: {error}"
        ))
    })
}
