//! Google Pub/Sub, over gRPC: a binding is a topic, and pulls from a subscription of its own.

mod credentials;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{
    Backlog, Connector, Failure, Inbound, Outbound, RECEIVE_WAIT, Receiver, Route, Sender,
};
use futures_util::{StreamExt as _, stream};
use gcloud_googleapis::pubsub::v1::publisher_client::PublisherClient;
use gcloud_googleapis::pubsub::v1::subscriber_client::SubscriberClient;
use gcloud_googleapis::pubsub::v1::{
    AcknowledgeRequest, ExpirationPolicy, GetSubscriptionRequest, GetTopicRequest, PublishRequest,
    PubsubMessage, PullRequest, ReceivedMessage, Subscription,
};
use tokio::time::timeout;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};

use self::credentials::Credentials;
use crate::batches::{MAX_BATCH_BYTES, Receipts, next_count};
use crate::messages::{begins_with, ensure, is_name, period, requests};
use crate::network::{Address, HTTP, tls, unreachable};
use crate::settings::{self, Kind, Settings, invalid};

const GOOGLE: &str = "https://pubsub.googleapis.com";
/// Leaves room for framing under the limit of ten million on a request.
const MAX_REQUEST_BYTES: usize = 9_000_000;
/// A pull takes no limit in bytes, so a larger answer is dropped, and asked for in smaller parts.
const MAX_ANSWER_BYTES: usize = 2 * MAX_BATCH_BYTES;
const REQUESTS_AT_ONCE: usize = 32;
/// How long a message that an instance read and never confirmed waits before it is redelivered.
const ACK_DEADLINE_SECONDS: i32 = 15;
/// The longest that Google keeps a message. Emulators allow less, and then keep their default.
const RETENTION: Duration = Duration::from_secs(31 * 24 * 60 * 60);

pub(crate) struct PubSub {
    endpoint: Endpoint,
    project: String,
    /// `None` for an emulator, which takes no credentials.
    credentials: Option<Arc<Credentials>>,
    max_message_bytes: usize,
}

struct Topic {
    channel: Channel,
    credentials: Option<Arc<Credentials>>,
    path: String,
}

struct Reader {
    topic: Topic,
    subscriber: SubscriberClient<Channel>,
    subscription: String,
    backlog: Backlog,
    /// How many messages the next pull asks for.
    count: usize,
    receipts: Receipts<String>,
}

fn failure(status: Status) -> Failure {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => Failure::Denied(status.to_string()),
        Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded => {
            Failure::unreachable(status)
        }
        _ => Failure::refused(status),
    }
}

/// Whether a lookup found nothing. An account that may only use a resource is denied the lookup.
fn is_missing<T>(lookup: &Result<T, Status>) -> Result<bool, Failure> {
    match lookup {
        Err(status) if status.code() == Code::NotFound => Ok(true),
        Err(status) if status.code() != Code::PermissionDenied => Err(failure(status.clone())),
        _ => Ok(false),
    }
}

fn exists_now<T>(creation: Result<T, Status>) -> Result<(), Failure> {
    match creation {
        Err(status) if status.code() != Code::AlreadyExists => Err(failure(status)),
        _ => Ok(()),
    }
}

