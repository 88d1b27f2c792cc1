//! Publishing one tick: claim it, pin the topic's end, send the message, and end the claim.

use buslane_bus::Reserve;

use super::catalog::Key;
use super::record::{Claim, Ending, Record};
use crate::error::{Error, Result};
use crate::names::Id;
use crate::retries::Retries;
use crate::topics::IfAbsent;
use crate::{NewMessage, Queue, clock};

/// The holder of a claim that is older than this no longer sends its message.
const SEND_WITHIN_MS: u64 = 10_000;

/// One instance's try at a tick, with the schedule as that instance last read or wrote it.
pub(super) struct Attempt<'a> {
    pub(super) queue: &'a Queue,
    pub(super) key: &'a Key,
    pub(super) record: Record,
    revision: u64,
    /// The revision of the pin that it has set.
    pin: Option<u64>,
}

/// Whether the message has not been stored, and a retry is no more likely to store it.
fn is_refusal(error: &Error) -> bool {
    error.status() < 500
        || error.is_out_of_space()
        || matches!(error, Error::Damaged | Error::BackendUnavailable(_))
}

impl Queue {
    /// Does what is due, and returns the time at which more will be.
    pub(super) async fn advance_schedule(&self, key: &Key, id: Id) -> Result<Option<u64>> {
        let entry = self.load_schedule(key).await?;
        let Some(entry) = entry.filter(|entry| entry.value.id == id) else {
            return Ok(None);
        };
        let attempt = Attempt {
            queue: self,
            key,
            record: entry.value,
            revision: entry.revision,
            pin: None,
        };
        if let Some(claim) = attempt.record.claim.clone() {
            return Box::pin(attempt.take_over(claim)).await;
        }
        match attempt.record.due_tick(self.now())? {
            Some(tick) => attempt.publish(tick).await,
            None => Ok(attempt.record.next_tick),
        }
    }
}

impl Attempt<'_> {
    /// Returns the next tick. After an error the claim may stand, for the next run to take over.
    pub(super) async fn publish(mut self, tick: u64) -> Result<Option<u64>> {
        let (queue, key, topic) = (self.queue, self.key, self.record.topic.clone());
        let mut message = self.record.message(&key.name, clock::timestamp(tick))?;
        message.own_dedup_id = Some(format!("tick.{}.{tick}", self.record.id));
        let send = self.claim_and_send(tick, message.clone());
        let ending = match queue.with_admission(&key.org, &topic, &message, send).await {
            Ok(()) => Ending::Published,
            // Noting the same again at every tick would use up the disk's reserve.
            Err(error)
                if error.is_out_of_space()
                    && self.record.claim.is_none()
                    && self.record.last_error == Some(error.to_string()) =>
            {
                return Ok(self.record.timetable()?.next_after(tick));
            }
            Err(error) if is_refusal(&error) => Ending::Refused(error.to_string()),
            Err(error) => return Err(error),
        };
        self.end(tick, ending).await
    }

    async fn claim_and_send(&mut self, tick: u64, message: NewMessage) -> Result<()> {
        let (queue, key) = (self.queue, self.key);
        let claim = queue.on_topic(
            &key.org,
            &self.record.topic,
            IfAbsent::Create,
            |topic| async move {
                let info = queue.jetstream().stream_info(&topic.stream).await?;
                Ok(Claim {
                    tick,
                    claimed_at: queue.now(),
                    topic: topic.name.clone(),
                    incarnation: topic.record.incarnation,
                    after: info.state.last_seq,
                })
            },
        );
        let claim = claim.await?;
        let mut record = self.record.clone();
        record.begin(claim.clone());
        self.revision = (queue.write_schedule(key, &record, self.revision, None)).await?;
        self.record = record;
        self.pin = Some(queue.pin(key, self.record.id, claim.incarnation).await?);
        if queue.now() > claim.claimed_at + SEND_WITHIN_MS {
            return Err(Error::Contended);
        }
        (queue.publish(&key.org, &claim.topic, message).await).map(drop)
    }

    /// Stores what became of a tick, and returns the next.
    pub(super) async fn end(mut self, tick: u64, ending: Ending) -> Result<Option<u64>> {
        let (queue, key, claim) = (self.queue, self.key, self.record.claim.clone());
        let mut retries = Retries::new();
        loop {
            self.record.end(tick, ending.clone())?;
            let reserve = Some(Reserve::Settle);
            match (queue.write_schedule(key, &self.record, self.revision, reserve)).await {
                Ok(_) => break,
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                Err(error) => return Err(error),
            }
            // The owner may have changed the settings. Anything else is for a new run to judge.
            let entry = queue.load_schedule(key).await?;
            let entry = entry.filter(|entry| claim.is_some() && entry.value.claim == claim);
            let entry = entry.ok_or(Error::Contended)?;
            (self.record, self.revision) = (entry.value, entry.revision);
        }
        queue.unpin(&key.org, self.pin);
        Ok(self.record.next_tick)
    }
}
