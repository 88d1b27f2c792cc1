//! One message, by its id: finding its copies here, describing it in `status`, and `delete`.
//!
//! The cost does not follow the size of the topic, thanks to `index`. Only two kinds of id are
//! searched for: that of a message which was sent to a backend first, and any in a topic that the
//! first release has written.

mod delete;
mod index;
mod status;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use buslane_bus::Get;

pub(crate) use self::index::{NewCopy, Unindexed};
pub use self::status::{MessageInfo, MessageState, Status};
use crate::engine::try_concurrently;
use crate::envelope::Stored;
use crate::error::{Error, Result, check_count};
use crate::names::Id;
use crate::topics::Topic;
use crate::{MAX_BATCH, Queue};

const MAX_SEARCH_TIME: Duration = Duration::from_secs(10);
const UNFINISHED: Error = Error::BackendUnavailable(
    "this id is in no index, and the topic is too large to search for it; read the topic by time",
);

/// The id of a message that was published to a topic of this incarnation, at this sequence.
#[derive(Clone, Copy)]
struct MessageId {
    topic: Id,
    sequence: u64,
}

impl MessageId {
    /// Reads exactly what [`Topic::message_id`] writes.
    fn parse(text: &str) -> Option<Self> {
        let (topic, digits) = text.split_once('-')?;
        let (topic, sequence) = (topic.parse().ok()?, digits.parse::<u64>().ok()?);
        let is_exact = sequence.to_string() == digits && (1..1 << 62).contains(&sequence);
        is_exact.then_some(Self { topic, sequence })
    }
}

/// Whether a message with this id could be in the topic and not in its index.
fn may_be_unindexed(topic: &Topic, id: &str) -> bool {
    let Some(origin) = id
        .split_once('-')
        .and_then(|(origin, _)| origin.parse::<Id>().ok())
    else {
        return false;
    };
    (origin == topic.record.incarnation || topic.record.takes_dead_letters)
        && (id.contains("-x") || !topic.record.is_indexed)
}

impl Queue {
    /// For each id, the sequences of the copies that the topic holds, oldest first. If it holds
    /// none of one, that is the error.
    pub(crate) async fn locate_all(&self, topic: &Topic, ids: &[String]) -> Result<Vec<Vec<u64>>> {
        check_count("the number of messageIds", ids.len(), MAX_BATCH)?;
        let mut lookups = Vec::new();
        for id in ids {
            lookups.push(self.locate(topic, id));
        }
        let mut found = try_concurrently(lookups).await?;
        let mut sought = HashMap::new();
        for (id, _) in ids.iter().zip(&found).filter(|(_, found)| found.is_empty()) {
            if !may_be_unindexed(topic, id) {
                return Err(Error::no_message(id));
            }
            sought.insert(id.clone(), Vec::new());
        }
        if sought.is_empty() {
            return Ok(found);
        }
        let is_done = Box::pin(self.search_for(topic, &mut sought)).await?;
        for (id, found) in ids.iter().zip(&mut found) {
            found.extend(sought.get(id).into_iter().flatten());
            if found.is_empty() {
                return Err(if is_done {
                    Error::no_message(id)
                } else {
                    UNFINISHED
                });
            }
        }
        Ok(found)
    }

    /// The copies that the id itself and the index lead to.
    async fn locate(&self, topic: &Topic, id: &str) -> Result<Vec<u64>> {
        let Some(id) = MessageId::parse(id) else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        // The original is looked at first, since it goes only after its copy is in the index.
        if id.topic == topic.record.incarnation && self.holds(topic, id.sequence).await? {
            found.push(id.sequence);
        }
        let mut tried = Vec::new();
        loop {
            let indexed = self.indexed(topic, id).await?;
            if indexed == tried {
                return Ok(found);
            }
            for sequence in &indexed {
                if self.holds(topic, *sequence).await? {
                    found.push(*sequence);
                }
            }
            if !found.is_empty() {
                return Ok(found);
            }
            // A delayed message may have moved on between the two reads.
            tried = indexed;
        }
    }

    async fn holds(&self, topic: &Topic, sequence: u64) -> Result<bool> {
        let found = self
            .jetstream()
            .peek(&topic.stream, Get::Sequence(sequence));
        Ok(found.await?.is_some())
    }

    /// Adds the sequences that it finds to each id, and returns whether it saw the whole topic.
    async fn search_for(&self, topic: &Topic, ids: &mut HashMap<String, Vec<u64>>) -> Result<bool> {
        let visit = |stored: Stored| {
            let original = stored.envelope().original;
            if let Some(found) = original.and_then(|(id, _)| ids.get_mut(&id)) {
                found.push(stored.sequence);
            }
            ControlFlow::Continue(())
        };
        let all = topic.space.filter(">")?;
        Ok(self.walk(topic, &all, 1, MAX_SEARCH_TIME, visit).await?.1)
    }

    /// The copy at a sequence with its subject, if it is there and has this id.
    async fn read_copy(
        &self,
        topic: &Topic,
        id: &str,
        sequence: u64,
    ) -> Result<Option<(String, Stored)>> {
        let which = Get::Sequence(sequence);
        let Some(mut found) = self.jetstream().get(&topic.stream, which).await? else {
            return Ok(None);
        };
        let (subject, stored) = (std::mem::take(&mut found.subject), Stored::from(found));
        let original = stored.envelope().original;
        let its_id = original.map_or_else(|| topic.message_id(sequence), |(id, _)| id);
        Ok((its_id == id).then_some((subject, stored)))
    }
}
