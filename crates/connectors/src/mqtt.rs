//! MQTT 5: a binding is a topic, subscribed to at QoS 1 by a session that the broker keeps.

use std::pin::Pin;
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{
    Backlog, Connector, Failure, Inbound, Outbound, Receiver, Route, Sender,
};
use futures_util::future::ready;
use futures_util::stream;
use rumqttc::{
    AckMode, AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, ManualAck,
    MqttOptions, Outgoing, Packet, PersistedAckMode, PersistedSession, PubAckReason, Publish,
    PublishNoticeError, PublishOptions, PublishProperties, QoS, RetainForwardRule, SessionStore,
    SessionStoreError, SessionStoreKey, SubscribeFilterInput,
};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::batches::{MAX_BATCH_BYTES, Receipts, next_batch};
use crate::messages::{MEBIBYTE, add_header, ensure, period};
use crate::network::{Address, Dialer, Schemes};
use crate::read_ahead::{Paced, ReadAhead};
use crate::settings::{self, Kind, Settings};

const SCHEMES: Schemes = Schemes {
    plain: ("mqtt", 1883),
    secure: ("mqtts", 8883),
};
const KEEP_ALIVE_SECONDS: u16 = 20;
/// On a slow link, the backlog of a resumed session can take longer than connecting may.
const SUBACK_WAIT: Duration = Duration::from_secs(4);
const NEVER_EXPIRES: u32 = u32::MAX;
const MAX_IN_FLIGHT: u16 = 2 * MAX_BATCH as u16;
/// QoS 0 has no flow control, so such messages are dropped once this many wait to be stored.
const MAX_WAITING: usize = 20_000;
/// A packet's fixed header, id and lengths, and those of each user property.
const FRAMING_BYTES: (usize, usize) = (16, 5);
const SESSION_LIMIT: &str = "messages wait in the broker's session, which it may cap or drop without notice; Mosquitto keeps 1,000 by default";

pub(crate) struct Mqtt {
    dialer: Dialer,
    address: Address,
    max_message_bytes: usize,
}

struct Session {
    client: AsyncClient,
    topic: String,
    max_packet_bytes: usize,
    is_new: bool,
    /// In seconds, if the broker ends a session that has no connection.
    expiry: Option<u32>,
    /// How many PUBACKs have been written. It closes with the connection.
    acknowledged: watch::Receiver<u64>,
    _driver: AbortOnDropHandle<()>,
}

type Deliveries = mpsc::Receiver<Result<Publish, Failure>>;

struct Reader {
    session: Session,
    deliveries: Paced<Publish>,
    /// A message at QoS 0 has no acknowledgement.
    receipts: Receipts<Option<ManualAck>>,
}

fn failure(error: ConnectionError) -> Failure {
    match error {
        ConnectionError::ConnectionRefused(
            ConnectReturnCode::BadUserNamePassword | ConnectReturnCode::NotAuthorized,
        ) => Failure::Denied(error.to_string()),
        _ => Failure::unreachable(error),
    }
}

impl Mqtt {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let address = Address::of(settings, &SCHEMES)?;
        Ok(Self {
            dialer: Dialer::new(&address, settings)?,
            address,
            max_message_bytes: settings.max_message_bytes.unwrap_or(255 * MEBIBYTE),
        })
    }

    fn options(&self, client_id: &str, read_ahead: ReadAhead) -> MqttOptions {
        let Address { host, port, .. } = &self.address;
        let mut options = MqttOptions::new(client_id, (host.as_str(), *port));
        let dialer = self.dialer.clone();
        options
            .set_keep_alive(KEEP_ALIVE_SECONDS)
            .set_max_request_batch(MAX_BATCH)
            .set_socket_connector(move |_, _| {
                let (dialer, read_ahead) = (dialer.clone(), read_ahead.clone());
                async move { dialer.dial().await.map(|socket| read_ahead.limit(socket)) }
            });
        match (self.address.username.clone(), self.address.password.clone()) {
            (Some(username), Some(password)) => options.set_credentials(username, password),
            (Some(username), None) => options.set_username(username),
            (None, Some(password)) => options.set_password(password),
            (None, None) => options.clear_auth(),
        };
        options
    }
}

