//! JetStream on another NATS server: a binding is a subject, read by a durable pull consumer.

use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, stream};
use async_nats::{ConnectErrorKind, ConnectOptions, Event, HeaderMap, HeaderName, HeaderValue};
use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Connector, Failure, Inbound, Outbound, Receiver, Route, Sender};
use futures_util::TryStreamExt as _;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::messages::{MEBIBYTE, begins_with, ensure, is_name, next_batch};
use crate::network::{Address, Schemes, tls};
use crate::settings::{self, Kind, Settings, invalid};

const SCHEMES: Schemes = Schemes {
    plain: ("nats", 4222),
    secure: ("tls", 4222),
};
/// JetStream obeys headers with this prefix, and adds some of its own.
const RESERVED_PREFIX: &str = "Nats-";
/// How long a message that an instance read and never confirmed waits before it is redelivered.
const ACK_WAIT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);

pub(crate) struct Nats {
    servers: Vec<String>,
    options: ConnectOptions,
    max_message_bytes: usize,
}

struct Subject {
    client: async_nats::Client,
    jetstream: jetstream::Context,
    /// The client would reconnect by itself, and meanwhile hide that it is disconnected.
    lost: CancellationToken,
    name: String,
}

struct Reader {
    subject: Subject,
    deliveries: pull::Stream,
    batch: Vec<jetstream::Message>,
}

impl Nats {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let (first, servers) = Address::list(settings, &SCHEMES)?;
        let mut options = ConnectOptions::new().name("buslane");
        if first.is_secure {
            options = options.require_tls(true).tls_client_config(tls(settings)?);
        }
        options = match (first.username, first.password, settings.token.clone()) {
            (Some(user), Some(password), _) => options.user_and_password(user, password),
            (_, _, Some(token)) | (Some(token), None, None) => options.token(token),
            (None, Some(_), None) => return Err(invalid("password needs a username")),
            (None, None, None) => options,
        };
        if let Some(credentials) = &settings.credentials {
            let rule =
                |_| invalid("credentials must hold a user's JWT and seed, as a .creds file does");
            options = options.credentials(credentials).map_err(rule)?;
        }
        Ok(Self {
            servers,
            options,
            max_message_bytes: settings.max_message_bytes.unwrap_or(64 * MEBIBYTE),
        })
    }

    /// Also gives the stream that captures the subject, which is made if there is none.
    async fn connect(&self, route: &Route) -> Result<(Subject, String), Failure> {
        let lost = CancellationToken::new();
        let notice = lost.clone();
        let options = self.options.clone().event_callback(move |event| {
            if event == Event::Disconnected {
                notice.cancel();
            }
            async {}
        });
        let client = options
            .connect(&self.servers)
            .await
            .map_err(|error| match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    Failure::Denied(error.to_string())
                }
                _ => Failure::unreachable(error),
            })?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST_TIMEOUT);
        let stream = match jetstream.stream_by_subject(&route.name).await {
            Err(error) if error.kind() == GetStreamByNameErrorKind::NotFound => {
                let config = stream::Config {
                    name: route.reader.clone(),
                    subjects: vec![route.name.clone()],
                    ..stream::Config::default()
                };
                jetstream
                    .create_stream(config)
                    .await
                    .map_err(Failure::refused)?;
                route.reader.clone()
            }
            found => found.map_err(Failure::refused)?,
        };
        let subject = Subject {
            client,
            jetstream,
            lost,
            name: route.name.clone(),
        };
        Ok((subject, stream))
    }
}

#[async_trait]
impl Connector for Nats {
    fn kind(&self) -> &'static str {
        Kind::Nats.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        let tokens_fit = name.split('.').all(|token| is_name(token, 255, "/=:"));
        ensure(
            tokens_fit && name.len() <= 255 && !name.starts_with("_INBOX"),
            "a NATS subject is up to 255 of A-Z a-z 0-9 _ - / = : in tokens between dots, and no inbox",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        Ok(Box::new(self.connect(route).await?.0))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let (subject, stream) = self.connect(route).await?;
        let config = pull::Config {
            durable_name: Some(route.reader.clone()),
            filter_subject: route.name.clone(),
            ack_wait: ACK_WAIT,
            max_ack_pending: 4 * MAX_BATCH as i64,
            ..pull::Config::default()
        };
        let consumer = subject.jetstream.create_consumer_on_stream(config, stream);
        let consumer = consumer.await.map_err(Failure::refused)?;
        let deliveries = (consumer.stream().max_messages_per_batch(MAX_BATCH))
            .heartbeat(Duration::from_secs(10))
            .messages();
        Ok(Box::new(Reader {
            deliveries: deliveries.await.map_err(Failure::refused)?,
            subject,
            batch: Vec::new(),
        }))
    }
}

fn disconnected() -> Failure {
    Failure::unreachable("the connection was lost")
}

fn headers(message: &Outbound) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in &message.headers {
        if begins_with(name, RESERVED_PREFIX) {
            return None;
        }
        headers.insert(
            name.parse::<HeaderName>().ok()?,
            value.parse::<HeaderValue>().ok()?,
        );
    }
    Some(headers)
}

impl Subject {
    fn failure(&self, error: PublishError) -> Failure {
        match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => {
                Failure::TooLarge(self.client.server_info().max_payload)
            }
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
                Failure::unreachable(error)
            }
            _ => Failure::refused(error),
        }
    }

    async fn publish(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let mut sent = Vec::with_capacity(messages.len());
        for message in messages {
            sent.push(match headers(message) {
                Some(headers) => (self.jetstream)
                    .publish_with_headers(self.name.clone(), headers, message.body.clone())
                    .await
                    .map_err(|error| self.failure(error)),
                None => Err(Failure::Unfit("a header is not one that NATS can carry")),
            });
        }
        let confirmed = sent
            .into_iter()
            .map(|sent| async { sent?.await.map(drop).map_err(|error| self.failure(error)) });
        join_all(confirmed).await
    }
}

#[async_trait]
impl Sender for Subject {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let outcomes = self.lost.run_until_cancelled(self.publish(messages)).await;
        outcomes.unwrap_or_else(|| vec![Err(disconnected()); messages.len()])
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let deliveries = (&mut self.deliveries).map_err(Failure::unreachable);
        let batch = next_batch(deliveries, |message| message.length);
        let batch = self.subject.lost.run_until_cancelled(batch).await;
        self.batch = batch.ok_or_else(disconnected)??;
        Ok(self.batch.iter().map(inbound).collect())
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let confirm = async {
            for message in self.batch.iter().take(count) {
                message.ack().await.map_err(Failure::unreachable)?;
            }
            self.subject
                .client
                .flush()
                .await
                .map_err(Failure::unreachable)
        };
        let confirmed = self.subject.lost.run_until_cancelled(confirm).await;
        confirmed.ok_or_else(disconnected)?
    }
}

fn inbound(delivery: &jetstream::Message) -> Inbound {
    let mut message = Inbound::default();
    // The timestamp distinguishes a stream from a deleted one of the same name.
    message.id = delivery.info().ok().map(|info| {
        let time = info.published.unix_timestamp_nanos();
        format!("{} {time}", info.stream_sequence)
    });
    message.body = delivery.payload.clone();
    for (name, values) in delivery.headers.iter().flat_map(HeaderMap::iter) {
        let name = name.to_string();
        if !begins_with(&name, RESERVED_PREFIX) {
            let values: Vec<_> = values.iter().map(HeaderValue::as_str).collect();
            message.headers.insert(name, values.join(", "));
        }
    }
    message
}
