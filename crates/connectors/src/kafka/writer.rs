//! Produces to a topic, and gives each record its own outcome.
//!
//! Kafka takes or refuses a record batch whole. So batches are cut to the topic's limit, a record
//! that the topic's settings rule out is not sent, and one that fails with its batch is sent again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::connector::{Failure, Outbound, Sender};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::{Admin, Client, Kafka, failure};

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);
/// After a refusal, the topic's settings are read again once they are this old.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(5);
/// librdkafka only estimates a batch's framing.
const BATCH_MARGIN_BYTES: usize = 512;
/// Records that failed together are sent again in this many parts, one after another.
const SPLIT: usize = 4;
/// Where a part would have fewer records, each is sent in a batch of its own.
const MIN_STEP: usize = 4;
const NEEDS_A_KEY: &str =
    "a compacted topic (cleanup.policy=compact) takes no message without a partitionKey";

/// Unknown if the account may not describe the topic's configuration.
#[derive(Default)]
struct TopicSettings {
    max_message_bytes: Option<usize>,
    is_compacted: bool,
}

pub(super) struct Writer {
    producer: Client<FutureProducer>,
    /// Puts each record in a batch of its own.
    single: OnceCell<Client<FutureProducer>>,
    config: ClientConfig,
    topic: String,
    settings: TopicSettings,
    described_at: Instant,
    has_refused: AtomicBool,
}

async fn describe(admin: &Admin, topic: &str) -> Option<TopicSettings> {
    let options = AdminOptions::new().request_timeout(Some(DESCRIBE_TIMEOUT));
    let resource = ResourceSpecifier::Topic(topic);
    let described = admin.describe_configs([&resource], &options);
    let described: ConfigResource = described.await.ok()?.pop()?.ok()?;
    let value = |name| described.get(name)?.value.as_deref();
    Some(TopicSettings {
        max_message_bytes: value("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
        is_compacted: value("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
    })
}

fn code(report: &KafkaResult<()>) -> Option<Code> {
    report.as_ref().err()?.rdkafka_error_code()
}

impl Writer {
    pub(super) async fn new(kafka: &Kafka, admin: &Admin, topic: &str) -> Result<Self, Failure> {
        let settings = describe(admin, topic).await.unwrap_or_default();
        let mut config = kafka.producer.clone();
        let chosen = config
            .get("batch.size")
            .and_then(|bytes| bytes.parse().ok());
        let limit = (settings.max_message_bytes.unwrap_or(usize::MAX)).min(kafka.max_message_bytes);
        let fitting = limit.saturating_sub(BATCH_MARGIN_BYTES).max(1);
        config.set(
            "batch.size",
            fitting.min(chosen.unwrap_or(fitting)).to_string(),
        );
        Ok(Self {
            producer: Client::new(&config)?,
            single: OnceCell::new(),
            config,
            topic: topic.to_owned(),
            settings,
            described_at: Instant::now(),
            has_refused: AtomicBool::new(false),
        })
    }

    async fn produce(
        &self,
        producer: &FutureProducer,
        messages: &[Outbound],
        places: &[usize],
    ) -> Vec<KafkaResult<()>> {
        let enqueue = |place: &usize| {
            let message = &messages[*place];
            let mut headers = OwnedHeaders::new_with_capacity(message.headers.len());
            for (key, value) in &message.headers {
                let value = Some(value);
                headers = headers.insert(Header { key, value });
            }
            let mut record = FutureRecord::to(&self.topic)
                .payload(&message.body[..])
                .headers(headers);
            record.key = message.key.as_ref();
            producer.send_result(record).map_err(|(error, _)| error)
        };
        let reports: Vec<_> = places.iter().map(enqueue).collect();
        let mut outcomes = Vec::with_capacity(reports.len());
        for report in reports {
            let delivered = async {
                let report = report?.await.map_err(|_| KafkaError::Canceled)?;
                report.map(drop).map_err(|(error, _)| error)
            };
            outcomes.push(delivered.await);
        }
        outcomes
    }

    async fn produce_singly(
        &self,
        messages: &[Outbound],
        places: &[usize],
    ) -> Vec<KafkaResult<()>> {
        let connect = async || Client::new(self.config.clone().set("batch.num.messages", "1"));
        match self.single.get_or_try_init(connect).await {
            Ok(single) => self.produce(single, messages, places).await,
            Err(_) => vec![Err(KafkaError::Canceled); places.len()],
        }
    }

    fn is_above_limit(&self, message: &Outbound) -> bool {
        (self.settings.max_message_bytes).is_some_and(|limit| message.size() > limit)
    }

    /// Whether the fault may be another record's.
    fn failed_with_its_batch(&self, message: &Outbound, report: &KafkaResult<()>) -> bool {
        match code(report) {
            Some(Code::MessageSizeTooLarge) => !self.is_above_limit(message),
            // librdkafka may give every record this code, whose usual cause is a missing key.
            Some(Code::InvalidRecord) => message.key.is_some(),
            Some(Code::MessageBatchTooLarge | Code::InvalidDifferentRecord) => true,
            _ => false,
        }
    }

    fn failure(&self, message: &Outbound, error: KafkaError) -> Failure {
        match (error.rdkafka_error_code(), self.settings.max_message_bytes) {
            (Some(Code::MessageSizeTooLarge), Some(limit))
                if message.size() + BATCH_MARGIN_BYTES > limit =>
            {
                Failure::TooLarge(limit)
            }
            // rdkafka gives only the code of the broker's answer.
            (Some(code @ Code::InvalidRecord), _) if message.key.is_none() => {
                Failure::Rejected(format!("{code}; {NEEDS_A_KEY}"))
            }
            (
                Some(
                    code @ (Code::MessageSizeTooLarge
                    | Code::MessageBatchTooLarge
                    | Code::InvalidRecord
                    | Code::InvalidTimestamp),
                ),
                _,
            ) => Failure::Rejected(code.to_string()),
            _ => failure(error),
        }
    }
}

#[async_trait]
impl Sender for Writer {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let check = |message: &Outbound| match self.settings.is_compacted && message.key.is_none() {
            true => Err(Failure::Rejected(NEEDS_A_KEY.to_owned())),
            false => Ok(()),
        };
        let mut outcomes: Vec<_> = messages.iter().map(check).collect();
        let passed = (0..messages.len()).filter(|place| outcomes[*place].is_ok());
        let mut unsent: Vec<_> = passed.collect();
        let (mut step, mut has_failed) = (unsent.len(), false);
        while !unsent.is_empty() {
            let is_last_try = has_failed && step < MIN_STEP;
            let later = unsent.split_off(if is_last_try {
                unsent.len()
            } else {
                step.min(unsent.len())
            });
            let reports = match is_last_try {
                true => self.produce_singly(messages, &unsent).await,
                false => self.produce(&self.producer, messages, &unsent).await,
            };
            let mut again = Vec::new();
            for (place, report) in unsent.into_iter().zip(reports) {
                if !is_last_try && self.failed_with_its_batch(&messages[place], &report) {
                    again.push(place);
                }
                outcomes[place] = report.map_err(|error| self.failure(&messages[place], error));
            }
            if !again.is_empty() {
                (step, has_failed) = (again.len() / SPLIT, true);
            }
            unsent = [again, later].concat();
        }
        if has_failed || outcomes.iter().any(Result::is_err) {
            self.has_refused.store(true, Ordering::Relaxed);
        }
        outcomes
    }

    fn is_outdated(&self) -> bool {
        self.has_refused.load(Ordering::Relaxed) && self.described_at.elapsed() > SETTINGS_LIFETIME
    }
}
