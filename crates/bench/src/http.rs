//! A lean keep-alive HTTP client, and the do-nothing server that shows what HTTP alone costs.

use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context as _, Result, ensure};
use axum::Json;
use axum::serve::ListenerExt as _;
use serde_json::{Value, json};

use crate::socket::Socket;

/// When this is set, the program is the bare HTTP server and nothing else.
pub(crate) const BARE_SERVER_VARIABLE: &str = "BUSLANE_BENCH_BARE_HTTP";

pub(crate) struct Connection {
    socket: Socket,
    /// What each request is sent with, but for its length.
    pub(crate) headers: String,
}

impl Connection {
    pub(crate) async fn open(address: &str, token: &str) -> Result<Self> {
        Ok(Self {
            socket: Socket::connect(address).await?,
            headers: format!(
                "host: {address}\r\nauthorization: Bearer {token}\r\n\
                 content-type: application/json\r\n"
            ),
        })
    }

    /// Returns the body of a successful answer.
    pub(crate) async fn call(&mut self, method: &str, path: &str, body: &str) -> Result<&[u8]> {
        let (headers, length) = (&self.headers, body.len());
        write!(
            self.socket.output,
            "{method} {path} HTTP/1.1\r\n{headers}content-length: {length}\r\n\r\n{body}"
        )?;
        self.socket.input.clear();
        let (status, start) = loop {
            self.socket.exchange().await?;
            if let Some(answer) = whole_answer(&self.socket.input)? {
                break answer;
            }
        };
        let body = &self.socket.input[start..];
        let text = body.escape_ascii();
        ensure!(status / 100 == 2, "{method} {path}: {status} {text}");
        Ok(body)
    }
}

/// An answer's status line and headers.
pub(crate) struct Head {
    pub(crate) status: u16,
    pub(crate) length: usize,
    /// `None` for a streamed body.
    pub(crate) body_length: Option<usize>,
}

impl Head {
    /// `None` until all of the head has arrived.
    pub(crate) fn parse(input: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut answer = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = answer.parse(input)? else {
            return Ok(None);
        };
        let status = answer.code.unwrap_or_default();
        let mut headers = answer.headers.iter();
        let header = headers.find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let body_length = match header {
            Some(header) => Some(str::from_utf8(header.value)?.parse()?),
            None => (status == 204).then_some(0),
        };
        Ok(Some(Self {
            status,
            length,
            body_length,
        }))
    }
}

/// The status and where the body starts, once all of the answer has arrived.
fn whole_answer(input: &[u8]) -> Result<Option<(u16, usize)>> {
    let Some(head) = Head::parse(input)? else {
        return Ok(None);
    };
    let body_length = head.body_length.context("an answer has no length")?;
    Ok((input.len() >= head.length + body_length).then_some((head.status, head.length)))
}

/// Parses each JSON body and answers with a receipt, with no authentication and no storage.
#[tokio::main]
pub(crate) async fn serve_bare() -> Result<()> {
    let sequence = Arc::new(AtomicU64::new(1));
    let publish = async move |Json(_): Json<Value>| {
        let seq = sequence.fetch_add(1, Ordering::Relaxed);
        Json(json!({"ok": true, "stream": "BENCH", "seq": seq}))
    };
    let router = axum::Router::new()
        .route("/v1/pubsub/publish", axum::routing::post(publish))
        .fallback(async || "{}");
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("ready api=http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}
