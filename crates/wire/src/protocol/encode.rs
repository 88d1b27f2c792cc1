//! What the server writes.

use crate::MessageRef;

/// Asks whether the client is alive.
pub const PING: &[u8] = b"PING\r\n";
/// Answers a client's `PING`.
pub const PONG: &[u8] = b"PONG\r\n";
/// Confirms an operation to a verbose client.
pub const OK: &[u8] = b"+OK\r\n";

/// A refusal that is sent as `-ERR`. Clients match these texts, and some close for good on one
/// they do not know, so the set is the one that NATS defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant is its text")]
#[non_exhaustive]
pub enum Violation {
    #[error("Unknown Protocol Operation")]
    UnknownOperation,
    #[error("maximum control line exceeded")]
    ControlLine,
    #[error("Maximum Payload Violation")]
    Payload,
    #[error("Authorization Violation")]
    Authorization,
    #[error("Authentication Timeout")]
    AuthenticationTimeout,
    #[error("Stale Connection")]
    Stale,
    #[error("invalid client protocol")]
    ClientProtocol,
    #[error("no responders requires headers support")]
    NoRespondersWithoutHeaders,
    #[error("maximum connections exceeded")]
    Connections,
    #[error("maximum subscriptions exceeded")]
    Subscriptions,
    #[error("Invalid Subject")]
    Subject,
    #[error("Invalid Publish Subject")]
    PublishSubject,
    #[error("maximum account active connections exceeded")]
    AccountConnections,
}

impl Violation {
    /// The whole `-ERR` line.
    pub fn encode(self) -> Vec<u8> {
        format!("-ERR '{self}'\r\n").into_bytes()
    }
}

/// Writes `MSG` or `HMSG` at the end of `out`. A client that did not ask for headers gets none.
#[inline]
pub fn encode_message(out: &mut Vec<u8>, message: &MessageRef<'_>, sid: &str, with_headers: bool) {
    let headers = if with_headers {
        message.headers.as_bytes()
    } else {
        &[]
    };
    if headers.is_empty() {
        out.extend_from_slice(b"MSG ");
    } else {
        out.extend_from_slice(b"HMSG ");
    }
    out.extend_from_slice(message.subject.as_bytes());
    out.push(b' ');
    out.extend_from_slice(sid.as_bytes());
    out.push(b' ');
    finish_message(out, message, headers);
}

/// Writes a message from its reply subject on, which is the same in both directions.
#[inline]
pub(super) fn finish_message(out: &mut Vec<u8>, message: &MessageRef<'_>, headers: &[u8]) {
    let total = headers.len() + message.payload.len();
    let mut digits = itoa::Buffer::new();
    if let Some(reply) = message.reply {
        out.extend_from_slice(reply.as_bytes());
        out.push(b' ');
    }
    if !headers.is_empty() {
        out.extend_from_slice(digits.format(headers.len()).as_bytes());
        out.push(b' ');
    }
    out.extend_from_slice(digits.format(total).as_bytes());
    out.reserve(total + 4);
    out.extend_from_slice(b"\r\n");
    if !headers.is_empty() {
        out.extend_from_slice(headers);
    }
    out.extend_from_slice(message.payload);
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Headers, Message};

    #[test]
    fn headers_go_only_to_clients_that_asked() {
        let headers = Headers::from_pairs([("A", "1")]).unwrap();
        let message = Message::new("s", "hi")
            .with_reply("r")
            .with_headers(headers);
        let (mut with, mut without) = (Vec::new(), Vec::new());
        encode_message(&mut with, &message.borrowed(), "9", true);
        encode_message(&mut without, &message.borrowed(), "9", false);
        assert_eq!(with, b"HMSG s 9 r 18 20\r\nNATS/1.0\r\nA: 1\r\n\r\nhi\r\n");
        assert_eq!(without, b"MSG s 9 r 2\r\nhi\r\n");
    }
}
