//! RabbitMQ: a binding is a durable queue, published to through the default exchange.

mod frames;
mod properties;
mod reader;
mod runtime;

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_rs::{Runtime, Tokio};
use async_trait::async_trait;
use buslane_queue::connector::{Connector, Failure, Outbound, Receiver, Route, Sender};
use futures_util::future::join_all;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{
    AsyncTcpStream, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    ErrorKind,
};
use tokio_util::compat::TokioAsyncReadCompatExt as _;

use self::reader::Reader;
use self::runtime::Dialed;
use crate::messages::{MEBIBYTE, ensure};
use crate::network::{Address, Dialer, Schemes, Socket};
use crate::read_ahead::ReadAhead;
use crate::settings::{self, Kind, Settings};

const SCHEMES: Schemes = Schemes {
    plain: ("amqp", 5672),
    secure: ("amqps", 5671),
};
const HEARTBEAT_SECONDS: u16 = 15;
const PERSISTENT: u8 = 2;
/// A body of up to this size is taken to be within any broker's `max_message_size`.
const SMALL_BODY_BYTES: usize = 4096;
const CONNECTION_FORCED: u16 = 320;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const NOT_ALLOWED: u16 = 530;

pub(crate) struct RabbitMq {
    dialer: Dialer,
    login: AMQPUri,
    max_message_bytes: usize,
}

struct Queue {
    channel: Channel,
    connection: Connection,
    name: ShortString,
    is_new: bool,
}

struct Writer {
    queue: Queue,
    /// The largest body that the broker is known to take.
    largest_body: AtomicUsize,
}

fn code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}

fn failure(error: lapin::Error) -> Failure {
    match code(&error) {
        Some(ACCESS_REFUSED | NOT_ALLOWED) => Failure::Denied(error.to_string()),
        Some(CONNECTION_FORCED) | None => Failure::unreachable(error),
        Some(_) => Failure::refused(error),
    }
}

/// The limit in `message size 9 is larger than configured max size 8`, which closes the channel.
fn size_limit(error: &lapin::Error) -> Option<usize> {
    let ErrorKind::ProtocolError(error) = error.kind() else {
        return None;
    };
    let (_, limit) = error.get_message().as_str().rsplit_once("max size ")?;
    limit.parse().ok()
}

impl RabbitMq {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let address = Address::of(settings, &SCHEMES)?;
        let (dialer, mut login) = (Dialer::new(&address, settings)?, AMQPUri::default());
        let user = &mut login.authority.userinfo;
        user.username = address.username.unwrap_or_else(|| "guest".to_owned());
        user.password = address.password.unwrap_or_else(|| "guest".to_owned());
        if !address.path.is_empty() {
            login.vhost = address.path;
        }
        login.query.heartbeat = Some(HEARTBEAT_SECONDS);
        Ok(Self {
            dialer,
            login,
            max_message_bytes: settings.max_message_bytes.unwrap_or(16 * MEBIBYTE),
        })
    }

    async fn connect(&self, socket: Box<dyn Socket>, route: &Route) -> Result<Queue, Failure> {
        let socket = Mutex::new(Some(socket));
        let hand_over = async move |_, _| {
            let socket = socket.lock().ok().and_then(|mut socket| socket.take());
            let socket = socket.ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
            Ok(AsyncTcpStream::Plain(socket.compat()))
        };
        let runtime = Runtime::new(Dialed(Tokio::current()));
        let properties = ConnectionProperties::default();
        let connection = Connection::connector(self.login.clone(), runtime, hand_over, properties);
        let connection = connection.await.map_err(failure)?;

        // A queue that exists is left as it is: declaring it with other arguments would fail.
        let name = ShortString::from(route.name.as_str());
        let declare = async |passive| {
            let channel = connection.create_channel().await?;
            let options = QueueDeclareOptions {
                passive,
                durable: true,
                ..QueueDeclareOptions::default()
            };
            (channel.queue_declare(name.clone(), options, FieldTable::default())).await?;
            Ok(channel)
        };
        let (channel, is_new) = match declare(true).await {
            Err(error) if code(&error) == Some(NOT_FOUND) => (declare(false).await, true),
            found => (found, false),
        };
        Ok(Queue {
            channel: channel.map_err(failure)?,
            connection,
            name,
            is_new,
        })
    }
}

