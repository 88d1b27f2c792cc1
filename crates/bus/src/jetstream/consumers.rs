//! Creating, inspecting and deleting durable pull consumers.

use buslane_wire::jetstream::{
    ConsumerAction, ConsumerConfig, ConsumerInfo, ConsumerPage, CreateConsumerRequest, PageRequest,
    Success,
};

use super::{JetStream, allowed_fields, api_request, bare_request};
use crate::refusal::MAX_ACK_PENDING_LIMIT;
use crate::{ConsumerName, Error, Filter, StreamName};

const DEFAULT_MAX_ACK_PENDING: i64 = 1000;

impl JetStream {
    /// Creates a durable pull consumer, or confirms one that has the same config. With no filter
    /// it reads the whole stream.
    pub async fn create_consumer(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        filters: &[Filter],
        config: ConsumerConfig,
    ) -> Result<ConsumerInfo, Error> {
        let action = ConsumerAction::Create;
        self.put_consumer(action, stream, consumer, filters, config)
            .await
    }

    /// Replaces an existing consumer's whole config.
    pub async fn update_consumer(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        filters: &[Filter],
        config: ConsumerConfig,
    ) -> Result<ConsumerInfo, Error> {
        let action = ConsumerAction::Update;
        self.put_consumer(action, stream, consumer, filters, config)
            .await
    }

    async fn put_consumer(
        &self,
        action: ConsumerAction,
        stream: &StreamName,
        consumer: &ConsumerName,
        filters: &[Filter],
        config: ConsumerConfig,
    ) -> Result<ConsumerInfo, Error> {
        let (filter_subject, filter_subjects) = match filters {
            [only] => (only.to_string(), Vec::new()),
            _ => (
                String::new(),
                filters.iter().map(Filter::to_string).collect(),
            ),
        };
        let config = ConsumerConfig {
            name: consumer.to_string(),
            durable_name: consumer.to_string(),
            filter_subject,
            filter_subjects,
            // A push consumer could aim stored messages at any subject.
            deliver_subject: String::new(),
            other: allowed_fields(config.other)?,
            ..config
        };
        let body = CreateConsumerRequest {
            stream_name: stream.to_string(),
            config,
            action,
            pedantic: false,
        };
        self.send_consumer(body).await
    }

    /// The stream's and the consumer's names in `body` must be checked ones.
    pub(super) async fn send_consumer(
        &self,
        mut body: CreateConsumerRequest,
    ) -> Result<ConsumerInfo, Error> {
        loop {
            let (stream, consumer) = (&body.stream_name, &body.config.name);
            let request = api_request(format_args!("CONSUMER.CREATE.{stream}.{consumer}"), &body)?;
            let outcome = match body.action {
                ConsumerAction::Create => self.create(request).await,
                _ => self.write(request).await,
            };
            match outcome {
                // Left to itself, the server lowers the default to its own limit.
                Err(error)
                    if error.code() == Some(MAX_ACK_PENDING_LIMIT)
                        && body.config.max_ack_pending == DEFAULT_MAX_ACK_PENDING =>
                {
                    body.config.max_ack_pending = 0;
                }
                outcome => return outcome,
            }
        }
    }

    /// A consumer's config and state.
    pub async fn consumer_info(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
    ) -> Result<ConsumerInfo, Error> {
        let request = bare_request(format_args!("CONSUMER.INFO.{stream}.{consumer}"));
        self.read(request).await
    }

    /// The names of a stream's consumers, sorted. Names outside [`ConsumerName`]'s rule, which
    /// only a client on the broker port can make, are left out.
    pub async fn consumer_names(&self, stream: &StreamName) -> Result<Vec<ConsumerName>, Error> {
        let names = Self::all_names(|offset| async move {
            let body = PageRequest {
                offset,
                ..Default::default()
            };
            let request = api_request(format_args!("CONSUMER.NAMES.{stream}"), &body)?;
            let page: ConsumerPage<String> = self.read(request).await?;
            Ok((page.consumers, page.total))
        });
        let names = names.await?;
        Ok(names
            .iter()
            .filter_map(|name| ConsumerName::new(name).ok())
            .collect())
    }

    /// Deletes a consumer. The stream stays.
    pub async fn delete_consumer(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
    ) -> Result<(), Error> {
        let request = bare_request(format_args!("CONSUMER.DELETE.{stream}.{consumer}"));
        self.write::<Success>(request).await.map(drop)
    }
}
