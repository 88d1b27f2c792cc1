//! Reading a topic as a stream. A read takes no lease, moves no group and keeps nothing on the bus.
//!
//! History and live messages come the same way, by offset from the stream, so none can be missed or
//! repeated between them. A publish only sends a signal, on which waiting readers read again.
//!
//! Readers share their work, so that its cost follows the messages and not the number of readers.
//!
//! | Module | Job |
//! |---|---|
//! | `follower` | One reader's place |
//! | `fetch` | One read of the bus for all readers at a position, within the org's limits |
//! | `watch` | One subscription for all that wait at a topic's end, and waking them a few at a time |
//! | `page`, `cache` | What was read, with its encodings, and keeping it for a moment |
//! | `search` | Reading only the messages that meet conditions |

mod cache;
mod fetch;
mod follower;
mod in_use;
mod page;
mod search;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use buslane_bus::Org;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) use self::fetch::{PAGE_BYTES, Readers};
pub use self::follower::{Follower, SharedMessages};
pub use self::search::{Search, SearchPage, SearchState};
use crate::error::Result;
use crate::topics::IfAbsent;
use crate::{Message, Offset, Queue, TopicName};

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
        let mut follower = self.follow(org, topic, after);
        follower.accepts_fewer = false;
        let messages = follower.next(limit, wait).await?;
        Ok(Page {
            messages: messages.as_slice().to_vec(),
            next: follower.offset(),
        })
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
