//! Reads what a NATS server sends, whatever bytes a message's headers hold.

use std::io;

use bytes::{Buf as _, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::messages::MEBIBYTE;

/// `INFO` lists a cluster's addresses, and is by far the longest line.
const MAX_LINE_BYTES: usize = MEBIBYTE;
/// A server's `max_payload` is at most its `max_pending`, which is 64 MiB by default.
const MAX_MESSAGE_BYTES: usize = 256 * MEBIBYTE;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Message(Message),
    /// With its JSON.
    Info(Bytes),
    Error(String),
    Ping,
    Pong,
    /// `+OK`.
    Accepted,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Message {
    pub(super) subject: Bytes,
    /// Empty if there is none.
    pub(super) reply: Bytes,
    pub(super) headers: Bytes,
    pub(super) body: Bytes,
}

impl Message {
    /// As a server counts it against a pull's `max_bytes`.
    pub(super) fn size(&self) -> usize {
        self.subject.len() + self.reply.len() + self.headers.len() + self.body.len()
    }
}

pub(super) struct Operations;

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the server does not speak NATS")
}

fn size(word: Option<&[u8]>) -> io::Result<usize> {
    let size = word.and_then(|word| str::from_utf8(word).ok()?.parse().ok());
    (size.filter(|size| *size <= MAX_MESSAGE_BYTES)).ok_or_else(malformed)
}

fn words(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (line.split(|byte| b" \t\r\n".contains(byte))).filter(|word| !word.is_empty())
}

impl Decoder for Operations {
    type Item = Operation;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Operation>> {
        let Some(newline) = input.iter().position(|byte| *byte == b'\n') else {
            return (input.len() < MAX_LINE_BYTES)
                .then_some(None)
                .ok_or_else(malformed);
        };
        let (line, line_length) = (&input[..newline], newline + 1);
        let verb = words(line).next().unwrap_or_default();
        let rest = line[verb.len()..].trim_ascii();
        let operation = match verb {
            b"MSG" | b"HMSG" => {
                let mut arguments = words(rest);
                let total = size(arguments.next_back())?;
                let header_length = match verb {
                    b"HMSG" => size(arguments.next_back())?,
                    _ => 0,
                };
                let has_reply = arguments.count() == 3;
                return message(input, line_length, has_reply, header_length, total);
            }
            b"INFO" => Operation::Info(Bytes::copy_from_slice(rest)),
            b"-ERR" => Operation::Error(String::from_utf8_lossy(rest).into_owned()),
            b"PING" => Operation::Ping,
            b"PONG" => Operation::Pong,
            b"+OK" => Operation::Accepted,
            _ => return Err(malformed()),
        };
        input.advance(line_length);
        Ok(Some(operation))
    }
}

fn message(
    input: &mut BytesMut,
    line_length: usize,
    has_reply: bool,
    header_length: usize,
    total: usize,
) -> io::Result<Option<Operation>> {
    let body_length = total.checked_sub(header_length).ok_or_else(malformed)?;
    let length = line_length + total + b"\r\n".len();
    if input.len() < length {
        input.reserve(length - input.len());
        return Ok(None);
    }
    let mut frame = input.split_to(length).freeze();
    let line = frame.split_to(line_length);
    let word = |place| line.slice_ref(words(&line).nth(place).unwrap_or_default());
    Ok(Some(Operation::Message(Message {
        subject: word(1),
        reply: if has_reply { word(3) } else { Bytes::new() },
        headers: frame.split_to(header_length),
        body: frame.split_to(body_length),
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_read_however_their_bytes_are_split() {
        let sent = b"PING\r\nHMSG s 1 r 3 5\r\n\xff\r\nhi\r\nMSG s 1  0\r\n\r\n-ERR 'No'\r\n";
        let message = |reply: &'static str, headers: &'static [u8], body: &'static str| {
            Operation::Message(Message {
                subject: "s".into(),
                reply: reply.into(),
                headers: headers.into(),
                body: body.into(),
            })
        };
        let expected = [
            Operation::Ping,
            message("r", b"\xff\r\n", "hi"),
            message("", b"", ""),
            Operation::Error("'No'".to_owned()),
        ];
        for step in 1..sent.len() {
            let (mut input, mut read) = (BytesMut::new(), Vec::new());
            for piece in sent.chunks(step) {
                input.extend_from_slice(piece);
                read.extend(std::iter::from_fn(|| {
                    Operations.decode(&mut input).expect("valid")
                }));
            }
            assert_eq!(read, expected);
        }
    }

    #[test]
    fn another_protocol_is_an_error() {
        for sent in [
            "HTTP/1.1 400\r\n",
            "\r\n",
            "MSG\r\n",
            "HMSG s 1 5 3\r\n",
            "MSG s 1 99999999999\r\n",
        ] {
            assert!(Operations.decode(&mut sent.into()).is_err(), "{sent}");
        }
    }
}
