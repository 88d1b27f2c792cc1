//! JetStream on another NATS server: a binding is a subject, read by a durable pull consumer.

mod connection;
mod protocol;
mod reader;

use std::error::Error as _;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, ErrorCode, stream};
use async_nats::rustls::ClientConfig;
use async_nats::{
    Auth, AuthError, ConnectErrorKind, ConnectOptions, Event, HeaderMap, HeaderName, HeaderValue,
};
use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Connector, Failure, Outbound, Receiver, Route, Sender};
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::connection::{Connection, Login, parse_credentials};
use self::reader::Reader;
use crate::batches::MAX_BATCH_BYTES;
use crate::messages::{MEBIBYTE, begins_with, ensure, is_name, requests};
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
/// How long one of several servers gets to accept a connection.
const SERVER_TIMEOUT: Duration = Duration::from_secs(3);
/// Publishes that await their acknowledgement. The client allows 5,000 and takes its permits one
/// by one, so batches that each held a part of those would wait for one another for good.
const MAX_IN_FLIGHT: usize = 4 * MAX_BATCH;
/// A batch of large messages counts as one publish for each of these.
const BYTES_PER_PUBLISH: usize = MAX_BATCH_BYTES / MAX_BATCH;

pub(crate) struct Nats {
    servers: Vec<String>,
    tls: Option<ClientConfig>,
    login: Arc<Login>,
    max_message_bytes: usize,
}

struct Subject {
    client: async_nats::Client,
    jetstream: jetstream::Context,
    /// The client would let its publishes wait while it tries to reconnect.
    lost: CancellationToken,
    in_flight: Semaphore,
    name: String,
}

impl Nats {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let (first, servers) = Address::list(settings, &SCHEMES)?;
        let tls = first.is_secure.then(|| tls(settings)).transpose()?;
        let mut fields = match (first.username, first.password, settings.token.clone()) {
            (Some(user), Some(password), _) => json!({"user": user, "pass": password}),
            (_, _, Some(token)) | (Some(token), None, None) => json!({"auth_token": token}),
            (None, Some(_), None) => return Err(invalid("password needs a username")),
            (None, None, None) => json!({}),
        };
        let mut key = None;
        if let Some(credentials) = &settings.credentials {
            let rule =
                || invalid("credentials must hold a user's JWT and seed, as a .creds file does");
            // The client's parser checks the form. It wants each line to end in a bare line feed.
            let lines = String::from_iter(credentials.lines().flat_map(|line| [line, "\n"]));
            ConnectOptions::with_credentials(&lines).map_err(|_| rule())?;
            let (jwt, seed) = parse_credentials(credentials).ok_or_else(rule)?;
            (fields["jwt"], key) = (jwt.into(), Some(seed));
        }
        Ok(Self {
            servers,
            tls,
            login: Arc::new(Login {
                settings: settings.clone(),
                is_secure: first.is_secure,
                fields,
                key,
            }),
            max_message_bytes: settings.max_message_bytes.unwrap_or(64 * MEBIBYTE),
        })
    }

    /// A client for one connection. `lost` is cancelled when that ends.
    ///
    /// The client has no setting against reconnecting, after which it would send the publishes that
    /// it has queued, and that its owner has repeated by then. So it gets no second login.
    async fn open_client(&self, lost: CancellationToken) -> Result<async_nats::Client, Failure> {
        let has_connected = Arc::new(AtomicBool::new(false));
        let (login, is_reconnect) = (self.login.clone(), has_connected.clone());
        let log_in = move |nonce: Vec<u8>| {
            ready(match is_reconnect.load(SeqCst) {
                true => Err(AuthError::new("this client does not reconnect")),
                false => auth(&login, &nonce),
            })
        };
        let mut options = ConnectOptions::with_auth_callback(log_in)
            .name("buslane")
            // The first connection's tries count too, and those are one for each server.
            .max_reconnects(self.servers.len())
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    lost.cancel();
                }
                async {}
            });
        if let Some(config) = &self.tls {
            options = options.require_tls(true).tls_client_config(config.clone());
        }
        let connected = options.connect(&self.servers).await;
        has_connected.store(true, SeqCst);
        connected.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                Failure::Denied(error.to_string())
            }
            _ => Failure::unreachable(error),
        })
    }

    /// Also gives the stream that captures the subject, which is made if there is none.
    async fn connect(&self, route: &Route) -> Result<(Subject, String), Failure> {
        let lost = CancellationToken::new();
        let client = self.open_client(lost.clone()).await?;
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
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            name: route.name.clone(),
        };
        Ok((subject, stream))
    }

    /// Tries the servers in a random order.
    async fn connect_to_receive(&self) -> Result<Connection, Failure> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        fastrand::shuffle(&mut servers);
        let last = servers.pop().ok_or_else(disconnected)?;
        for server in servers {
            let opening = timeout(SERVER_TIMEOUT, Connection::open(server, &self.login));
            if let Ok(Ok(connection)) = opening.await {
                return Ok(connection);
            }
        }
        Connection::open(last, &self.login).await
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
        let connection = self.connect_to_receive().await?;
        Ok(Box::new(
            Reader::new(connection, consumer.cached_info()).await?,
        ))
    }
}

fn auth(login: &Login, nonce: &[u8]) -> Result<Auth, AuthError> {
    let field = |name: &str| login.fields[name].as_str().map(str::to_owned);
    let signature = login.key.as_ref().map(|key| key.sign(nonce));
    let mut auth = Auth::new();
    (auth.username, auth.password) = (field("user"), field("pass"));
    (auth.token, auth.jwt) = (field("auth_token"), field("jwt"));
    auth.signature = signature.transpose().map_err(AuthError::new)?;
    Ok(auth)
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
        let too_large = [
            ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
            ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM,
        ];
        let answer = (error.source()).and_then(|cause| cause.downcast_ref::<jetstream::Error>());
        if let Some(answer) = answer.filter(|answer| too_large.contains(&answer.error_code())) {
            return Failure::Rejected(answer.to_string());
        }
        match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => {
                Failure::TooLarge(self.client.server_info().max_payload)
            }
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
                Failure::unreachable(error)
            }
            _ if self.client.connection_state() != State::Connected => disconnected(),
            _ => Failure::refused(error),
        }
    }

    async fn publish(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let bytes: usize = messages.iter().map(Outbound::size).sum();
        let weight = (messages.len().max(bytes / BYTES_PER_PUBLISH)).min(MAX_IN_FLIGHT);
        let _permits = self.in_flight.acquire_many(weight as u32).await;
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
        let mut outcomes = Vec::with_capacity(messages.len());
        for range in requests(
            messages.iter().map(Outbound::size),
            MAX_BATCH,
            MAX_BATCH_BYTES,
        ) {
            let part = &messages[range];
            let sent = self.lost.run_until_cancelled(self.publish(part)).await;
            outcomes.extend(sent.unwrap_or_else(|| vec![Err(disconnected()); part.len()]));
        }
        outcomes
    }
}