impl PubSub {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let emulator = std::env::var("PUBSUB_EMULATOR_HOST")
            .ok()
            .filter(|host| !host.is_empty());
        let url = settings
            .url
            .as_deref()
            .or(emulator.as_deref())
            .unwrap_or(GOOGLE);
        let address = Address::parse(url, settings, &HTTP)?;
        let project = (settings.project.clone())
            .or_else(|| std::env::var("GOOGLE_CLOUD_PROJECT").ok())
            .filter(|project| is_name(project, 100, ".:"))
            .ok_or_else(|| invalid("project must be given, as a Google Cloud project's id"))?;
        let scheme = if address.is_secure { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", address.authority()))
            .map_err(|_| invalid("url has an invalid host"))?
            .http2_keep_alive_interval(Duration::from_secs(300));
        let mut credentials = None;
        if address.is_secure {
            // This checks `ca`, since tonic ignores an invalid one.
            tls(settings)?;
            let config = match &settings.ca {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(config).map_err(invalid)?;
            credentials = Some(Arc::new(Credentials::new(settings.credentials.as_deref())?));
        } else if settings.credentials.is_some() {
            return Err(invalid("credentials need an https:// url"));
        }
        Ok(Self {
            endpoint,
            project,
            credentials,
            max_message_bytes: settings.max_message_bytes.unwrap_or(MAX_REQUEST_BYTES),
        })
    }

    /// Finds a topic, or makes it.
    async fn topic(&self, name: &str) -> Result<Topic, Failure> {
        let topic = Topic {
            channel: self.endpoint.connect().await.map_err(unreachable)?,
            credentials: self.credentials.clone(),
            path: format!("projects/{}/topics/{name}", self.project),
        };
        let mut publisher = PublisherClient::new(topic.channel.clone());
        let lookup = GetTopicRequest {
            topic: topic.path.clone(),
        };
        if is_missing(&publisher.get_topic(topic.request(lookup).await?).await)? {
            let new = gcloud_googleapis::pubsub::v1::Topic {
                name: topic.path.clone(),
                ..Default::default()
            };
            exists_now(publisher.create_topic(topic.request(new).await?).await)?;
        }
        Ok(topic)
    }
}

#[async_trait]
impl Connector for PubSub {
    fn kind(&self) -> &'static str {
        Kind::Pubsub.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        let begins_well = name.starts_with(|first: char| first.is_ascii_alphabetic());
        ensure(
            begins_well
                && !begins_with(name, "goog")
                && name.len() >= 3
                && is_name(name, 255, ".~+"),
            "a Pub/Sub topic's name is 3 to 255 of A-Z a-z 0-9 _ - . ~ + and begins with a letter, but not with goog",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        Ok(Box::new(self.topic(&route.name).await?))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let topic = self.topic(&route.name).await?;
        let subscription = format!("projects/{}/subscriptions/{}", self.project, route.reader);
        let mut subscriber = SubscriberClient::new(topic.channel.clone())
            .max_decoding_message_size(MAX_ANSWER_BYTES);
        let lookup = GetSubscriptionRequest {
            subscription: subscription.clone(),
        };
        let mut found = subscriber
            .get_subscription(topic.request(lookup).await?)
            .await;
        if (found.as_ref()).is_ok_and(|found| found.get_ref().topic != topic.path) {
            return Err(Failure::refused(format!(
                "{subscription} belongs to another or a deleted topic"
            )));
        }
        let mut backlog = Backlog::default();
        backlog.is_new = is_missing(&found)?;
        if backlog.is_new {
            let mut new = Subscription {
                name: subscription.clone(),
                topic: topic.path.clone(),
                ack_deadline_seconds: ACK_DEADLINE_SECONDS,
                message_retention_duration: RETENTION.try_into().ok(),
                // Without this an idle subscription is deleted, with its backlog.
                expiration_policy: Some(ExpirationPolicy { ttl: None }),
                ..Subscription::default()
            };
            found = (subscriber.create_subscription(topic.request(new.clone()).await?)).await;
            if (found.as_ref()).is_err_and(|status| status.code() == Code::InvalidArgument) {
                new.message_retention_duration = None;
                found = (subscriber.create_subscription(topic.request(new).await?)).await;
            }
            exists_now(found.as_ref().map_err(Status::clone))?;
        }
        backlog.limit = Some(retention(found.ok().map(Response::into_inner)));
        Ok(Box::new(Reader {
            topic,
            subscriber,
            subscription,
            backlog,
            count: 1,
            receipts: Receipts::new(),
        }))
    }
}

/// Says how long a message waits, as far as the account may read the subscription's settings.
fn retention(subscription: Option<Subscription>) -> String {
    let seconds = subscription.and_then(|found| {
        let own = found.message_retention_duration?.seconds;
        let topics = found.topic_message_retention_duration;
        u64::try_from(own.max(topics.map_or(0, |kept| kept.seconds))).ok()
    });
    let period = seconds.map_or_else(|| "its retention (7 days by default)".to_owned(), period);
    format!("the subscription drops a message that has waited for {period}")
}

fn check_attributes(message: &Outbound) -> Result<(), Failure> {
    let fits = |(name, value): (&String, &String)| {
        (1..=256).contains(&name.len()) && !begins_with(name, "goog") && value.len() <= 1024
    };
    ensure(
        message.headers.len() <= 100 && message.headers.iter().all(fits),
        "Pub/Sub takes 99 headers, with values of up to 1024 bytes and names of up to 256 that do not begin with goog",
    )
    .map_err(Failure::Unfit)
}

impl Topic {
    async fn request<T>(&self, message: T) -> Result<Request<T>, Failure> {
        let mut request = Request::new(message);
        if let Some(credentials) = &self.credentials {
            let bearer = format!("Bearer {}", credentials.token().await?).parse();
            let bearer = bearer.map_err(|_| Failure::Denied("the token is not text".to_owned()))?;
            request.metadata_mut().insert("authorization", bearer);
        }
        Ok(request)
    }

