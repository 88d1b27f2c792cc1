//! Reading a topic as a stream. A read takes no lease, moves no group and keeps nothing on the bus.
//!
//! History and live messages come the same way, by offset from the stream, so there is no seam
//! between them at which one could be missed or repeated. A publish only rings a bell.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use crate::envelope::Stored;
use crate::error::{Result, check_count, check_duration};
use crate::topics::{IfAbsent, Topic};
use crate::{MAX_BATCH, MAX_WAIT, Message, Offset, Queue, TopicName};

/// A page stops short at about this size, which is what a reader that has stalled costs.
const PAGE_BYTES: usize = 2 * 1024 * 1024;
/// A new subscription takes a moment to reach the other servers of a cluster.
const FIRST_LOOK: Duration = Duration::from_millis(200);
/// A bell is lost when a publisher dies or a connection drops.
const LATER_LOOKS: Duration = Duration::from_secs(3);

/// A run of a topic's messages, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueuePage)]
#[non_exhaustive]
pub struct Page {
    /// The messages. A page may be short though more follow.
    pub messages: Vec<Message>,
    /// The `after` of the following read.
    #[schema(value_type = String)]
    pub next: Offset,
}

impl Queue {
    /// Reads up to `limit` messages after an offset; the default offset lies before the oldest.
    /// It answers as soon as it has one, and with none after `wait` or at shutdown.
    pub async fn read(
        &self,
        org: &Org,
        topic: &TopicName,
        after: Offset,
        limit: usize,
        wait: Duration,
    ) -> Result<Page> {
        check_count("limit", limit, MAX_BATCH)?;
        check_duration("waitMs", wait, Duration::ZERO..=MAX_WAIT)?;
        let deadline = Instant::now() + wait;
        let mut bell = None;
        let mut patience = FIRST_LOOK;
        loop {
            let look = |topic| self.look(topic, after, limit);
            let (page, current) = self.on_topic(org, topic, IfAbsent::Refuse, look).await?;
            let is_over = Instant::now() >= deadline || self.0.shutdown.is_cancelled();
            if is_over || !page.messages.is_empty() {
                return Ok(page);
            }
            match &mut bell {
                None => {
                    bell = Some(
                        self.0
                            .bus
                            .subscribe(&current.publish_signal.clone().into(), None)
                            .await?,
                    )
                }
                Some(subscription) => {
                    let rung =
                        timeout_at(deadline.min(Instant::now() + patience), subscription.recv());
                    if let Some(Ok(None)) = self.0.shutdown.run_until_cancelled(rung).await {
                        return Ok(page);
                    }
                    patience = LATER_LOOKS;
                }
            }
        }
    }

    async fn look(
        &self,
        topic: Arc<Topic>,
        after: Offset,
        limit: usize,
    ) -> Result<(Page, Arc<Topic>)> {
        let (main, from) = (
            topic.main.clone().into(),
            topic.sequence(after).saturating_add(1),
        );
        let stored = self
            .jetstream()
            .scan(&topic.stream, &main, from, limit, PAGE_BYTES)
            .await?;
        let messages: Vec<Message> = stored
            .into_iter()
            .map(|message| Stored::from(message).into_message(&topic))
            .collect();
        let next = messages.last().map_or(after, |message| message.offset);
        Ok((Page { messages, next }, topic))
    }

    /// The offset after which a read sees only what is published from now on.
    pub async fn end(&self, org: &Org, topic: &TopicName) -> Result<Offset> {
        self.on_topic(org, topic, IfAbsent::Refuse, |topic| async move {
            Ok(topic.offset(
                self.jetstream()
                    .stream_info(&topic.stream)
                    .await?
                    .state
                    .last_seq,
            ))
        })
        .await
    }
}
