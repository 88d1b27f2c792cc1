//! Reading only the messages that meet conditions. One call works for a bounded time.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::wire::Timestamp;
use buslane_bus::{Filter, Org};
use memchr::memmem::Finder;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::PAGE_BYTES;
use crate::envelope::Stored;
use crate::error::{Result, check_count};
use crate::partitions::is_shared;
use crate::topics::{IfAbsent, Topic};
use crate::{MAX_BATCH, Message, Offset, Position, Queue, TopicName};

const MAX_TIME: Duration = Duration::from_secs(2);
const MAX_TEXT_BYTES: usize = 1024;

/// The conditions of a search. A message must meet all that are set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Search {
    /// It lies after this offset.
    pub after: Offset,
    /// It reached the topic at or after this time.
    pub from: Option<Timestamp>,
    /// It is in this state. Without one, it is a message that readers see.
    pub state: Option<SearchState>,
    /// This text is in its payload, a header, its key or a dead letter's reason or last error.
    pub contains: Option<String>,
}

/// A state that a search can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SearchState {
    /// It waits out a publish delay.
    Delayed,
    /// It lies in a dead-letter topic, and is neither redriven nor discarded.
    Waiting,
}

/// What one call of a search found, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueSearchPage)]
#[non_exhaustive]
pub struct SearchPage {
    /// The messages. There may be none though more follow.
    pub messages: Vec<Message>,
    /// The `after` of the following call.
    #[schema(value_type = String)]
    pub next: Offset,
    /// Whether the search has reached the end of the topic.
    pub done: bool,
}

fn contains(message: &Message, text: &Finder<'_>) -> bool {
    let letter = message.dead_letter.iter();
    let reasons = letter.flat_map(|letter| letter.last_error.iter().chain([&letter.reason]));
    let headers = (message.headers.iter()).flat_map(|(name, value)| [name, value]);
    let texts = headers.chain(&message.partition_key).chain(reasons);
    let mut parts = texts
        .map(String::as_bytes)
        .chain([message.payload.as_bytes()]);
    parts.any(|part| text.find(part).is_some())
}

impl Queue {
    /// Finds up to `limit` messages. It takes no lease and moves no group.
    pub async fn search(
        &self,
        org: &Org,
        topic: &TopicName,
        search: &Search,
        limit: usize,
    ) -> Result<SearchPage> {
        check_count("limit", limit, MAX_BATCH)?;
        if let Some(text) = &search.contains {
            check_count("the bytes in contains", text.len(), MAX_TEXT_BYTES)?;
        }
        let find = |topic| self.search_topic(topic, search, limit);
        self.on_topic(org, topic, IfAbsent::Refuse, find).await
    }

    async fn search_topic(
        &self,
        topic: Arc<Topic>,
        search: &Search,
        limit: usize,
    ) -> Result<SearchPage> {
        let mut from = topic.sequence(search.after).saturating_add(1);
        let (is_delayed, mut waiting) = (search.state == Some(SearchState::Delayed), None);
        if search.state == Some(SearchState::Waiting) {
            let letters = waiting.insert(self.waiting_letters(&topic).await?);
            from = from.max(letters.first);
        }
        if let Some(time) = search.from.filter(|_| !is_delayed) {
            from = from.max(self.replayed(&topic, Position::Time(time)).await?.start);
        }
        let subjects = match is_delayed {
            true => topic.slots()?,
            false => topic.shared_filter()?,
        };
        let text = search.contains.as_ref().map(Finder::new);
        let (mut messages, mut bytes) = (Vec::new(), 0);
        let visit = |stored: Stored| {
            let (sequence, size) = (stored.sequence, stored.headers.len() + stored.payload.len());
            let mut message = match is_delayed {
                true => stored.into_delayed_message(&topic),
                false => stored.into_message(&topic),
            };
            if waiting
                .as_ref()
                .is_none_or(|letters| letters.contains(sequence))
                && (!is_delayed || search.from.is_none_or(|time| message.published_at >= time))
                && text.as_ref().is_none_or(|text| contains(&message, text))
            {
                // A payload may be a view of a whole page, which it would keep in memory.
                message.payload.bytes = message.payload.bytes.to_vec().into();
                messages.push(message);
                bytes += size;
            }
            match messages.len() < limit && bytes < PAGE_BYTES {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        };
        let (next, done) = self.walk(&topic, &subjects, from, MAX_TIME, visit).await?;
        Ok(SearchPage {
            messages,
            next: search.after.max(topic.offset(next - 1)),
            done,
        })
    }

    /// Shows `visit` the messages from a sequence on, until it has had enough or `time` is over.
    /// Returns where to go on, and whether no message is left there.
    pub(crate) async fn walk(
        &self,
        topic: &Topic,
        subjects: &Filter,
        mut from: u64,
        time: Duration,
        mut visit: impl FnMut(Stored) -> ControlFlow<()>,
    ) -> Result<(u64, bool)> {
        let permit = self.read_turn(&topic.org).await?;
        let (began, mut limit) = (Instant::now(), MAX_BATCH / 8);
        let skips_redriven = *subjects == topic.shared_filter()?;
        loop {
            let scan = (self.jetstream()).scan(&topic.stream, subjects, from, limit, PAGE_BYTES);
            let page = scan.await?;
            if page.is_empty() {
                return Ok((from, true));
            }
            permit.yield_turn().await;
            let has_enough = page.into_iter().any(|message| {
                from = message.seq + 1;
                (!skips_redriven || is_shared(&message.subject)) && visit(message.into()).is_break()
            });
            if has_enough || began.elapsed() >= time {
                return Ok((from, self.peek_next(topic, subjects, from).await?.is_none()));
            }
            limit = MAX_BATCH.min(2 * limit);
        }
    }
}
