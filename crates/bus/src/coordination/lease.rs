//! One owner among instances: whoever last wrote a key, for as long as it keeps writing it.
//!
//! An owner that stalls can overlap with the next for a moment, so the work must be safe to repeat.

use std::time::Duration;

use buslane_wire::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{ABSENT, State, age};
use crate::{Error, Reserve};

/// A lease on one key of a [`State`]. The key's value is the owner's to choose.
pub struct Lease {
    state: State,
    key: String,
    duration: Duration,
    /// The revision that this instance last wrote.
    revision: u64,
}

/// A lease that was stamped in the future has ended, or a dead owner would hold it until then.
fn is_running(written_at: Timestamp, duration: Duration, now: Timestamp) -> bool {
    age(written_at, now).is_some_and(|age| age < duration)
}

impl Lease {
    /// A lease that ends `duration` after its last renewal. This sends nothing.
    pub fn new(state: State, key: String, duration: Duration) -> Self {
        Self {
            state: state.with_reserve(Reserve::Settle),
            key,
            duration,
            revision: ABSENT,
        }
    }

    /// The value that the current owner wrote, if there is an owner.
    pub async fn owner<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        Ok(self.read().await?.0)
    }

    /// Takes the lease by writing `value`, unless it has an owner that `may_replace` does not
    /// give up. Returns whether this instance now has it.
    pub async fn acquire<T: Serialize + DeserializeOwned>(
        &mut self,
        value: &T,
        may_replace: impl FnOnce(&T) -> bool,
    ) -> Result<bool, Error> {
        let (owner, revision) = self.read().await?;
        if owner.is_some_and(|owner| !may_replace(&owner)) {
            return Ok(false);
        }
        self.revision = revision;
        self.write(value).await
    }

    /// Renews an acquired lease until `end` is cancelled, and then releases it. If a renewal
    /// fails, it cancels `end`. Each renewal writes what `value` makes of `status`, and a change
    /// of `status` causes one at once.
    pub async fn hold<Status, T: Serialize>(
        mut self,
        end: &CancellationToken,
        mut status: watch::Receiver<Status>,
        value: impl Fn(&Status) -> T,
    ) {
        loop {
            tokio::select! {
                biased;
                () = end.cancelled() => break,
                Ok(()) = status.changed() => {}
                () = sleep(self.duration / 3) => {}
            }
            let value = value(&status.borrow_and_update());
            if !self.write(&value).await.unwrap_or(false) {
                end.cancel();
            }
        }
        // If this fails, the lease runs out by itself.
        drop(self.state.remove(self.revision).await);
    }

    async fn read<T: DeserializeOwned>(&self) -> Result<(Option<T>, u64), Error> {
        let Some(entry) = self.state.newest::<T>(&self.key).await? else {
            return Ok((None, ABSENT));
        };
        let is_held = is_running(entry.written_at, self.duration, self.state.now());
        Ok((is_held.then_some(entry.value), entry.revision))
    }

    async fn write(&mut self, value: &impl Serialize) -> Result<bool, Error> {
        let written = self.state.put_if(&self.key, value, self.revision).await?;
        self.revision = written.unwrap_or(self.revision);
        Ok(written.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_after_its_duration_or_if_its_stamp_is_from_a_wrong_clock() {
        let at = |second: i64| Timestamp::from_unix_nanoseconds(second * 1_000_000_000);
        let running = |written| is_running(at(written), Duration::from_secs(6), at(100));
        assert_eq!(
            [94, 95, 100, 102, 86_500].map(running),
            [false, true, true, true, false]
        );
    }
}
