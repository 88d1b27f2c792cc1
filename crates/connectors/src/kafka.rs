//! Kafka: a binding is a topic, whose position is kept in a consumer group of its own.
//!
//! One instance at a time reads for a binding, so it assigns itself every partition instead of
//! joining the group. There is then no rebalance to wait for, and none that could invalidate a batch.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::connector::{Connector, Failure, Inbound, Outbound, Receiver, Route, Sender};
use bytes::Bytes;
use futures_util::StreamExt as _;
use futures_util::future::ready;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Header, Headers as _, Message as _, OwnedHeaders};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::messages::{add_header, ensure, is_name, next_batch, text};
use crate::network::{Address, Schemes};
use crate::settings::{self, Kind, Settings, invalid};

const SCHEMES: Schemes = Schemes {
    plain: ("kafka", 9092),
    secure: ("kafkas", 9093),
};
const METADATA_TIMEOUT: Duration = Duration::from_secs(6);
const PARTITION_REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// The broker's default limit leaves this much room for a batch's own framing.
const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_000_000;
const FRAMING_BYTES: usize = 32 * 1024;
/// The delivery guarantee depends on these, so `properties` cannot change them.
const FIXED_PROPERTIES: [(&str, &str); 5] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("allow.auto.create.topics", "false"),
];

pub(crate) struct Kafka {
    config: ClientConfig,
    max_message_bytes: usize,
}

/// A client whose calls and whose drop may block, and so are kept off the runtime's threads.
struct Client<T: Send + Sync + 'static>(Option<Arc<T>>);

struct Writer {
    producer: Client<FutureProducer>,
    topic: String,
    max_message_bytes: usize,
}

struct Reader {
    consumer: Client<StreamConsumer>,
    topic: String,
    partitions: usize,
    look_again_at: Instant,
    /// The partition and offset of each message.
    batch: Vec<(i32, i64)>,
}

impl<T: FromClientConfig + Send + Sync> Client<T> {
    fn new(config: &ClientConfig) -> Result<Self, Failure> {
        Ok(Self(Some(Arc::new(
            config.create().map_err(Failure::refused)?,
        ))))
    }

    async fn blocking<Outcome: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> KafkaResult<Outcome> + Send + 'static,
    ) -> Result<Outcome, Failure> {
        let client = Self(self.0.clone());
        let outcome = spawn_blocking(move || call(&client)).await;
        outcome.map_err(Failure::unreachable)?.map_err(failure)
    }
}

impl<T: Send + Sync> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes it")
    }
}

impl<T: Send + Sync> Drop for Client<T> {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let client = self.0.take();
            runtime.spawn_blocking(move || drop(client));
        }
    }
}

fn failure(error: KafkaError) -> Failure {
    match error.rdkafka_error_code() {
        Some(
            Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed,
        ) => Failure::Denied(error.to_string()),
        // The client's own codes are negative, and the broker's positive.
        Some(code) if code as i32 > 0 => Failure::refused(error),
        _ => Failure::unreachable(error),
    }
}