    async fn publish(&self, messages: &[(usize, &Outbound)]) -> Result<(), Failure> {
        let native = |(_, message): &(usize, &Outbound)| PubsubMessage {
            data: message.body.to_vec(),
            attributes: message.headers.clone().into_iter().collect(),
            ordering_key: message.key.clone().unwrap_or_default(),
            ..PubsubMessage::default()
        };
        let request = PublishRequest {
            topic: self.path.clone(),
            messages: messages.iter().map(native).collect(),
        };
        let mut publisher = PublisherClient::new(self.channel.clone());
        let answer = publisher
            .publish(self.request(request).await?)
            .await
            .map_err(|status| match status.code() {
                Code::InvalidArgument => Failure::Rejected(status.message().to_owned()),
                _ => failure(status),
            })?;
        match answer.get_ref().message_ids.len() == messages.len() {
            true => Ok(()),
            false => Err(Failure::refused("a message was given no id")),
        }
    }

    /// Sends the messages of one key in order, and returns the indexes of those that failed.
    async fn publish_in_order(&self, messages: Vec<(usize, &Outbound)>) -> Vec<(usize, Failure)> {
        let sizes = messages.iter().map(|(_, message)| message.size());
        let mut ranges = requests(sizes, MAX_BATCH, MAX_REQUEST_BYTES);
        ranges.reverse();
        let mut failed = Vec::new();
        while let Some(range) = ranges.pop() {
            match self.publish(&messages[range.clone()]).await {
                Ok(()) => {}
                // One message that breaks the topic's schema fails its whole request.
                Err(Failure::Rejected(_)) if range.len() > 1 => {
                    let middle = range.start + range.len() / 2;
                    ranges.extend([middle..range.end, range.start..middle]);
                }
                Err(failure @ Failure::Rejected(_)) => {
                    failed.push((messages[range.start].0, failure))
                }
                Err(failure) => {
                    let unsent = messages[range.start..].iter();
                    failed.extend(unsent.map(|(place, _)| (*place, failure.clone())));
                    break;
                }
            }
        }
        failed
    }
}

#[async_trait]
impl Sender for Topic {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let mut outcomes: Vec<_> = messages.iter().map(check_attributes).collect();
        // All the messages of a request must have the same ordering key.
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (place, message) in messages.iter().enumerate() {
            if outcomes[place].is_ok() {
                by_key
                    .entry(&message.key)
                    .or_default()
                    .push((place, message));
            }
        }
        let mut calls = Vec::new();
        for messages in by_key.into_values() {
            calls.push(self.publish_in_order(messages));
        }
        let failed: Vec<_> = stream::iter(calls)
            .buffer_unordered(REQUESTS_AT_ONCE)
            .collect()
            .await;
        for (place, failure) in failed.into_iter().flatten() {
            outcomes[place] = Err(failure);
        }
        outcomes
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let pull = PullRequest {
            subscription: self.subscription.clone(),
            max_messages: self.count as i32,
            ..PullRequest::default()
        };
        let pull = self.subscriber.pull(self.topic.request(pull).await?);
        // Messages in transit when a pull is cancelled or dropped are redelivered after the ack deadline.
        let received = match timeout(2 * RECEIVE_WAIT, pull).await {
            Ok(Err(status)) if status.code() == Code::OutOfRange && self.count > 1 => Vec::new(),
            Ok(answer) => answer.map_err(failure)?.into_inner().received_messages,
            Err(_) => Vec::new(),
        };
        let (ids, messages): (Vec<_>, Vec<_>) = received.into_iter().filter_map(inbound).unzip();
        self.receipts.replace(ids);
        self.count = next_count(messages.iter().map(Inbound::size));
        Ok(messages)
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let ack_ids = self.receipts.take(count);
        if ack_ids.is_empty() {
            return Ok(());
        }
        let acknowledge = AcknowledgeRequest {
            subscription: self.subscription.clone(),
            ack_ids,
        };
        let request = self.topic.request(acknowledge).await?;
        self.subscriber
            .acknowledge(request)
            .await
            .map(drop)
            .map_err(failure)
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }

    fn backlog(&self) -> Backlog {
        self.backlog.clone()
    }
}

/// The ack id, and the message.
fn inbound(received: ReceivedMessage) -> Option<(String, Inbound)> {
    let (native, mut message) = (received.message?, Inbound::default());
    message.id = Some(native.message_id);
    message.body = native.data.into();
    message.headers = native.attributes.into_iter().collect();
    message.key = Some(native.ordering_key).filter(|key| !key.is_empty());
    Some((received.ack_id, message))
}