async fn connect(
    mut options: MqttOptions,
    route: &Route,
) -> Result<(Session, Deliveries), Failure> {
    // This comes last, since setting a connect property resets it. A broker that was told a limit
    // would drop larger messages.
    options.set_unlimited_incoming_packet_size();
    let builder = AsyncClient::builder(options).capacity(MAX_BATCH);
    let (client, mut events) = builder.try_build().map_err(Failure::refused)?;
    let Event::Incoming(Packet::ConnAck(accepted)) = events.poll().await.map_err(failure)? else {
        return Err(Failure::refused("the broker did not answer with CONNACK"));
    };
    let said = accepted.properties.as_ref();
    let max_packet_bytes = said.and_then(|said| said.max_packet_size);
    let expiry = said.and_then(|said| said.session_expiry_interval);
    let (deliver, deliveries) = mpsc::channel(MAX_WAITING + usize::from(MAX_IN_FLIGHT));
    let (count, acknowledged) = watch::channel(0);
    let session = Session {
        client,
        topic: route.name.clone(),
        max_packet_bytes: max_packet_bytes.map_or(usize::MAX, |bytes| bytes as usize),
        is_new: !accepted.session_present,
        expiry: expiry.filter(|seconds| *seconds != NEVER_EXPIRES),
        acknowledged,
        _driver: AbortOnDropHandle::new(tokio::spawn(drive(events, deliver, count))),
    };
    Ok((session, deliveries))
}

/// Runs a connection until its first failure. Polling again would reconnect.
async fn drive(
    mut events: EventLoop,
    deliver: mpsc::Sender<Result<Publish, Failure>>,
    acknowledged: watch::Sender<u64>,
) {
    loop {
        match events.poll().await {
            Ok(Event::Incoming(Packet::Publish(publish))) => {
                let has_room = deliver.capacity() > usize::from(MAX_IN_FLIGHT);
                if has_room || publish.qos != QoS::AtMostOnce {
                    drop(deliver.send(Ok(publish)).await);
                }
            }
            Ok(Event::Outgoing(Outgoing::PubAck(_))) => {
                acknowledged.send_modify(|count| *count += 1)
            }
            Ok(_) => {}
            Err(error) => return drop(deliver.try_send(Err(failure(error)))),
        }
    }
}

/// The client resumes a broker's session only if it has stored session state. A receiver's
/// state is always empty, since it publishes nothing and takes nothing at QoS 2.
#[derive(Debug)]
struct EmptySessionStore;

type Stored<'a, T> = Pin<Box<dyn Future<Output = Result<T, SessionStoreError>> + Send + 'a>>;

impl SessionStore for EmptySessionStore {
    fn load<'a>(&'a self, key: &'a SessionStoreKey) -> Stored<'a, Option<PersistedSession>> {
        Box::pin(ready(Ok(Some(PersistedSession {
            format_version: 1,
            client_id: key.client_id().to_owned(),
            clean_start: false,
            session_expiry_interval: Some(NEVER_EXPIRES),
            outgoing_inflight_upper_limit: None,
            ack_mode: PersistedAckMode::Manual,
            last_pkid: 0,
            last_puback: 0,
            replay: Vec::new(),
            incoming_qos2: Vec::new(),
        }))))
    }

    fn save<'a>(&'a self, _: &'a SessionStoreKey, _: &'a PersistedSession) -> Stored<'a, ()> {
        Box::pin(ready(Ok(())))
    }

    fn clear<'a>(&'a self, _: &'a SessionStoreKey) -> Stored<'a, ()> {
        Box::pin(ready(Ok(())))
    }
}

/// A broker disconnects on a string that holds a control character or a non-character.
fn is_string(text: &str) -> bool {
    let is_reserved =
        |one: char| matches!(one, '\u{fdd0}'..='\u{fdef}') || one as u32 & 0xfffe == 0xfffe;
    text.len() <= usize::from(u16::MAX)
        && !text.contains(|one: char| one.is_control() || is_reserved(one))
}

