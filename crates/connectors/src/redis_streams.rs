//! Redis Streams: a binding is a stream, and reads it as the one consumer of a group of its own.
//!
//! Every instance reads under the same consumer name, so a new owner finds the last one's
//! unconfirmed entries among its own.

use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::connector::{
    Backlog, Confirmation, Connector, Failure, Inbound, Outbound, RECEIVE_WAIT, Receiver, Route,
    Sender,
};
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError, Value, cmd};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::batches::{MAX_BATCH_BYTES, Receipts, next_count};
use crate::messages::{MEBIBYTE, add_header, ensure, fingerprint, text};
use crate::network::{Address, Dialer, Schemes};
use crate::read_ahead::ReadAhead;
use crate::settings::{self, Kind, Settings, invalid};

const SCHEMES: Schemes = Schemes {
    plain: ("redis", 6379),
    secure: ("rediss", 6379),
};
const CONSUMER: &str = "buslane";
/// The first of these that an entry has is its body. The first is the one that is written.
const BODY_FIELDS: [&str; 4] = ["payload", "body", "data", "message"];
/// Reading after this gives new entries, and after an id those that are pending.
const NEW: &str = ">";
const FIRST_PENDING: &str = "0";
/// No entry is pending after this id.
const FAR_FUTURE: &str = "18446744073709551615-0";
/// How often to look for entries that were read and never confirmed.
const LOOK_BACK_INTERVAL: Duration = Duration::from_secs(10);
/// Redis takes no limit in bytes, so a larger answer is cut off, and asked for in smaller parts.
const MAX_ANSWER_BYTES: usize = 2 * MAX_BATCH_BYTES;

/// An entry that was deleted while it was pending has no fields.
type Entry = (String, Option<Vec<(Vec<u8>, Vec<u8>)>>);

#[derive(Clone)]
pub(crate) struct Redis {
    dialer: Dialer,
    login: RedisConnectionInfo,
    max_message_bytes: usize,
}

struct Stream {
    connection: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
    read_ahead: ReadAhead,
    route: Route,
}

struct Reader {
    redis: Redis,
    stream: Stream,
    is_new: bool,
    /// Where the next read begins.
    after: String,
    look_back_at: Instant,
    /// How many entries the next read asks for.
    count: usize,
    receipts: Receipts<String>,
    /// Whether the last batch is being confirmed, and so is still pending.
    is_confirming: bool,
}

fn failure(error: RedisError) -> Failure {
    match error.code() {
        Some("NOAUTH" | "NOPERM" | "WRONGPASS") => Failure::Denied(error.to_string()),
        _ if error.kind() == ErrorKind::AuthenticationFailed => Failure::Denied(error.to_string()),
        Some(_) => Failure::refused(error),
        None => Failure::unreachable(error),
    }
}

impl Redis {
    pub(crate) fn new(settings: &Settings) -> settings::Result<Self> {
        let address = Address::of(settings, &SCHEMES)?;
        let mut login = RedisConnectionInfo::default();
        if !address.path.is_empty() {
            let rule = |_| invalid("the path of url must be a database number");
            login = login.set_db(address.path.parse().map_err(rule)?);
        }
        if let Some(username) = &address.username {
            login = login.set_username(username);
        }
        if let Some(password) = &address.password {
            login = login.set_password(password);
        }
        Ok(Self {
            dialer: Dialer::new(&address, settings)?,
            login,
            max_message_bytes: settings.max_message_bytes.unwrap_or(512 * MEBIBYTE),
        })
    }

    async fn connect(&self, route: &Route) -> Result<Stream, Failure> {
        let socket = self.dialer.dial().await.map_err(Failure::unreachable)?;
        let read_ahead = ReadAhead::new();
        let socket = read_ahead.limit(socket);
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connecting = MultiplexedConnection::new_with_config(&self.login, socket, config);
        let (connection, driver) = connecting.await.map_err(failure)?;
        Ok(Stream {
            connection,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
            read_ahead,
            route: route.clone(),
        })
    }
}

