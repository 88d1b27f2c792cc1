//! Finishing a tick whose claim still stands: its holder has crashed, lost the bus, or is slow.
//!
//! | The tick | So it is |
//! |---|---|
//! | Is no longer the one to publish, or its topic has gone | Abandoned |
//! | Has its message in the topic | Ended as published |
//! | Has none | Claimed anew and sent, once the first holder's message cannot be stored beside it |

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::age;
use buslane_bus::wire::Nanoseconds;

use super::record::{Claim, Ending};
use super::tick::Attempt;
use super::{NAME_HEADER, TICK_HEADER};
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::topics::{IfAbsent, Topic};
use crate::{MAX_BATCH, clock};

/// For this long a claim is left to its holder, and looked at every `POLL_MS`.
const GRACE_MS: u64 = 1000;
const POLL_MS: u64 = 50;
/// By this time after a claim, its holder's publish has been stored or has failed.
const IN_FLIGHT_MS: u64 = 30_000;
const PAGE_BYTES: usize = 1 << 20;

enum Finding {
    Stored,
    /// Whether the topic would drop the second of two messages that are both on their way.
    Missing {
        drops_repeats: bool,
    },
    TopicGone,
}

fn drops_repeats(topic: &Topic) -> bool {
    let window = topic.record.stream_config().duplicate_window;
    let long_enough = Nanoseconds::from(Duration::from_millis(2 * IN_FLIGHT_MS));
    let bound = topic.record.binding.as_ref();
    window.0 >= long_enough.0 && !bound.is_some_and(|bound| bound.binding.direction.sends())
}

impl Attempt<'_> {
    /// Returns when to run next.
    pub(super) async fn take_over(self, claim: Claim) -> Result<Option<u64>> {
        let (queue, org, now) = (self.queue, self.key.org.clone(), self.queue.now());
        let held = age(clock::timestamp(claim.claimed_at), clock::timestamp(now));
        let held_ms = held.map_or(u64::MAX, clock::milliseconds);
        if held_ms < GRACE_MS {
            return Ok(Some(now + POLL_MS));
        }
        let is_wanted = self.record.topic == claim.topic
            && self.record.due_tick(now.max(claim.tick))? == Some(claim.tick);
        let finding = match is_wanted {
            true => Some(self.find_message(&claim).await?),
            false => None,
        };
        let next = match finding {
            Some(Finding::Missing { drops_repeats })
                if drops_repeats || held_ms >= IN_FLIGHT_MS =>
            {
                self.publish(claim.tick).await?
            }
            Some(Finding::Missing { .. }) => return Ok(Some(now + GRACE_MS)),
            Some(Finding::Stored) => self.end(claim.tick, Ending::Published).await?,
            Some(Finding::TopicGone) | None => self.end(claim.tick, Ending::Abandoned).await?,
        };
        // Retention may have stopped at the pin, and removes it.
        if let Ok(Some(topic)) = queue.find(&org, &claim.topic).await {
            queue.schedule_maintenance(topic);
        }
        Ok(next)
    }

    async fn find_message(&self, claim: &Claim) -> Result<Finding> {
        let search = |topic: Arc<Topic>| async move {
            if topic.record.incarnation != claim.incarnation {
                // The cached record may be the older of the two.
                let current = self.queue.load(&topic.org, &topic.name).await?;
                return match current.is_some_and(|now| now.record.incarnation == claim.incarnation)
                {
                    true => Err(Error::Contended),
                    false => Ok(Finding::TopicGone),
                };
            }
            Ok(match self.is_stored(&topic, claim).await? {
                true => Finding::Stored,
                false => Finding::Missing {
                    drops_repeats: drops_repeats(&topic),
                },
            })
        };
        let org = &self.key.org;
        match (self
            .queue
            .on_topic(org, &claim.topic, IfAbsent::Refuse, search))
        .await
        {
            Err(Error::TopicNotFound) => Ok(Finding::TopicGone),
            outcome => outcome,
        }
    }

    /// Reads what the topic has stored since the claim.
    async fn is_stored(&self, topic: &Topic, claim: &Claim) -> Result<bool> {
        #[cfg(test)]
        if super::SWITCHED_OFF.get() == Some(super::Safeguard::Search) {
            return Ok(false);
        }
        let (jetstream, log) = (self.queue.jetstream(), topic.log()?);
        let (name, tick) = (
            self.key.name.to_string(),
            clock::timestamp(claim.tick).to_string(),
        );
        let last = jetstream.stream_info(&topic.stream).await?.state.last_seq;
        let mut from = claim.after + 1;
        while from <= last {
            let page = jetstream.scan(&topic.stream, &log, from, MAX_BATCH, PAGE_BYTES);
            let page = page.await?;
            from = page.last().map_or(last, |stored| stored.seq) + 1;
            for stored in page {
                let headers = Stored::from(stored).into_message(topic).headers;
                if headers.get(NAME_HEADER) == Some(&name)
                    && headers.get(TICK_HEADER) == Some(&tick)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
