//! The connection that a binding receives on.
//!
//! async-nats drops its connection on a header block that is not well-formed UTF-8, which a server
//! stores like any other, and gives no access to its socket. So messages are pulled on this one.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::Failure;
use futures_util::StreamExt as _;
use nkeys::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWriteExt as _, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Message, Operation, Operations};
use crate::network::{Socket, secure, tls};
use crate::settings::Settings;

const READ_BUFFER_BYTES: usize = 64 * 1024;

type Writer = Arc<Mutex<WriteHalf<Box<dyn Socket>>>>;

/// What `CONNECT` shows the server.
pub(super) struct Login {
    /// For the certificates.
    pub(super) settings: Settings,
    pub(super) is_secure: bool,
    /// A JSON object with the user and password, or the token, or the JWT.
    pub(super) fields: Value,
    /// Signs the server's nonce, for a JWT.
    pub(super) key: Option<KeyPair>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    tls_required: bool,
    nonce: String,
}

pub(super) struct Connection {
    writer: Writer,
    /// Pulls bound what waits here in bytes.
    pub(super) messages: mpsc::Receiver<Result<Message, Failure>>,
    _reader: AbortOnDropHandle<()>,
}

/// The JWT and the key in the text of a `.creds` file. Each follows a line that begins its block.
pub(super) fn parse_credentials(text: &str) -> Option<(&str, KeyPair)> {
    let lines = text.lines().map(str::trim);
    let begins_block = |line: &str| line.starts_with("---") && line.contains("BEGIN");
    let pairs = lines.clone().zip(lines.skip(1));
    let mut blocks = pairs.filter_map(|(line, next)| begins_block(line).then_some(next));
    Some((blocks.next()?, KeyPair::from_seed(blocks.next()?).ok()?))
}

async fn next(
    operations: &mut FramedRead<impl AsyncRead + Unpin, Operations>,
) -> Result<Operation, Failure> {
    let is_denial = |words: &str| {
        let words = words.to_ascii_lowercase();
        words.contains("authorization") || words.contains("permissions")
    };
    match operations.next().await {
        Some(Ok(Operation::Error(words))) if is_denial(&words) => Err(Failure::Denied(words)),
        Some(Ok(Operation::Error(words))) => Err(Failure::Unreachable(words)),
        Some(operation) => operation.map_err(Failure::unreachable),
        None => Err(super::disconnected()),
    }
}

async fn write(writer: &Writer, bytes: &[u8]) -> Result<(), Failure> {
    let mut writer = writer.lock().await;
    writer
        .write_all(bytes)
        .await
        .map_err(Failure::unreachable)?;
    writer.flush().await.map_err(Failure::unreachable)
}

impl Connection {
    /// `server` is a host and a port.
    pub(super) async fn open(server: &str, login: &Login) -> Result<Self, Failure> {
        let socket = TcpStream::connect(server)
            .await
            .map_err(Failure::unreachable)?;
        socket.set_nodelay(true).map_err(Failure::unreachable)?;
        let mut greeting = FramedRead::new(socket, Operations);
        let Operation::Info(info) = next(&mut greeting).await? else {
            return Err(Failure::refused("the server did not begin with INFO"));
        };
        let info: Info = serde_json::from_slice(&info).map_err(Failure::refused)?;
        let is_secure = login.is_secure || info.tls_required;
        let socket: Box<dyn Socket> = if is_secure {
            let host = server.rsplit_once(':').map_or(server, |(host, _)| host);
            let config = tls(&login.settings).map_err(Failure::refused)?;
            let secured = secure(greeting.into_inner(), host, config).await;
            secured.map_err(Failure::unreachable)?
        } else {
            Box::new(greeting.into_inner())
        };

        let mut connect = login.fields.clone();
        for (name, value) in [
            ("name", json!("buslane")),
            ("verbose", json!(false)),
            ("headers", json!(true)),
            ("no_responders", json!(true)),
            ("tls_required", json!(is_secure)),
        ] {
            connect[name] = value;
        }
        if let Some(key) = &login.key {
            let signature = key.sign(info.nonce.as_bytes()).map_err(Failure::refused)?;
            connect["sig"] = BASE64_URL_SAFE_NO_PAD.encode(signature).into();
        }
        let (reader, writer) = tokio::io::split(socket);
        let writer = Arc::new(Mutex::new(writer));
        let mut operations = FramedRead::with_capacity(reader, Operations, READ_BUFFER_BYTES);
        write(&writer, format!("CONNECT {connect}\r\nPING\r\n").as_bytes()).await?;
        while next(&mut operations).await? != Operation::Pong {}

        let (deliver, messages) = mpsc::channel(2 * MAX_BATCH);
        let reader = tokio::spawn(read(operations, Arc::clone(&writer), deliver));
        Ok(Self {
            writer,
            messages,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        write(&self.writer, bytes).await
    }
}

/// Runs until the connection's first failure, which is the last thing that it delivers.
async fn read(
    mut operations: FramedRead<ReadHalf<Box<dyn Socket>>, Operations>,
    writer: Writer,
    deliver: mpsc::Sender<Result<Message, Failure>>,
) {
    loop {
        match next(&mut operations).await {
            Ok(Operation::Message(message)) => drop(deliver.send(Ok(message)).await),
            // If this fails, so will the next read.
            Ok(Operation::Ping) => drop(write(&writer, b"PONG\r\n").await),
            Ok(_) => {}
            Err(failure) => return drop(deliver.send(Err(failure)).await),
        }
    }
}
