//! The client's side of the protocol, for a connection that buslane makes to a server.

use std::io::Write as _;

use super::Violation;
use crate::{HeaderBlock, MessageRef};

/// The longest line that is read. An `INFO` grows with the number of servers that it announces.
const LONGEST_LINE: usize = 64 * 1024;
/// The largest message that is read: NATS allows no `max_payload` above 64 MiB, but does not apply
/// it to its own answers.
const LARGEST_MESSAGE: usize = 256 << 20;

/// One thing that a server says.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerOperation<'a> {
    /// `MSG` or `HMSG`, and the number of its subscription.
    Message(MessageRef<'a>, u64),
    /// `INFO`, with its JSON.
    Info(&'a [u8]),
    /// `-ERR`, with its text.
    Error(&'a [u8]),
    /// `PING`.
    Ping,
    /// `PONG`.
    Pong,
    /// `+OK`, or a message whose subject is not UTF-8.
    Ignored,
}

impl<'a> ServerOperation<'a> {
    /// Reads the first operation in `buffer`, and says how many bytes it took. `None` means that it
    /// has not arrived whole.
    pub fn parse(buffer: &'a [u8]) -> Result<Option<(Self, usize)>, Violation> {
        let Some(newline) = memchr::memchr(b'\n', buffer) else {
            let is_too_long = buffer.len() > LONGEST_LINE;
            return is_too_long
                .then_some(Err(Violation::ControlLine))
                .transpose();
        };
        let line = buffer[..newline].trim_ascii_end();
        let (verb, arguments) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        let operation = match verb {
            b"MSG" | b"HMSG" => {
                return Self::message(buffer, newline + 1, arguments, verb == b"HMSG");
            }
            b"INFO" => Self::Info(arguments),
            b"-ERR" => Self::Error(arguments.trim_ascii_start()),
            b"PING" => Self::Ping,
            b"PONG" => Self::Pong,
            b"+OK" => Self::Ignored,
            _ => return Err(Violation::UnknownOperation),
        };
        Ok(Some((operation, newline + 1)))
    }

    fn message(
        buffer: &'a [u8],
        start: usize,
        arguments: &'a [u8],
        has_headers: bool,
    ) -> Result<Option<(Self, usize)>, Violation> {
        let mut words = arguments
            .split(|byte| *byte == b' ')
            .filter(|word| !word.is_empty());
        let total = number(words.next_back())? as usize;
        let header_size = match has_headers {
            true => number(words.next_back())? as usize,
            false => 0,
        };
        if header_size > total || total > LARGEST_MESSAGE {
            return Err(Violation::Payload);
        }
        let (subject, sid) = (words.next().unwrap_or_default(), number(words.next())?);
        let end = start + total + 2;
        let Some(body) = buffer.get(start..end) else {
            return Ok(None);
        };
        let (headers, payload) = body[..total].split_at(header_size);
        let reply = words.next().map(str::from_utf8).transpose();
        let (Ok(subject), Ok(reply)) = (str::from_utf8(subject), reply) else {
            return Ok(Some((Self::Ignored, end)));
        };
        let message = MessageRef {
            subject,
            reply,
            headers: HeaderBlock::from_raw(headers),
            payload,
        };
        Ok(Some((Self::Message(message, sid), end)))
    }
}

fn number(word: Option<&[u8]>) -> Result<u64, Violation> {
    let number = word.and_then(|word| str::from_utf8(word).ok()?.parse().ok());
    number.ok_or(Violation::UnknownOperation)
}

/// Writes `PUB` or `HPUB` at the end of `out`.
pub fn encode_publish(out: &mut Vec<u8>, message: &MessageRef<'_>) {
    let verb = if message.headers.is_empty() {
        "PUB "
    } else {
        "HPUB "
    };
    for word in [verb, message.subject, " "] {
        out.extend_from_slice(word.as_bytes());
    }
    super::encode::finish_message(out, message, message.headers.as_bytes());
}

/// Writes `SUB` at the end of `out`.
pub fn encode_subscribe(out: &mut Vec<u8>, pattern: &str, queue: Option<&str>, sid: u64) {
    let _ = match queue {
        Some(queue) => write!(out, "SUB {pattern} {queue} {sid}\r\n"),
        None => write!(out, "SUB {pattern} {sid}\r\n"),
    };
}

/// Writes `UNSUB` at the end of `out`. With `after` zero, the subscription ends at once.
pub fn encode_unsubscribe(out: &mut Vec<u8>, sid: u64, after: u64) {
    let _ = match after {
        0 => write!(out, "UNSUB {sid}\r\n"),
        _ => write!(out, "UNSUB {sid} {after}\r\n"),
    };
}

#[cfg(test)]
mod tests {
    use super::super::{Operation, Parsed, encode_message, parse};
    use super::*;

    fn samples() -> [MessageRef<'static>; 2] {
        let full = MessageRef {
            reply: Some("r.s"),
            headers: HeaderBlock::from_raw(b"NATS/1.0\r\nA: b\r\n\r\n"),
            ..MessageRef::new("a.b", b"x\r\ny")
        };
        [MessageRef::new("a", b""), full]
    }

    #[test]
    fn each_side_reads_what_the_other_writes_and_waits_for_the_rest() {
        for message in samples() {
            let (mut down, mut up) = (Vec::new(), Vec::new());
            encode_message(&mut down, &message, "7", true);
            encode_publish(&mut up, &message);
            let whole = (ServerOperation::Message(message, 7), down.len());
            assert_eq!(ServerOperation::parse(&down), Ok(Some(whole)));
            for length in 0..down.len() {
                assert_eq!(ServerOperation::parse(&down[..length]), Ok(None));
            }
            let whole = Parsed::Complete(Operation::Publish(message), up.len());
            assert_eq!(parse(&up, 100), Ok(whole));
        }
    }

    #[test]
    fn a_line_that_cannot_be_framed_is_an_error() {
        for line in [
            "MSG a 1\r\n",
            "MSG a x 1\r\n",
            "HMSG a 1 5 4\r\n",
            "HTTP/1.1 400\r\n",
        ] {
            assert!(ServerOperation::parse(line.as_bytes()).is_err(), "{line}");
        }
    }
}
