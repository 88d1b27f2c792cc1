//! Compare-and-set.
//!
//! Invariant: every write names the revision that it follows, and the bus stores it only then. A
//! read beforehand only finds that revision, so no two writes that follow the same one succeed.

use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Bucket, Entry, Error, Key, Operation, Purge, Reserve};
use bytes::Bytes;

use super::{HEADER_BYTES, in_kv_terms};
use crate::quota::estimate::WriteSize;
use crate::{Action, Caller, Refusal};

/// With the longest revision.
const CONDITIONAL_HEADER_BYTES: usize = HEADER_BYTES + 59;
/// How often a write starts again, when others change the key and leave its condition true.
const ATTEMPTS: usize = 32;
const CONTENDED: Refusal = Refusal::OrgBusy("the key keeps changing; try again");

/// What must hold of a key for a write to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// This is its revision. Zero means that it has no value: it is unwritten, expired or deleted.
    Revision(u64),
    /// It has a value.
    HasValue,
}

impl Condition {
    /// The revision that a write must follow, given the key's newest.
    fn check(self, newest: Option<&Entry>) -> Result<u64, Refusal> {
        let revision = newest.map_or(0, |entry| entry.revision);
        let holds = match self {
            Self::Revision(0) => !is_value(newest),
            Self::Revision(expected) => revision == expected,
            Self::HasValue => is_value(newest),
        };
        holds.then_some(revision).ok_or(self.mismatch())
    }

    /// It does not name the key's revision, since the caller may lack the scope to read.
    fn mismatch(self) -> Refusal {
        Refusal::RevisionMismatch(match self {
            Self::Revision(0) => "the key has a value",
            Self::Revision(_) => "that is not the key's revision",
            Self::HasValue => "the key has no value",
        })
    }
}

fn is_value(entry: Option<&Entry>) -> bool {
    entry.is_some_and(|entry| entry.operation == Operation::Put)
}

impl Caller {
    /// Sets a key if `condition` holds, and returns the new revision.
    pub async fn put_key_if(
        &self,
        bucket: &str,
        key: &str,
        value: Bytes,
        condition: Condition,
    ) -> Result<u64, Refusal> {
        self.authorize(Action::Publish)?;
        let (key, name) = (Key::new(key)?, self.bucket_name(bucket)?);
        let admitting = self.admit_value(&name, &key, &value, CONDITIONAL_HEADER_BYTES);
        let _admitted = admitting.await?;
        let bucket = self.services.jetstream.bucket(name);
        let put = |revision| write_after(&bucket, &key, Some(&value), revision);
        if let Condition::Revision(expected) = condition {
            match put(expected).await? {
                Some(revision) => return Ok(revision),
                // A deleted key has no value, but it has a revision.
                None if expected == 0 => {}
                None => return Err(condition.mismatch()),
            }
        }
        for _ in 0..ATTEMPTS {
            let newest = bucket.get(&key).await.map_err(in_kv_terms)?;
            if let Some(revision) = put(condition.check(newest.as_ref())?).await? {
                return Ok(revision);
            }
        }
        Err(CONTENDED)
    }

    /// Deletes a key if `condition` holds. No quota refuses it, and a key that has no value gets no
    /// marker.
    pub async fn delete_key_if(
        &self,
        bucket: &str,
        key: &str,
        condition: Condition,
    ) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        let (key, name) = (Key::new(key)?, self.bucket_name(bucket)?);
        let jetstream = self.services.jetstream.with_reserve(Reserve::Free);
        let (stream, subject) = (name.stream(), name.subject(&key));
        let bucket = jetstream.bucket(name.clone());
        let size = WriteSize::of_message(&subject, CONDITIONAL_HEADER_BYTES, false);
        for _ in 0..ATTEMPTS {
            let newest = bucket.get(&key).await.map_err(in_kv_terms)?;
            let revision = condition.check(newest.as_ref())?;
            if !is_value(newest.as_ref()) {
                return Ok(());
            }
            let admitted = self
                .account
                .admit_marker(size, self.placement_of(&name))
                .await;
            let Some(marker) = write_after(&bucket, &key, None, revision).await? else {
                continue;
            };
            if admitted.is_none() {
                // Beyond the overdraft, the key's history pays for the marker.
                let filter = subject.into();
                let purge = jetstream.purge(&stream, Some(&filter), Purge::Before(marker));
                purge.await.map_err(in_kv_terms)?;
            }
            self.account.ledger.note_change();
            return Ok(());
        }
        Err(CONTENDED)
    }
}

/// Writes a value, or else a marker, unless another write has come after `revision`.
async fn write_after(
    bucket: &Bucket,
    key: &Key,
    value: Option<&Bytes>,
    revision: u64,
) -> Result<Option<u64>, Refusal> {
    let write = || async move {
        match value {
            Some(value) => bucket.put_if(key, value.clone(), revision).await,
            None => bucket.delete_if(key, revision).await,
        }
    };
    let is_too_large = |error: &Error| error.code() == Some(ErrorCode::MESSAGE_TOO_LARGE);
    let mut outcome = write().await;
    if outcome.as_ref().is_err_and(is_too_large) {
        let making_room = Box::pin(bucket.make_room_for_conditions());
        making_room.await.map_err(in_kv_terms)?;
        outcome = write().await;
    }
    outcome.map_err(in_kv_terms)
}
