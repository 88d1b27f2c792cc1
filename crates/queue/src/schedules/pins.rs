//! Pins: how a topic's retention finds the ticks that are claimed and not ended.
//!
//! Invariant: a pin is written after its claim and before its message. So when retention has seen
//! a message and then finds no pin, or no claim, nobody will look for that message.
//!
//! A pin is the key `pin.<topic's incarnation>.<schedule's id>`, and holds the schedule's name.

use buslane_bus::Org;
use buslane_bus::coordination::Entry;
use bytes::Bytes;

use super::catalog::Key;
use super::settings::ScheduleName;
use crate::Queue;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::names::Id;
use crate::topics::Topic;

impl Queue {
    /// Returns the pin's revision.
    pub(super) async fn pin(&self, key: &Key, schedule: Id, incarnation: Id) -> Result<u64> {
        let pin = format!("pin.{incarnation}.{schedule}");
        Ok(self.state(&key.org)?.put(&pin, &key.name).await?)
    }

    /// Does not wait. Retention removes a pin that is left behind.
    pub(super) fn unpin(&self, org: &Org, pin: Option<u64>) {
        if let (Ok(state), Some(revision)) = (self.state(org), pin) {
            (self.0.tasks).spawn(async move { drop(state.remove(revision).await) });
        }
    }

    /// Lowers `horizon` to spare the messages of unfinished ticks. Call it after finding that horizon.
    pub(crate) async fn spare_pinned(&self, topic: &Topic, mut horizon: u64) -> Result<u64> {
        #[cfg(test)]
        if super::SWITCHED_OFF.get() == Some(super::Safeguard::Pins) {
            return Ok(horizon);
        }
        let pins = format!("pin.{}.*", topic.record.incarnation);
        let (state, mut after) = (self.state(&topic.org)?, 0);
        // A later pin is for a later message, so this need not keep up with a busy topic.
        let newest = state.newest::<ScheduleName>(&pins).await?;
        let last = newest.map_or(0, |pin| pin.revision);
        while after < last {
            let page = state.page(&pins, after).await?;
            after = page.last().map_or(last, |pin| pin.revision);
            let reads = page.into_iter().map(|pin| self.pinned_from(topic, pin));
            let firsts = try_concurrently(reads.collect()).await?;
            horizon = firsts.into_iter().flatten().fold(horizon, u64::min);
        }
        Ok(horizon)
    }

    /// The first sequence that a pin holds. One whose claim has ended is removed.
    async fn pinned_from(&self, topic: &Topic, pin: Entry<Bytes>) -> Result<Option<u64>> {
        let pin = pin.parse::<ScheduleName>()?;
        let schedule = self
            .load_schedule(&Key::new(&topic.org, &pin.value))
            .await?;
        let claim = schedule.and_then(|entry| entry.value.claim);
        let claim = claim.filter(|claim| claim.incarnation == topic.record.incarnation);
        if claim.is_none() {
            self.state(&topic.org)?.remove(pin.revision).await?;
        }
        Ok(claim.map(|claim| claim.after + 1))
    }
}