#[async_trait]
impl Connector for RabbitMq {
    fn kind(&self) -> &'static str {
        Kind::Rabbitmq.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        // RabbitMQ drops line breaks from a name, which would let one pass for another.
        let is_plain = !name.starts_with("amq.") && !name.contains(char::is_control);
        ensure(
            is_plain && (1..=255).contains(&name.len()),
            "a RabbitMQ queue's name is 1 to 255 bytes, with no control character, and does not begin with amq.",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        let socket = self.dialer.dial().await.map_err(Failure::unreachable)?;
        let queue = self.connect(socket, route).await?;
        (queue.channel.confirm_select(Default::default()).await).map_err(failure)?;
        Ok(Box::new(Writer {
            queue,
            largest_body: AtomicUsize::new(SMALL_BODY_BYTES),
        }))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let socket = self.dialer.dial().await.map_err(Failure::unreachable)?;
        let read_ahead = ReadAhead::new();
        let (socket, properties) = frames::filter(read_ahead.limit(socket));
        let queue = self.connect(socket, route).await?;
        Ok(Box::new(Reader::new(queue, properties, read_ahead).await?))
    }
}

fn properties(message: &Outbound) -> Result<BasicProperties, Failure> {
    let mut headers = FieldTable::default();
    for (name, value) in &message.headers {
        // CC and BCC route a message to further queues.
        let rule = "on RabbitMQ a header's name is at most 255 bytes, and neither CC nor BCC";
        ensure(name.len() <= 255 && name != "CC" && name != "BCC", rule).map_err(Failure::Unfit)?;
        headers.insert(
            name.as_str().into(),
            AMQPValue::LongString(value.as_str().into()),
        );
    }
    Ok(BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(message.id.as_str().into())
        .with_headers(headers))
}

impl Queue {
    async fn publish(&self, message: &Outbound) -> Result<(), Failure> {
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let (exchange, queue) = (ShortString::default(), self.name.clone());
        let properties = properties(message)?;
        let failure = |error| match size_limit(&error) {
            Some(limit) if message.body.len() > limit => Failure::TooLarge(limit),
            Some(_) => Failure::unreachable(error),
            None => failure(error),
        };
        let sent =
            (self.channel).basic_publish(exchange, queue, options, &message.body, properties);
        match sent.await.map_err(failure)?.await.map_err(failure)? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) => Err(Failure::refused("the queue is gone")),
            _ => Err(Failure::refused("the queue rejected the message")),
        }
    }

    async fn publish_all(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        // Each publish queues its frames when it is first polled, and those polls are in order.
        let publishes: Vec<_> = messages
            .iter()
            .map(|message| self.publish(message))
            .collect();
        let mut outcomes = join_all(publishes).await;
        // A returned message does not say which publish it was, so one return fails the whole batch.
        let is_refusal = |outcome: &&Result<_, _>| matches!(outcome, Err(Failure::Refused(_)));
        if let Some(refusal) = outcomes.iter().find(is_refusal).cloned() {
            for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_ok()) {
                outcome.clone_from(&refusal);
            }
        }
        outcomes
    }
}

#[async_trait]
impl Sender for Writer {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        // A body above the broker's limit closes the channel, and leaves it unknown whether those
        // before it were queued. So one that may be too large waits for their confirms.
        let (mut outcomes, mut rest) = (Vec::with_capacity(messages.len()), messages);
        while let Some((first, others)) = rest.split_first() {
            let largest = self
                .largest_body
                .load(Ordering::Relaxed)
                .max(first.body.len());
            let no_larger = others
                .iter()
                .take_while(|other| other.body.len() <= largest);
            let (part, later) = rest.split_at(1 + no_larger.count());
            let sent = self.queue.publish_all(part).await;
            if sent.first().is_some_and(Result::is_ok) {
                self.largest_body.fetch_max(largest, Ordering::Relaxed);
            }
            outcomes.extend(sent);
            rest = later;
        }
        outcomes
    }

    fn is_outdated(&self) -> bool {
        !self.queue.channel.status().connected()
    }
}
