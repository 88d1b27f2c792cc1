//! Consumers, and the pull that acknowledges what it returns.

use std::time::Duration;

use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::{AckVerb, ConsumerInfo, ErrorCode, ReplayPolicy, SequencePair};
use buslane_bus::{ConsumerName, Error, Org, Pull, Subject};

use super::consumer_settings::ConsumerSettings;
use super::messages::{MAX_ANSWER_BYTES, StreamMessage};
use crate::operations::lookup::{exists, look_up_all};
use crate::quota::estimate::consumer_index;
use crate::{Action, Caller, Listing, Paging, Quota, Refusal};

const MAX_BATCH: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(60);

/// A consumer of one of an org's streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Consumer {
    /// Its name.
    pub name: String,
    /// Whether it is kept while unused. Only a NATS client makes one that is not.
    pub is_durable: bool,
    /// Its settings, with the defaults filled in.
    pub settings: ConsumerSettings,
    /// Its filters, if a NATS client has given it a list of them.
    pub filter_subjects: Vec<String>,
    /// The last delivery.
    pub delivered: SequencePair,
    /// Everything up to here is acknowledged.
    pub ack_floor: SequencePair,
    /// Messages that have yet to be delivered.
    pub pending: u64,
    /// Deliveries that have yet to be acknowledged.
    pub ack_pending: u64,
    /// Those of them that were delivered more than once.
    pub redelivered: u64,
    /// Pulls that are waiting.
    pub waiting: u64,
    /// When it was created.
    pub created: Timestamp,
}

impl Consumer {
    fn new(org: &Org, info: ConsumerInfo) -> Self {
        let filters = info.config.filter_subjects.iter();
        Self {
            filter_subjects: filters
                .filter_map(|it| Some(Subject::local(org, it)?.to_owned()))
                .collect(),
            name: info.name,
            is_durable: !info.config.durable_name.is_empty(),
            settings: ConsumerSettings::from_config(org, info.config),
            delivered: info.delivered,
            ack_floor: info.ack_floor,
            pending: info.num_pending,
            ack_pending: info.num_ack_pending,
            redelivered: info.num_redelivered,
            waiting: info.num_waiting,
            created: info.created,
        }
    }
}

impl Caller {
    /// Lists a stream's consumers.
    pub async fn list_consumers(
        &self,
        stream: &str,
        paging: Paging,
    ) -> Result<Listing<Consumer>, Refusal> {
        self.authorize(Action::Read)?;
        let (jetstream, stream) = (&self.services.jetstream, self.stream_name(stream)?);
        let names = jetstream.consumer_names(&stream).await?;
        let total = names.len();
        let page = paging.of(names);
        let lookups = (page.iter()).map(|name| jetstream.consumer_info(&stream, name));
        let found = look_up_all(lookups.collect()).await?.into_iter();
        let entries = found.map(|info| Consumer::new(self.org(), info)).collect();
        Ok(Listing { entries, total })
    }

    /// Creates a durable pull consumer, or confirms one that has the same settings.
    pub async fn create_consumer(
        &self,
        stream: &str,
        name: &str,
        settings: ConsumerSettings,
    ) -> Result<Consumer, Refusal> {
        self.authorize(Action::Manage)?;
        let (jetstream, stream) = (&self.services.jetstream, self.stream_name(stream)?);
        let name = ConsumerName::new(name).map_err(|rule| Refusal::field("durable_name", rule))?;
        let (filter, config) = settings.into_config(self.org())?;
        let exists = || exists(jetstream.consumer_info(&stream, &name));
        let index = consumer_index(filter.as_slice(), &config);
        let needs = [(Quota::Consumers, 1), (Quota::IndexBytes, index)];
        let _admitted = self.admit_creation(&needs, exists).await?;
        let is_paced = config.replay_policy == ReplayPolicy::Original;
        let created = jetstream.create_consumer(&stream, &name, filter.as_slice(), config);
        match created.await {
            Ok(info) => Ok(Consumer::new(self.org(), info)),
            Err(error) if is_paced && error.code() == Some(ErrorCode::CONSUMER_CREATE) => Err(
                Refusal::field("replay_policy", "this bus does not support original"),
            ),
            Err(error) => Err(error.into()),
        }
    }

    /// Describes a consumer.
    pub async fn get_consumer(&self, stream: &str, name: &str) -> Result<Consumer, Refusal> {
        self.authorize(Action::Read)?;
        let (stream, name) = (self.stream_name(stream)?, ConsumerName::new(name)?);
        let info = self.services.jetstream.consumer_info(&stream, &name);
        Ok(Consumer::new(self.org(), info.await?))
    }

    /// Deletes a consumer. Its stream stays.
    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        let (stream, name) = (self.stream_name(stream)?, ConsumerName::new(name)?);
        let deletion = self.services.jetstream.delete_consumer(&stream, &name);
        Ok((self.account.ledger.delete(Quota::Consumers, deletion)).await?)
    }

    /// Pulls up to `batch` messages and acknowledges them. A `batch` outside 1 to 1000 means 1. It
    /// waits up to a minute for the first, and a wait that ends with none is refused.
    pub async fn pull(
        &self,
        stream: &str,
        consumer: &str,
        batch: usize,
        wait: Duration,
    ) -> Result<Vec<StreamMessage>, Refusal> {
        self.authorize(Action::Consume)?;
        let (stream, consumer) = (self.stream_name(stream)?, ConsumerName::new(consumer)?);
        let (jetstream, shutdown) = (&self.services.jetstream, &self.services.shutdown);
        let pull = bounded_pull(batch, wait);
        let pulling = jetstream.pull_until(&stream, &consumer, pull, shutdown.cancelled());
        let deliveries = self.park(pull.wait, pulling).await?;
        if deliveries.is_empty() && !pull.wait.is_zero() {
            return Err(match shutdown.is_cancelled() {
                true => Refusal::ShuttingDown,
                false => Refusal::TimedOut("no message came in time"),
            });
        }
        // An ack that seems to have failed may have counted, so its message is returned all the same:
        // a second delivery is better than none. A consumer that takes no acks has no responder.
        let addresses = deliveries.iter().map(|delivery| &delivery.ack);
        let acks = jetstream.ack_batch(addresses, AckVerb::Ack).await;
        let mut failures = acks.into_iter().filter_map(Result::err);
        if let Some(error) = failures.find(|error| *error != Error::NoResponders) {
            let org = self.principal().org();
            tracing::warn!(%org, "pulled messages may be delivered again: {error}");
        }
        if !deliveries.is_empty() {
            // In a work queue, an ack removes its message.
            self.account.ledger.note_change();
        }
        let message = |delivery| StreamMessage::delivered(self.org(), delivery);
        Ok(deliveries.into_iter().filter_map(message).collect())
    }
}

fn bounded_pull(batch: usize, wait: Duration) -> Pull {
    Pull {
        batch: match batch {
            1..=MAX_BATCH => batch,
            _ => 1,
        },
        max_bytes: MAX_ANSWER_BYTES,
        wait: wait.min(MAX_WAIT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_has_a_cap() {
        let wait = |seconds| bounded_pull(1, Duration::from_secs(seconds)).wait.as_secs();
        assert_eq!([0, 2, 7 * 86_400].map(wait), [0, 2, 60]);
    }
}
