//! A NATS client that allocates nothing per message, so that the server is what is measured.
//!
//! It shares no code with buslane's codec: a fault there must not cancel itself out here.

use anyhow::{Context as _, Result, bail, ensure};
use memchr::memchr;
use serde_json::{Value, json};

use crate::socket::Socket;

/// A requester hears replies on this prefix followed by a number.
const INBOX: &str = "_INBOX.bench.";

#[derive(Debug, PartialEq)]
pub(crate) struct Message<'a> {
    pub(crate) subject: &'a [u8],
    pub(crate) reply: &'a [u8],
    pub(crate) headers: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl Message<'_> {
    /// The number of the request that it answers, on a [`Connection::requester`].
    pub(crate) fn request_number(&self) -> Option<u64> {
        number(self.subject.strip_prefix(INBOX.as_bytes())?)
    }

    /// Names a message that failed its check.
    pub(crate) fn unexpected(&self) -> String {
        let parts = [self.subject, self.headers, self.payload];
        let [subject, headers, payload] = parts.map(<[u8]>::escape_ascii);
        format!("unexpected message on {subject}: {headers}{payload}")
    }
}

/// What is waiting to be sent.
pub(crate) struct Outbox<'a> {
    output: &'a mut Vec<u8>,
    inbox: &'a str,
}

impl<'a> Outbox<'a> {
    /// For a socket that only sends. Replies go to the [`Connection::requester`].
    pub(crate) fn detached(output: &'a mut Vec<u8>) -> Self {
        let inbox = INBOX;
        Self { output, inbox }
    }

    pub(crate) fn subscribe(&mut self, subject: &str, id: u64) {
        let line = format!("SUB {subject} {id}\r\n");
        self.output.extend_from_slice(line.as_bytes());
    }

    pub(crate) fn publish(&mut self, subject: &[u8], payload: &[u8]) {
        self.write(&[subject], payload);
    }

    /// Publishes with the numbered inbox as the reply subject.
    pub(crate) fn request(&mut self, subject: &[u8], number: u64, payload: &[u8]) {
        let mut digits = itoa::Buffer::new();
        let number = digits.format(number).as_bytes();
        self.write(&[subject, b" ", self.inbox.as_bytes(), number], payload);
    }

    fn write(&mut self, subjects: &[&[u8]], payload: &[u8]) {
        let mut digits = itoa::Buffer::new();
        let size = digits.format(payload.len()).as_bytes();
        let tail: [&[u8]; 5] = [b" ", size, b"\r\n", payload, b"\r\n"];
        self.output.extend_from_slice(b"PUB ");
        for part in subjects.iter().chain(&tail) {
            self.output.extend_from_slice(part);
        }
    }
}

pub(crate) struct Connection {
    socket: Socket,
    inbox: String,
}

impl Connection {
    /// A connection that makes requests. A server may have only one at a time.
    pub(crate) async fn requester(address: &str) -> Result<Self> {
        Self::subscriber(address, &format!("{INBOX}*")).await
    }

    /// One of several connections that make requests at once.
    pub(crate) async fn numbered_requester(address: &str, number: u64) -> Result<Self> {
        let inbox = format!("{INBOX}{number}.");
        let Self { socket, .. } = Self::subscriber(address, &format!("{inbox}*")).await?;
        Ok(Self { socket, inbox })
    }

    /// Returns once the subscription is in force. The address may begin with a token and `@`.
    pub(crate) async fn subscriber(address: &str, subject: &str) -> Result<Self> {
        let (token, address) = address.split_once('@').unwrap_or(("", address));
        let mut socket = Socket::connect(address).await?;
        let options = json!({
            "verbose": false, "pedantic": false, "headers": true, "no_responders": true,
            "auth_token": token,
        });
        socket.output = format!("CONNECT {options}\r\nSUB {subject} 1\r\nPING\r\n").into();
        while memchr::memmem::find(&socket.input, b"PONG\r\n").is_none() {
            socket.exchange().await?;
        }
        let inbox = INBOX.into();
        Ok(Self { socket, inbox })
    }