#[async_trait]
impl Connector for Mqtt {
    fn kind(&self) -> &'static str {
        Kind::Mqtt.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        let is_plain = is_string(name) && !name.starts_with('$') && !name.contains(['+', '#']);
        ensure(
            is_plain && (1..=1024).contains(&name.len()),
            "an MQTT topic is 1 to 1024 bytes, with no wildcard, control character or leading $",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        let client_id = format!("buslane{:016x}", fastrand::u64(..));
        let options = self.options(&client_id, ReadAhead::new());
        Ok(Box::new(connect(options, route).await?.0))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let read_ahead = ReadAhead::new();
        read_ahead.allow(MAX_BATCH_BYTES);
        let mut options = self.options(&route.reader, read_ahead.clone());
        options
            .set_clean_start(false)
            .set_session_expiry_interval(Some(NEVER_EXPIRES))
            .set_session_store(EmptySessionStore)
            .set_receive_maximum(Some(MAX_IN_FLIGHT))
            .set_ack_mode(AckMode::Manual);
        let (session, mut deliveries) = connect(options, route).await?;
        let deliveries = stream::poll_fn(move |context| deliveries.poll_recv(context));
        let deliveries = Paced::new(deliveries, read_ahead.clone());
        let filter = SubscribeFilterInput::new(&route.name, QoS::AtLeastOnce)
            .retain_forward_rule(RetainForwardRule::OnNewSubscribe);
        let subscribing = session.client.subscribe_many_tracked([filter]).await;
        let subscribed = subscribing
            .map_err(Failure::unreachable)?
            .wait_completion_async();
        // A backlog comes before the SUBACK, and shows as well that the subscription is there.
        tokio::select! {
            answer = subscribed => drop(answer.map_err(Failure::refused)?),
            () = read_ahead.exhausted() => {}
            () = sleep(SUBACK_WAIT), if !session.is_new => {}
        }
        Ok(Box::new(Reader {
            session,
            deliveries,
            receipts: Receipts::skipping_up_to(MAX_BATCH),
        }))
    }
}

impl Session {
    async fn publish(&self, message: &Outbound) -> Result<rumqttc::PublishNotice, Failure> {
        let fits = |(name, value): (&String, &String)| is_string(name) && is_string(value);
        let rule = "on MQTT a header holds no control character";
        ensure(message.headers.iter().all(fits), rule).map_err(Failure::Unfit)?;
        let framing = FRAMING_BYTES.0 + FRAMING_BYTES.1 * message.headers.len() + self.topic.len();
        if message.size() + framing > self.max_packet_bytes {
            return Err(Failure::TooLarge(self.max_packet_bytes));
        }
        let options = PublishOptions::at_least_once().properties(PublishProperties {
            user_properties: message.headers.clone().into_iter().collect(),
            ..PublishProperties::default()
        });
        let sent =
            (self.client).publish_tracked(self.topic.as_str(), message.body.clone(), options);
        sent.await.map_err(Failure::unreachable)
    }
}

#[async_trait]
impl Sender for Session {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let mut notices = Vec::with_capacity(messages.len());
        for message in messages {
            notices.push(self.publish(message).await);
        }
        let mut connection = self.acknowledged.clone();
        let mut outcomes = Vec::with_capacity(notices.len());
        for notice in notices {
            // A notice that was queued as the connection ended is never answered.
            let confirmed = async {
                tokio::select! {
                    biased;
                    answer = notice?.wait_completion_async() => answer.map_err(|error| match error {
                        PublishNoticeError::Recv => Failure::unreachable(error),
                        PublishNoticeError::V5PubAck(PubAckReason::PayloadFormatInvalid) => {
                            Failure::Rejected(error.to_string())
                        }
                        _ => Failure::refused(error),
                    }),
                    _ = connection.changed() => Err(Failure::unreachable("the connection was lost")),
                }
            };
            outcomes.push(confirmed.await);
        }
        outcomes
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let batch = next_batch(&mut self.deliveries, Publish::size).await?;
        let client = &self.session.client;
        (self.receipts).replace(batch.iter().map(|publish| client.prepare_ack(publish)));
        Ok(batch.into_iter().map(inbound).collect())
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let session = &mut self.session;
        let mut expected = *session.acknowledged.borrow();
        for acknowledgement in self.receipts.take(count).into_iter().flatten() {
            (session.client.manual_ack(acknowledgement).await).map_err(Failure::unreachable)?;
            expected += 1;
        }
        let written = session
            .acknowledged
            .wait_for(|count| *count >= expected)
            .await;
        written.map(drop).map_err(Failure::unreachable)
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }

    async fn keep_alive(&mut self) {
        self.deliveries.keep_alive().await;
    }

    fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        backlog.is_new = self.session.is_new;
        backlog.limit = Some(match self.session.expiry.map(u64::from).map(period) {
            Some(period) => format!("{SESSION_LIMIT}. This broker drops it after {period} offline"),
            None => SESSION_LIMIT.to_owned(),
        });
        backlog
    }
}

fn inbound(publish: Publish) -> Inbound {
    let (properties, mut message) = (publish.properties.unwrap_or_default(), Inbound::default());
    message.body = publish.payload;
    let described = [
        ("content-type", properties.content_type),
        ("response-topic", properties.response_topic),
    ];
    for (name, value) in described {
        message
            .headers
            .extend(value.map(|value| (name.to_owned(), value)));
    }
    for (name, value) in properties.user_properties {
        add_header(&mut message, name, value);
    }
    message
}
