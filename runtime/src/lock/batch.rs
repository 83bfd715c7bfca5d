//! Claiming many keys at once, each for itself: a key that is taken holds no other up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::DropGuard;

use bytes::Bytes;

use super::one_or_many::OneOrMany;
use super::{Guard, Lease, LockRequest};
use crate::engine::{ClaimStatus, CloseAction};
use crate::key::Key;
use crate::observe::{self, Meter};
use crate::{Error, ErrorKind};

/// For each key, the record at it, or `None` if it was granted.
type Verdicts<'k> = BTreeMap<&'k Key, Result<Option<Bytes>, Error>>;

impl LockRequest {
    /// Asks for every key without waiting, so no two callers can wait for each other. One guard
    /// holds all that were granted. Fails, holding none, if the store does.
    pub(crate) async fn try_each<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Key>,
    ) -> Result<(Verdicts<'k>, Option<Guard>), Error> {
        let mut meter = Meter::start(self.template);
        let claimed = self.claim_each(keys.into_iter().collect()).await;
        let (verdicts, lease) = claimed.inspect_err(|error| {
            meter.failed(error);
            observe::refused(self.template, error);
        })?;
        if lease.handles.is_empty() {
            match verdicts.values().find_map(|verdict| verdict.as_ref().err()) {
                Some(error) => meter.failed(error),
                None => meter.replayed(),
            }
            return Ok((verdicts, None));
        }
        Ok((verdicts, Some(Guard::new(lease, self.terms.ttl, meter))))
    }

    async fn claim_each<'k>(
        &self,
        keys: BTreeSet<&'k Key>,
    ) -> Result<(Verdicts<'k>, Lease), Error> {
        self.keys.as_ref().map_err(Error::clone)?;
        let (engine, terms) = (self.locks.engine(), self.checked_terms()?);
        let handles = engine.open_all(keys.iter().copied(), &terms)?;
        let handles = DropGuard::new(handles, |open| engine.close(&open, &CloseAction::Unused));

        let (mut verdicts, mut granted) = (Verdicts::new(), Vec::new());
        for (key, handle) in keys.into_iter().zip(handles.iter()) {
            let verdict = handle.until(|status| match status {
                ClaimStatus::Waiting => None,
                ClaimStatus::Refused(error) => Some(Err(error.clone())),
                ClaimStatus::Recorded(body) => Some(Ok(Some(body.clone()))),
                _ => Some(Ok(None)),
            });
            let verdict = verdict.await;
            match &verdict {
                Ok(None) => granted.push(handle.clone()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Config) =>
                {
                    return Err(error.clone().with_key(self.locks.unprefixed(key)));
                }
                _ => {}
            }
            verdicts.insert(key, verdict);
        }
        DropGuard::dismiss(handles);
        let lease = Lease {
            locks: self.locks.clone(),
            handles: OneOrMany::Many(granted.into()),
        };
        Ok((verdicts, lease))
    }
}