    pub(crate) fn outbox(&mut self) -> Outbox<'_> {
        Outbox {
            output: &mut self.socket.output,
            inbox: &self.inbox,
        }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.socket.flush().await
    }

    /// Sends the outbox, waits for input, and hands over each whole message that has arrived.
    pub(crate) async fn receive(
        &mut self,
        mut handle: impl FnMut(Message<'_>, Outbox<'_>) -> Result<()>,
    ) -> Result<()> {
        self.socket.exchange().await?;
        let Socket { input, output, .. } = &mut self.socket;
        let inbox = &self.inbox;
        let mut used = 0;
        while let Some((frame, length)) = parse(&input[used..])? {
            used += length;
            match frame {
                Frame::Message(message) => handle(message, Outbox { output, inbox })?,
                Frame::Ping => output.extend_from_slice(b"PONG\r\n"),
                Frame::Other => {}
            }
        }
        input.drain(..used);
        Ok(())
    }

    /// Makes `count` requests with `window` of them in flight, and checks that each gets one reply.
    pub(crate) async fn pipeline(
        &mut self,
        count: u64,
        window: u64,
        mut ask: impl FnMut(u64, Outbox<'_>),
        mut check: impl FnMut(u64, &Message<'_>) -> bool,
    ) -> Result<()> {
        let mut answered = vec![false; usize::try_from(count)?];
        let (mut sent, mut received) = (0, 0);
        let prefix = self.inbox.clone();
        while received < count {
            while sent < count.min(received + window) {
                ask(sent, self.outbox());
                sent += 1;
            }
            let handle = |message: Message<'_>, _: Outbox<'_>| {
                let inbox = message.subject.strip_prefix(prefix.as_bytes());
                let index = inbox.and_then(number).filter(|&index| index < sent);
                let index = index.with_context(|| message.unexpected())?;
                let repeated = std::mem::replace(&mut answered[usize::try_from(index)?], true);
                ensure!(!repeated && check(index, &message), message.unexpected());
                received += 1;
                Ok(())
            };
            self.receive(handle).await?;
        }
        Ok(())
    }

    /// Calls `$JS.API.<operation>`, which must succeed.
    pub(crate) async fn api(&mut self, operation: &str, body: &Value) -> Result<Value> {
        let subject = format!("$JS.API.{operation}");
        let body = body.as_object().map(|_| body.to_string());
        let ask = |index, mut outbox: Outbox<'_>| {
            let body = body.as_deref().unwrap_or_default();
            outbox.request(subject.as_bytes(), index, body.as_bytes());
        };
        let mut reply = Value::Null;
        let check = |_, message: &Message<'_>| {
            reply = serde_json::from_slice(message.payload).unwrap_or_default();
            reply.is_object() && reply["error"].is_null()
        };
        self.pipeline(1, 1, ask, check).await.context(subject)?;
        Ok(reply)
    }
}

#[derive(Debug, PartialEq)]
enum Frame<'a> {
    Message(Message<'a>),
    Ping,
    Other,
}

/// The first frame and its length, or `None` if it has not all arrived.
fn parse(input: &[u8]) -> Result<Option<(Frame<'_>, usize)>> {
    let Some(start) = memchr(b'\n', input).map(|newline| newline + 1) else {
        return Ok(None);
    };
    let line = input[..start].trim_ascii_end();
    let malformed = || format!("the server sent {}", line.escape_ascii());
    let mut words = line.split(|&byte| byte == b' ');
    let has_headers = match words.next().unwrap_or_default() {
        b"MSG" => false,
        b"HMSG" => true,
        b"PING" => return Ok(Some((Frame::Ping, start))),
        b"PONG" | b"INFO" => return Ok(Some((Frame::Other, start))),
        _ => bail!(malformed()),
    };
    let mut size = || usize::try_from(number(words.next_back()?)?).ok();
    let total = size().with_context(malformed)?;
    let header_size = if has_headers { size() } else { Some(0) };
    let Some(body) = input[start..].get(..total.saturating_add(2)) else {
        return Ok(None);
    };
    let parts = body.strip_suffix(b"\r\n").zip(header_size);
    let parts = parts.and_then(|(body, header_size)| body.split_at_checked(header_size));
    let (headers, payload) = parts.with_context(malformed)?;
    let message = Message {
        subject: words.next().with_context(malformed)?,
        reply: words.nth(1).unwrap_or_default(),
        headers,
        payload,
    };
    Ok(Some((Frame::Message(message), start + body.len())))
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0_u64, |number, &digit| {
        let digit = char::from(digit).to_digit(10)?;
        number.checked_mul(10)?.checked_add(digit.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_parsed_only_once_it_is_whole() {
        let input = b"HMSG a.b 1 back 12 15\r\nNATS/1.0\r\n\r\nx\r\n\r\n";
        for cut in 0..input.len() {
            assert_eq!(parse(&input[..cut]).unwrap(), None);
        }
        let message = Message {
            subject: b"a.b",
            reply: b"back",
            headers: b"NATS/1.0\r\n\r\n",
            payload: b"x\r\n",
        };
        let whole = (Frame::Message(message), input.len());
        assert_eq!(parse(input).unwrap(), Some(whole));
    }

    #[test]
    fn refusals_and_wrong_sizes_fail_the_run() {
        assert!(parse(b"-ERR 'Slow Consumer'\r\n").is_err());
        assert!(parse(b"MSG a 1 2\r\nthree\r\n").is_err());
        assert!(parse(b"HMSG a 1 5 2\r\nhi\r\n").is_err());
    }
}