#[async_trait]
impl Connector for Redis {
    fn kind(&self) -> &'static str {
        Kind::RedisStreams.as_str()
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn check_name(&self, name: &str) -> Result<(), &'static str> {
        ensure(
            (1..=1024).contains(&name.len()),
            "a Redis key is 1 to 1024 bytes",
        )
    }

    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure> {
        let mut stream = self.connect(route).await?;
        // It fails if the key is not a stream, or is not ours to use.
        (cmd("XLEN")
            .arg(&route.name)
            .exec_async(&mut stream.connection)
            .await)
            .map_err(failure)?;
        Ok(Box::new(stream))
    }

    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure> {
        let mut stream = self.connect(route).await?;
        // Redis at `maxmemory` refuses to create a group even if it exists, but still reads.
        let read = stream.read_command(FAR_FUTURE, 1, false);
        let is_new = match read.exec_async(&mut stream.connection).await {
            Err(error) if error.code() == Some("NOGROUP") => true,
            found => found.map(|()| false).map_err(failure)?,
        };
        let mut create = cmd("XGROUP");
        create.arg(&["CREATE", &route.name, &route.reader, "0", "MKSTREAM"]);
        if is_new
            && let Err(error) = create.exec_async(&mut stream.connection).await
            && error.code() != Some("BUSYGROUP")
        {
            return Err(failure(error));
        }
        Ok(Box::new(Reader {
            redis: self.clone(),
            stream,
            is_new,
            after: FIRST_PENDING.to_owned(),
            look_back_at: Instant::now(),
            count: 1,
            receipts: Receipts::new(),
            is_confirming: false,
        }))
    }
}

#[async_trait]
impl Sender for Stream {
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>> {
        let fits = |message: &Outbound| !message.headers.contains_key(BODY_FIELDS[0]);
        let mut pipeline = redis::pipe();
        for message in messages.iter().filter(|message| fits(message)) {
            pipeline.cmd("XADD").arg(&self.route.name).arg("*");
            pipeline
                .arg(BODY_FIELDS[0])
                .arg(&message.body[..])
                .arg(&message.headers);
        }
        let mut connection = self.connection.clone();
        let replies = pipeline
            .ignore_errors()
            .query_async::<Vec<Value>>(&mut connection);
        let mut replies = replies.await.map(Vec::into_iter).map_err(failure);
        let outcome = |message| {
            ensure(fits(message), "on Redis no header can be named payload")
                .map_err(Failure::Unfit)?;
            let reply = replies.as_mut().map_err(|failure| failure.clone())?.next();
            let reply = reply.ok_or_else(|| Failure::refused("a reply is missing"))?;
            reply.extract_error().map(drop).map_err(failure)
        };
        messages.iter().map(outcome).collect()
    }
}

impl Stream {
    fn read_command(&self, after: &str, count: usize, may_wait: bool) -> redis::Cmd {
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", &self.route.reader, CONSUMER, "COUNT"])
            .arg(count);
        if may_wait {
            read.arg("BLOCK").arg(RECEIVE_WAIT.as_secs() * 1000);
        }
        read.arg(&["STREAMS", &self.route.name, after]);
        read
    }

    /// Gives `None` if the answer is too large, which leaves the connection unusable.
    async fn read(
        &mut self,
        after: &str,
        count: usize,
        may_wait: bool,
    ) -> Result<Option<Vec<Entry>>, Failure> {
        let read = self.read_command(after, count, may_wait);
        (self.read_ahead).allow(if count > 1 {
            MAX_ANSWER_BYTES
        } else {
            usize::MAX
        });
        let reply = tokio::select! {
            biased;
            reply = read.query_async(&mut self.connection) => reply.map_err(failure)?,
            () = self.read_ahead.exhausted() => return Ok(None),
        };
        self.read_ahead.allow(usize::MAX);
        let entries = items(reply).flat_map(|stream| items(stream).skip(1).flat_map(items));
        let entry = |entry: Value| {
            let mut parts = items(entry);
            let id = text(&bytes(parts.next()?)?);
            let fields = parts
                .next()
                .filter(|fields| *fields != Value::Nil)
                .map(|fields| {
                    let mut words = items(fields).filter_map(bytes);
                    std::iter::from_fn(|| words.next().zip(words.next())).collect()
                });
            Some((id, fields))
        };
        let entries: Option<_> = entries.map(entry).collect();
        entries
            .map(Some)
            .ok_or_else(|| Failure::refused("an entry has no id"))
    }

    fn ack_command(&self, ids: &[String]) -> redis::Cmd {
        let mut acknowledge = cmd("XACK");
        (acknowledge.arg(&self.route.name).arg(&self.route.reader)).arg(ids);
        acknowledge
    }

    async fn acknowledge(&self, ids: &[String]) -> Result<(), Failure> {
        if ids.is_empty() {
            return Ok(());
        }
        let mut connection = self.connection.clone();
        (self.ack_command(ids).exec_async(&mut connection).await).map_err(failure)
    }
}