fn count_partitions(metadata: &Metadata) -> KafkaResult<usize> {
    let Some(topic) = metadata.topics().first() else {
        return Ok(0);
    };
    match topic.error().map(Code::from) {
        None => Ok(topic.partitions().len()),
        Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => Ok(0),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

impl Kafka {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let (first, servers) = Address::list(settings, &SCHEMES)?;
        let max_message_bytes = settings
            .max_message_bytes
            .unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        let protocol = match (first.username.is_some(), first.is_secure) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let mechanism = first.username.as_ref().map(|_| "PLAIN".to_owned());
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", servers.join(","))
            .set("security.protocol", protocol)
            .set("client.id", "buslane")
            .set(
                "message.max.bytes",
                max_message_bytes.saturating_add(FRAMING_BYTES).to_string(),
            )
            .set("partitioner", "murmur2_random")
            .set("linger.ms", "1")
            .set("message.timeout.ms", "12000")
            .set("auto.offset.reset", "earliest")
            .set("queued.max.messages.kbytes", "16384")
            .set("fetch.queue.backoff.ms", "10");
        let optional = [
            ("sasl.mechanism", &mechanism),
            ("sasl.username", &first.username),
            ("sasl.password", &first.password),
            ("ssl.ca.pem", &settings.ca),
            ("ssl.certificate.pem", &settings.cert),
            ("ssl.key.pem", &settings.key),
        ];
        for (name, value) in optional {
            if let Some(value) = value {
                config.set(name, value);
            }
        }
        for (name, value) in &settings.properties {
            let is_alias = ["group.id", "request.required.acks"].contains(&name.as_str());
            if is_alias || FIXED_PROPERTIES.iter().any(|(fixed, _)| fixed == name) {
                return Err(invalid(format!("properties cannot set {name}")));
            }
            config.set(name.replace("sasl.mechanisms", "sasl.mechanism"), value);
        }
        for (name, value) in FIXED_PROPERTIES {
            config.set(name, value);
        }
        config.create_native_config().map_err(|error| match error {
            KafkaError::ClientConfig(_, _, name, _) => invalid(format!(
                "librdkafka does not take {name}, or not that value for it"
            )),
            _ => invalid("a setting holds a NUL"),
        })?;
        // It warns of every setting that is for the other kind of client.
        config.set_log_level(rdkafka::config::RDKafkaLogLevel::Error);
        Ok(Self {
            config,
            max_message_bytes,
        })
    }

    /// Makes the topic if it is missing, with the cluster's defaults, and counts its partitions.
    async fn prepare(&self, topic: &str) -> Result<usize, Failure> {
        let admin = Client::<AdminClient<DefaultClientContext>>::new(&self.config)?;
        loop {
            let name = topic.to_owned();
            let partitions = admin.blocking(move |admin| {
                count_partitions(
                    &admin
                        .inner()
                        .fetch_metadata(Some(&name), METADATA_TIMEOUT)?,
                )
            });
            if let partitions @ 1.. = partitions.await? {
                return Ok(partitions);
            }
            let new = NewTopic::new(topic, -1, TopicReplication::Fixed(-1));
            let created = admin.create_topics([&new], &AdminOptions::new()).await;
            if let Some(Err((_, code))) = created.map_err(failure)?.pop()
                && code != Code::TopicAlreadyExists
            {
                return Err(failure(KafkaError::MetadataFetch(code)));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

#[async_trait]
impl Connector for Kafka {
    fn kind(&self) -> &'static str {
        Kind::Kafka.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        ensure(
            is_name(name, 249, ".") && !name.starts_with("__") && name != "." && name != "..",
            "a Kafka topic's name is 1 to 249 of A-Z a-z 0-9 _ - . and does not begin with __",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        self.prepare(&route.name).await?;
        Ok(Box::new(Writer {
            producer: Client::new(&self.config)?,
            topic: route.name.clone(),
            max_message_bytes: self.max_message_bytes,
        }))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let partitions = self.prepare(&route.name).await?;
        let mut reader = Reader {
            consumer: Client::new(self.config.clone().set("group.id", &route.reader))?,
            topic: route.name.clone(),
            partitions: 0,
            look_again_at: Instant::now(),
            batch: Vec::new(),
        };
        reader.assign(partitions).await?;
        Ok(Box::new(reader))
    }
}

#[async_trait]
impl Sender for Writer {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let failure = |error: KafkaError| match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => Failure::TooLarge(self.max_message_bytes),
            _ => failure(error),
        };
        let enqueue = |message: &Outbound| {
            let mut headers = OwnedHeaders::new_with_capacity(message.headers.len());
            for (key, value) in &message.headers {
                let value = Some(value);
                headers = headers.insert(Header { key, value });
            }
            let mut record = FutureRecord::to(&self.topic)
                .payload(&message.body[..])
                .headers(headers);
            record.key = message.key.as_ref();
            self.producer
                .send_result(record)
                .map_err(|(error, _)| failure(error))
        };
        let reports: Vec<_> = messages.iter().map(enqueue).collect();
        let mut outcomes = Vec::with_capacity(reports.len());
        for report in reports {
            let delivered = async {
                let report = report?.await.map_err(Failure::unreachable)?;
                report.map(drop).map_err(|(error, _)| failure(error))
            };
            outcomes.push(delivered.await);
        }
        outcomes
    }
}

impl Reader {
    /// Assigns itself the partitions below `count` that it does not read yet.
    async fn assign(&mut self, count: usize) -> Result<(), Failure> {
        self.look_again_at = Instant::now() + PARTITION_REFRESH_INTERVAL;
        if count <= self.partitions {
            return Ok(());
        }
        let mut new = TopicPartitionList::new();
        for partition in (0..).take(count).skip(self.partitions) {
            (new.add_partition_offset(&self.topic, partition, Offset::Stored)).map_err(failure)?;
        }
        self.partitions = count;
        self.consumer
            .blocking(move |consumer| consumer.incremental_assign(&new))
            .await
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        if self.look_again_at <= Instant::now() {
            let topic = self.topic.clone();
            let partitions = self.consumer.blocking(move |consumer| {
                count_partitions(&consumer.fetch_metadata(Some(&topic), METADATA_TIMEOUT)?)
            });
            let partitions = partitions.await?;
            self.assign(partitions).await?;
        }
        let records = self.consumer.stream().filter_map(|record| {
            ready(match record {
                Ok(record) => Some(Ok((
                    (record.partition(), record.offset()),
                    inbound(&record),
                ))),
                // One broker of several is down, or closed an idle connection.
                Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure)) => None,
                Err(error) => Some(Err(failure(error))),
            })
        });
        let batch = next_batch(records, |(_, message)| message.body.len()).await?;
        let messages;
        (self.batch, messages) = batch.into_iter().unzip();
        Ok(messages)
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let last: BTreeMap<_, _> = self.batch.iter().take(count).copied().collect();
        let mut next = TopicPartitionList::new();
        for (partition, offset) in last {
            let offset = Offset::Offset(offset + 1);
            (next.add_partition_offset(&self.topic, partition, offset)).map_err(failure)?;
        }
        self.consumer
            .blocking(move |consumer| consumer.commit(&next, CommitMode::Sync))
            .await
    }
}

fn inbound(record: &BorrowedMessage<'_>) -> Inbound {
    let mut message = Inbound::default();
    // The timestamp distinguishes a topic from a deleted one of the same name.
    let time = record.timestamp().to_millis().unwrap_or_default();
    message.id = Some(format!("{} {} {time}", record.partition(), record.offset()));
    message.body = Bytes::copy_from_slice(record.payload().unwrap_or_default());
    message.key = record.key().map(text);
    for Header { key, value } in record.headers().iter().flat_map(|headers| headers.iter()) {
        add_header(
            &mut message,
            key.to_owned(),
            text(value.unwrap_or_default()),
        );
    }
    message
}
