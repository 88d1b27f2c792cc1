//! Kafka: a binding is a topic, whose position is kept in a consumer group of its own.
//!
//! One instance at a time reads for a binding, so it assigns itself every partition instead of
//! joining the group. There is then no rebalance to wait for, and none that could invalidate a batch.

mod reader;
mod writer;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::connector::{Connector, Failure, Receiver, Route, Sender};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::reader::Reader;
use self::writer::Writer;
use crate::messages::{ensure, is_name};
use crate::network::{Address, Schemes};
use crate::settings::{self, Kind, Settings, invalid};

const SCHEMES: Schemes = Schemes {
    plain: ("kafka", 9092),
    secure: ("kafkas", 9093),
};
const METADATA_TIMEOUT: Duration = Duration::from_secs(6);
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
/// librdkafka logs a warning for each setting that is for the other kind of client.
const PRODUCER_PROPERTIES: [&str; 5] = [
    "acks",
    "enable.idempotence",
    "linger.ms",
    "message.timeout.ms",
    "partitioner",
];
const CONSUMER_PROPERTIES: [&str; 5] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "fetch.queue.backoff.ms",
    "queued.max.messages.kbytes",
];

pub(crate) struct Kafka {
    /// Also for the admin client.
    producer: ClientConfig,
    consumer: ClientConfig,
    max_message_bytes: usize,
}

/// A client whose calls and whose drop may block, and so are kept off the runtime's threads.
struct Client<T: Send + Sync + 'static>(Option<Arc<T>>);

type Admin = Client<AdminClient<DefaultClientContext>>;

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
        config.set_log_level(rdkafka::config::RDKafkaLogLevel::Error);
        let without = |names: [&str; 5]| {
            let mut config = config.clone();
            for name in names {
                config.remove(name);
            }
            config
        };
        Ok(Self {
            producer: without(CONSUMER_PROPERTIES),
            consumer: without(PRODUCER_PROPERTIES),
            max_message_bytes,
        })
    }

    /// Makes the topic if it is missing, with the cluster's defaults, and counts its partitions.
    async fn prepare(&self, topic: &str) -> Result<(Admin, usize), Failure> {
        let admin = Admin::new(&self.producer)?;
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
                return Ok((admin, partitions));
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
        let (admin, _) = self.prepare(&route.name).await?;
        Ok(Box::new(Writer::new(self, &admin, &route.name).await?))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let (_, partitions) = self.prepare(&route.name).await?;
        Ok(Box::new(
            Reader::new(&self.consumer, route, partitions).await?,
        ))
    }

    async fn keep_position(&self, route: &Route) -> Result<(), Failure> {
        reader::keep_position(&self.consumer, route).await
    }
}
