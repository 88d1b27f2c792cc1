//! A tenant on the NATS port that sends exactly what a test tells it to.
//!
//! It fails the test if it is ever sent its org's name, also inside base64.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use buslane_bus::wire::protocol::ServerOperation;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::{Client, Server, unique, within};

/// The sid of the subscription that [`RawNats::request`] uses.
const REPLIES: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Heard {
    pub(crate) sid: u64,
    pub(crate) subject: String,
    pub(crate) reply: String,
    pub(crate) headers: String,
    pub(crate) text: String,
}

impl Heard {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Such as `404 No Messages`.
    pub(crate) fn status(&self) -> &str {
        let line = self.headers.lines().next().unwrap_or_default();
        line.trim_start_matches("NATS/1.0").trim()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        (self.headers.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Frame {
    Message(Heard),
    /// Without its quotes.
    Error(String),
    Info(Value),
    Pong,
}

pub(crate) struct RawNats {
    pub(crate) info: Value,
    pub(crate) inbox: String,
    socket: TcpStream,
    unparsed: Vec<u8>,
    /// What came while a request waited for its answer.
    passed: VecDeque<Frame>,
    forbidden: Vec<String>,
    requests: u64,
}

impl RawNats {
    /// Has read `INFO`, and has sent nothing.
    pub(crate) async fn dial(server: &Server) -> Self {
        let address = server.nats_port.strip_prefix("nats://").unwrap();
        let mut client = Self {
            info: Value::Null,
            inbox: unique("_INBOX.i"),
            socket: TcpStream::connect(address).await.unwrap(),
            unparsed: Vec::new(),
            passed: VecDeque::new(),
            forbidden: Vec::new(),
            requests: 0,
        };
        client.socket.set_nodelay(true).unwrap();
        let Some(Frame::Info(info)) = client.next().await else {
            panic!("no INFO");
        };
        Self { info, ..client }
    }

    pub(crate) async fn connect(server: &Server, tenant: &Client) -> Self {
        Self::connect_with(server, tenant, json!({})).await
    }

    pub(crate) async fn connect_with(server: &Server, tenant: &Client, options: Value) -> Self {
        let mut client = Self::dial(server).await;
        let in_base64 = |skip: usize| {
            let name = &tenant.org.as_bytes()[skip..];
            BASE64_STANDARD_NO_PAD.encode(&name[..name.len() / 3 * 3])
        };
        client.forbidden = vec![tenant.org.clone(), in_base64(0), in_base64(1), in_base64(2)];
        client.log_in(&tenant.token, options).await;
        client
            .subscribe(&format!("{}.*", client.inbox), REPLIES)
            .await;
        assert_eq!(client.flush().await, []);
        client
    }

    pub(crate) async fn log_in(&mut self, token: &str, options: Value) {
        let mut connect =
            json!({"verbose": false, "headers": true, "no_responders": true, "auth_token": token});
        (connect.as_object_mut().unwrap()).extend(options.as_object().unwrap().clone());
        self.send(format!("CONNECT {connect}\r\n")).await;
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        within("room to write", self.socket.write_all(bytes.as_ref()))
            .await
            .unwrap();
    }

    /// `subject` may be followed by a queue group.
    pub(crate) async fn subscribe(&mut self, subject: &str, sid: u64) {
        self.send(format!("SUB {subject} {sid}\r\n")).await;
    }

    /// Subscribes, and returns once that is in force.
    pub(crate) async fn listen(&mut self, subject: &str, sid: u64) {
        self.subscribe(subject, sid).await;
        assert_eq!(self.flush().await, []);
    }

    /// `subjects` may include a reply subject. `headers` are lines such as `A: b`.
    pub(crate) async fn publish(&mut self, subjects: &str, headers: &[&str], body: &str) {
        if headers.is_empty() {
            return self
                .send(format!("PUB {subjects} {}\r\n{body}\r\n", body.len()))
                .await;
        }
        let block = format!("NATS/1.0\r\n{}\r\n\r\n", headers.join("\r\n"));
        let (length, total) = (block.len(), block.len() + body.len());
        self.send(format!(
            "HPUB {subjects} {length} {total}\r\n{block}{body}\r\n"
        ))
        .await;
    }

    /// Sends a request, and leaves its answers to [`Self::answer`].
    pub(crate) async fn ask(&mut self, subject: &str, headers: &[&str], body: &str) {
        self.requests += 1;
        let subjects = format!("{subject} {}.{}", self.inbox, self.requests);
        self.publish(&subjects, headers, body).await;
    }

    pub(crate) async fn answer(&mut self) -> Heard {
        let is_answer =
            |frame: &Frame| matches!(frame, Frame::Message(heard) if heard.sid == REPLIES);
        loop {
            if let Some(index) = self.passed.iter().position(is_answer)
                && let Some(Frame::Message(answer)) = self.passed.remove(index)
            {
                return answer;
            }
            let frame = self.read().await;
            self.passed
                .push_back(frame.unwrap_or_else(|| panic!("closed after {:?}", self.passed)));
        }
    }

    pub(crate) async fn request(&mut self, subject: &str, headers: &[&str], body: &str) -> Heard {
        self.ask(subject, headers, body).await;
        self.answer().await
    }

    /// The response to `$JS.API.<operation>`, be it a refusal. `null` is an empty request.
    pub(crate) async fn try_api(&mut self, operation: &str, body: Value) -> Value {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        (self
            .request(&format!("$JS.API.{operation}"), &[], &body)
            .await)
            .json()
    }

    pub(crate) async fn api(&mut self, operation: &str, body: Value) -> Value {
        let response = self.try_api(operation, body).await;
        assert!(response["error"].is_null(), "{operation}: {response}");
        response
    }

    /// The status and the JetStream code of a call that must be refused.
    pub(crate) async fn refusal(&mut self, operation: &str, body: Value) -> [u64; 2] {
        let response = self.try_api(operation, body).await;
        ["code", "err_code"].map(|field| {
            (response["error"][field].as_u64()).unwrap_or_else(|| panic!("{operation}: {response}"))
        })
    }

    /// All that arrives before the answer to a `PING`.
    pub(crate) async fn flush(&mut self) -> Vec<Frame> {
        self.send("PING\r\n").await;
        let mut frames = Vec::new();
        loop {
            match self.next().await {
                Some(Frame::Pong) => return frames,
                Some(frame) => frames.push(frame),
                None => panic!("closed after {frames:?}"),
            }
        }
    }

    pub(crate) async fn hear(&mut self) -> Heard {
        match self.next().await {
            Some(Frame::Message(heard)) => heard,
            other => panic!("not a message: {other:?}"),
        }
    }

    /// All that arrives until the server closes the connection.
    pub(crate) async fn rest(mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        while let Some(frame) = self.next().await {
            frames.push(frame);
        }
        frames
    }

    pub(crate) async fn next(&mut self) -> Option<Frame> {
        match self.passed.pop_front() {
            Some(frame) => Some(frame),
            None => self.read().await,
        }
    }

    async fn read(&mut self) -> Option<Frame> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        loop {
            let Some((operation, length)) = ServerOperation::parse(&self.unparsed).unwrap() else {
                self.unparsed.reserve(16 * 1024);
                let read = within("the server", self.socket.read_buf(&mut self.unparsed)).await;
                read.ok().filter(|count| *count > 0)?;
                continue;
            };
            let whole = text(&self.unparsed[..length]);
            assert!(
                !self.forbidden.iter().any(|name| whole.contains(name)),
                "{whole:.2000}"
            );
            let frame = match operation {
                ServerOperation::Message(message, sid) => Some(Frame::Message(Heard {
                    sid,
                    subject: message.subject.to_owned(),
                    reply: message.reply.unwrap_or_default().to_owned(),
                    headers: text(message.headers.as_bytes()),
                    text: text(message.payload),
                })),
                ServerOperation::Error(error) => {
                    Some(Frame::Error(text(&error[1..error.len() - 1])))
                }
                ServerOperation::Info(info) => {
                    Some(Frame::Info(serde_json::from_slice(info).unwrap()))
                }
                ServerOperation::Pong => Some(Frame::Pong),
                _ => None,
            };
            self.unparsed.drain(..length);
            if frame.is_some() {
                return frame;
            }
        }
    }
}
