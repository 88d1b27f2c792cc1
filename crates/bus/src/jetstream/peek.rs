//! Finding a message without moving its payload.
//!
//! A buslane node answers from its index. nats-server has no such request, so there the first of
//! these ways that applies is used:
//!
//! 1. The stream's info, which shows when nothing matches, and gives its first and last times.
//! 2. A plain get, while the stream's messages are small.
//! 3. A short-lived `headers_only` consumer.

use std::num::NonZeroUsize;
use std::time::Duration;

use buslane_wire::Timestamp;
use buslane_wire::jetstream::{
    AckPolicy, ConsumerAction, ConsumerConfig, ConsumerInfo, CreateConsumerRequest, DeliverPolicy,
    RetentionPolicy, StoredMessage, StreamState,
};
use buslane_wire::subject;
use lru::LruCache;
use parking_lot::Mutex;

use super::{Get, JetStream, Pull, api_request};
use crate::port::random_word;
use crate::{ConsumerName, Error, Filter, StreamName};

/// Moving a message of this size costs a cluster less than making a consumer does.
const SMALL_BYTES: u64 = 128 * 1024;
const REMEMBERED_STREAMS: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");
/// The server removes a consumer after this long, if this process cannot.
const CONSUMER_LIFETIME: Duration = Duration::from_secs(10);

/// Where a message lies, and when it was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its place in the stream.
    pub sequence: u64,
    /// When it was stored.
    pub time: Timestamp,
}

impl Metadata {
    fn of(message: StoredMessage) -> Self {
        Self {
            sequence: message.seq,
            time: message.time,
        }
    }
}

/// For streams whose messages are small on average: a large message that a peek has met there.
pub(super) struct LargeMessages(Mutex<LruCache<StreamName, u64>>);

impl Default for LargeMessages {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED_STREAMS)))
    }
}

impl LargeMessages {
    fn are_likely(&self, stream: &StreamName, state: &StreamState) -> bool {
        let is_held = |sequence: &u64| (state.first_seq..=state.last_seq).contains(sequence);
        state.bytes / state.messages.max(1) > SMALL_BYTES
            || self.0.lock().get(stream).is_some_and(is_held)
    }
}

impl JetStream {
    /// Like [`Self::get`], for a caller that needs only the message's sequence and time.
    pub async fn peek(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<Option<Metadata>, Error> {
        match (self.bus.nats_hints(), which) {
            (_, Get::Sequence(0)) => self.stream_info(stream).await.map(|_| None),
            (Some(hints), _) => Box::pin(self.peek_on_nats(stream, which, &hints.large)).await,
            (None, _) => Ok((self.get_from_node(stream, which, true).await?).map(Metadata::of)),
        }
    }

    async fn peek_on_nats(
        &self,
        stream: &StreamName,
        which: Get<'_>,
        large: &LargeMessages,
    ) -> Result<Option<Metadata>, Error> {
        // A pattern's subjects could make the info as large as a payload.
        let subject = filter_of(which).filter(|filter| subject::is_literal(filter.as_str()));
        let info = match subject {
            Some(subject) => self.stream_info_with_subjects(stream, subject).await?,
            None => self.stream_info(stream).await?,
        };
        let state = &info.state;
        let matches = match which {
            Get::Sequence(_) => Some(state.messages),
            _ => subject.map(|_| state.subjects.values().sum()),
        };
        if let Some(answer) = answer_from_state(state, matches, which) {
            return Ok(answer);
        }
        // Under any other retention, a consumer changes what the stream keeps.
        if info.config.retention == RetentionPolicy::Limits && large.are_likely(stream, state) {
            match self.peek_by_consumer(stream, which).await {
                Ok(Some(found)) => return Ok(Some(found)),
                Err(error) if error.code().is_none() => return Err(error),
                // The leader confirms that there is none, or answers in place of a refused consumer.
                Ok(None) | Err(_) => {}
            }
        }
        let found = self.get(stream, which).await?;
        if let Some(found) = found
            .as_ref()
            .filter(|one| one.data.len() as u64 > SMALL_BYTES)
        {
            large.0.lock().put(stream.clone(), found.seq);
        }
        Ok(found.map(Metadata::of))
    }

    /// The consumer may be placed on a replica that lags, and so miss the newest messages. `None`
    /// therefore means only that it found nothing certain.
    async fn peek_by_consumer(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<Option<Metadata>, Error> {
        let name = self.create_header_reader(stream, which).await?;
        let pull = Pull {
            batch: 1,
            max_bytes: usize::MAX,
            wait: Duration::ZERO,
        };
        let taken = self.pull(stream, &name, pull).await;
        // If this fails, the consumer still expires.
        let _ = self.delete_consumer(stream, &name).await;
        let Some(delivery) = taken?.pop() else {
            return Ok(None);
        };
        let sequence = delivery.stream_sequence;
        let is_certain = match which {
            Get::Sequence(wanted) => sequence == wanted,
            Get::Next(_, from) => sequence >= from,
            Get::Last(filter) => {
                (self.get(stream, Get::Next(filter, sequence + 1)).await?).is_none()
            }
        };
        let time = delivery.time;
        Ok(is_certain.then_some(Metadata { sequence, time }))
    }

    /// Makes a short-lived consumer that delivers, from the message `which` on, only headers.
    pub(super) async fn create_header_reader(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<ConsumerName, Error> {
        let name = ConsumerName::new(&format!("peek-{}", random_word()?))?;
        let (deliver_policy, opt_start_seq) = match which {
            Get::Sequence(from) | Get::Next(_, from) => {
                (DeliverPolicy::ByStartSequence, from.max(1))
            }
            Get::Last(_) => (DeliverPolicy::Last, 0),
        };
        let body = CreateConsumerRequest {
            stream_name: stream.to_string(),
            config: ConsumerConfig {
                name: name.to_string(),
                filter_subject: filter_of(which).map(Filter::to_string).unwrap_or_default(),
                deliver_policy,
                opt_start_seq,
                ack_policy: AckPolicy::None,
                headers_only: true,
                mem_storage: true,
                num_replicas: 1,
                inactive_threshold: CONSUMER_LIFETIME.into(),
                ..ConsumerConfig::default()
            },
            action: ConsumerAction::Create,
            pedantic: false,
        };
        let request = api_request(format_args!("CONSUMER.CREATE.{stream}.{name}"), &body)?;
        self.write::<ConsumerInfo>(request).await?;
        Ok(name)
    }
}

fn filter_of(which: Get<'_>) -> Option<&Filter> {
    match which {
        Get::Sequence(_) => None,
        Get::Last(filter) | Get::Next(filter, _) => Some(filter),
    }
}

/// The answer, if the stream's state gives it. `matches` is how many of its messages match.
fn answer_from_state(
    state: &StreamState,
    matches: Option<u64>,
    which: Get<'_>,
) -> Option<Option<Metadata>> {
    let (first, last) = (state.first_seq, state.last_seq);
    let sequence = match which {
        Get::Sequence(sequence) => sequence,
        Get::Next(_, from) => from.max(first),
        Get::Last(_) => last,
    };
    if state.messages == 0 || matches == Some(0) || !(first..=last).contains(&sequence) {
        return Some(None);
    }
    // The last sequence may be that of a removed message, unless there is no gap at all.
    let time = match sequence {
        _ if matches != Some(state.messages) => return None,
        _ if sequence == first => state.first_ts,
        _ if sequence == last && last - first + 1 == state.messages => state.last_ts,
        _ => return None,
    };
    Some(Some(Metadata { sequence, time }))
}
