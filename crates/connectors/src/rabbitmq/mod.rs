//! RabbitMQ: a binding is a durable queue, published to through the default exchange.

mod runtime;

use std::io;
use std::sync::Mutex;

use async_rs::{Runtime, Tokio};
use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Connector, Failure, Inbound, Outbound, Receiver, Route, Sender};
use futures_util::TryStreamExt as _;
use futures_util::future::join_all;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{
    AsyncTcpStream, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    Consumer, ErrorKind,
};
use serde_json::{Value, json};
use tokio_util::compat::TokioAsyncReadCompatExt as _;

use self::runtime::Dialed;
use crate::messages::{MEBIBYTE, ensure, next_batch, text};
use crate::network::{Address, Dialer, Schemes};
use crate::settings::{self, Kind, Settings};

const SCHEMES: Schemes = Schemes {
    plain: ("amqp", 5672),
    secure: ("amqps", 5671),
};
/// One batch is read while another is stored.
const PREFETCH: u16 = 2 * MAX_BATCH as u16;
const HEARTBEAT_SECONDS: u16 = 15;
const PERSISTENT: u8 = 2;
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
    _connection: Connection,
    name: ShortString,
}

struct Reader {
    deliveries: Consumer,
    queue: Queue,
    batch: Vec<u64>,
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
        Some(_) => Failure::refused(error),
        None => Failure::unreachable(error),
    }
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

    async fn connect(&self, route: &Route) -> Result<Queue, Failure> {
        let socket = self.dialer.dial().await.map_err(Failure::unreachable)?;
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
        let channel = match declare(true).await {
            Err(error) if code(&error) == Some(NOT_FOUND) => declare(false).await,
            found => found,
        };
        Ok(Queue {
            channel: channel.map_err(failure)?,
            _connection: connection,
            name,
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
        let queue = self.connect(route).await?;
        (queue.channel.confirm_select(Default::default()).await).map_err(failure)?;
        Ok(Box::new(queue))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let queue = self.connect(route).await?;
        let (channel, tag) = (&queue.channel, ShortString::from("buslane"));
        (channel.basic_qos(PREFETCH, Default::default()).await).map_err(failure)?;
        let deliveries = channel.basic_consume(
            queue.name.clone(),
            tag,
            Default::default(),
            Default::default(),
        );
        Ok(Box::new(Reader {
            deliveries: deliveries.await.map_err(failure)?,
            queue,
            batch: Vec::new(),
        }))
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
        let sent =
            (self.channel).basic_publish(exchange, queue, options, &message.body, properties);
        match sent.await.map_err(failure)?.await.map_err(failure)? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) => Err(Failure::refused("the queue is gone")),
            _ => Err(Failure::refused("the queue rejected the message")),
        }
    }
}

#[async_trait]
impl Sender for Queue {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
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
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let deliveries = (&mut self.deliveries).map_err(failure);
        let batch = next_batch(deliveries, |delivery| delivery.data.len()).await?;
        self.batch = batch.iter().map(|delivery| delivery.delivery_tag).collect();
        Ok(batch.into_iter().map(inbound).collect())
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let Some(&last) = self.batch.iter().take(count).next_back() else {
            return Ok(());
        };
        let with_all_before = BasicAckOptions { multiple: true };
        (self.queue.channel.basic_ack(last, with_all_before).await).map_err(failure)
    }
}

fn inbound(delivery: Delivery) -> Inbound {
    let (properties, mut message) = (&delivery.properties, Inbound::default());
    let id = properties.message_id().as_ref().map(ToString::to_string);
    message.id = id.filter(|id| !id.is_empty());
    let described = [
        ("content-type", properties.content_type()),
        ("content-encoding", properties.content_encoding()),
        ("correlation-id", properties.correlation_id()),
        ("reply-to", properties.reply_to()),
        ("type", properties.kind()),
    ];
    for (name, value) in described {
        (message.headers).extend(
            value
                .iter()
                .map(|value| (name.to_owned(), value.to_string())),
        );
    }
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        let value = match plain(value) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        message.headers.insert(name.to_string(), value);
    }
    message.body = delivery.data.into();
    message
}

fn plain(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(bytes) => text(bytes.as_bytes()).into(),
        AMQPValue::ByteArray(bytes) => text(bytes.as_slice()).into(),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(plain).collect(),
        AMQPValue::FieldTable(table) => {
            let fields = table.inner().iter();
            fields
                .map(|(name, value)| (name.to_string(), plain(value)))
                .collect()
        }
        // A scalar serializes as an object whose one field is named for its type.
        scalar => match json!(scalar) {
            Value::Object(tagged) => tagged.into_values().next().unwrap_or_default(),
            _ => Value::Null,
        },
    }
}