fn items(value: Value) -> std::vec::IntoIter<Value> {
    value.into_sequence().unwrap_or_default().into_iter()
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

impl Reader {
    /// Entries that are pending, if it is time to look for them, and otherwise new ones.
    async fn read(&mut self) -> Result<Vec<Entry>, Failure> {
        // A read that waited would hold up the confirmation behind it.
        let is_confirming = std::mem::take(&mut self.is_confirming);
        if self.after == NEW && !is_confirming && self.look_back_at <= Instant::now() {
            FIRST_PENDING.clone_into(&mut self.after);
        }
        loop {
            let Some(entries) = self
                .stream
                .read(&self.after, self.count, !is_confirming)
                .await?
            else {
                // What the answer held is pending now.
                if self.after == NEW {
                    FIRST_PENDING.clone_into(&mut self.after);
                }
                self.count = 1;
                let route = self.stream.route.clone();
                self.stream = self.redis.connect(&route).await?;
                if is_confirming {
                    return Ok(Vec::new());
                }
                continue;
            };
            if self.after == NEW {
                return Ok(entries);
            }
            if let Some((last, _)) = entries.last() {
                self.after.clone_from(last);
                return Ok(entries);
            }
            NEW.clone_into(&mut self.after);
            self.look_back_at = Instant::now() + LOOK_BACK_INTERVAL;
        }
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let entries = self.read().await?;
        let size = |(_, fields): &Entry| {
            let fields = fields.iter().flatten();
            fields.map(|(name, value)| name.len() + value.len()).sum()
        };
        self.count = next_count(entries.iter().map(size));
        let (mut messages, mut ids, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
        for (id, fields) in entries {
            match fields {
                Some(fields) => {
                    messages.push(inbound(&id, fields));
                    ids.push(id);
                }
                None => deleted.push(id),
            }
        }
        self.receipts.replace(ids);
        self.stream.acknowledge(&deleted).await?;
        Ok(messages)
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        self.stream.acknowledge(&self.receipts.take(count)).await
    }

    fn confirm_later(&mut self) -> Option<Confirmation> {
        if self.after != NEW || self.look_back_at <= Instant::now() {
            return None;
        }
        self.is_confirming = true;
        let acknowledge = self.stream.ack_command(&self.receipts.take(usize::MAX));
        let (redis, route) = (self.redis.clone(), self.stream.route.clone());
        let mut connection = self.stream.connection.clone();
        Some(Box::pin(async move {
            // The next read closes the connection if its answer is too large.
            if acknowledge.exec_async(&mut connection).await.is_err() {
                let mut stream = redis.connect(&route).await?;
                (acknowledge.exec_async(&mut stream.connection).await).map_err(failure)?;
            }
            Ok(())
        }))
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }

    fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        backlog.is_new = self.is_new;
        backlog
    }
}

fn inbound(id: &str, mut fields: Vec<(Vec<u8>, Vec<u8>)>) -> Inbound {
    // A producer may choose ids, and use them again in a new stream of the same name.
    let id = format!("{id} {:016x}", fingerprint(&fields));
    let place = |wanted: &&str| {
        fields
            .iter()
            .position(|(name, _)| name == wanted.as_bytes())
    };
    let body = BODY_FIELDS
        .iter()
        .find_map(place)
        .map(|place| fields.remove(place).1);
    let mut message = Inbound::default();
    message.id = Some(id);
    for (name, value) in &fields {
        add_header(&mut message, text(name), text(value));
    }
    message.body = match body {
        Some(body) => body.into(),
        None => Bytes::from(serde_json::json!(std::mem::take(&mut message.headers)).to_string()),
    };
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_a_body_field_or_becomes_an_object() {
        let read = |fields: &[(&str, &str)]| {
            let fields = fields
                .iter()
                .map(|&(name, value)| (name.into(), value.into()));
            let message = inbound("1-0", fields.collect());
            (
                message.body,
                message.headers.into_keys().collect::<Vec<_>>(),
            )
        };
        let named = read(&[("data", "1"), ("body", "2")]);
        assert_eq!(named, ("2".into(), vec!["data".to_owned()]));
        let plain = read(&[("sensor", "a"), ("heat", "21"), ("sensor", "b")]);
        assert_eq!(plain.1, Vec::<String>::new());
        let object: serde_json::Value = serde_json::from_slice(&plain.0).expect("JSON");
        assert_eq!(object, serde_json::json!({"sensor": "a, b", "heat": "21"}));
    }
}
