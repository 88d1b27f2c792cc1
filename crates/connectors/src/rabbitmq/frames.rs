//! Keeps from lapin the parts of a delivery that a producer chooses.
//!
//! lapin closes the connection on a short string that is not UTF-8, on a table that is nested too
//! deeply and on properties above the frame size, all of which RabbitMQ passes on. So lapin gets
//! every message without properties, and those go to the receiver as bytes, in the same order.

use std::io;

use bytes::{Buf as _, BufMut as _, Bytes, BytesMut};
use tokio::sync::mpsc;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

use crate::messages::MEBIBYTE;
use crate::network::Socket;

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const FRAME_END: u8 = 0xce;
/// A frame's type and channel, which the length of its payload follows.
const BEFORE_LENGTH: usize = 3;
const BEFORE_PAYLOAD: usize = BEFORE_LENGTH + 4;
/// A content header's class, weight and body size.
const BEFORE_PROPERTIES: usize = 12;
const NO_PROPERTIES: [u8; 2] = [0, 0];
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];
/// A delivery's tag and its `redelivered` flag.
const BEFORE_EXCHANGE: usize = 9;
const MAX_FRAME_BYTES: usize = 128 * MEBIBYTE;
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// The properties of each delivery. The prefetch count and `ReadAhead` bound what waits here.
pub(super) type Properties = mpsc::UnboundedReceiver<Bytes>;

struct Filter(mpsc::UnboundedSender<Bytes>);

/// For a connection that only receives, on one channel at a time.
pub(super) fn filter(socket: Box<dyn Socket>) -> (Box<dyn Socket>, Properties) {
    let ((reader, writer), (sender, properties)) =
        (tokio::io::split(socket), mpsc::unbounded_channel());
    let frames = FramedRead::with_capacity(reader, Filter(sender), READ_BUFFER_BYTES);
    let socket = tokio::io::join(StreamReader::new(frames), writer);
    (Box::new(socket), properties)
}

impl Decoder for Filter {
    type Item = Bytes;
    type Error = io::Error;

    /// Gives all the frames that are whole.
    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let mut output = BytesMut::new();
        while let Some(mut length) = input.get(BEFORE_LENGTH..BEFORE_PAYLOAD) {
            let length = length.get_u32() as usize;
            if length > MAX_FRAME_BYTES {
                return Err(io::Error::other("the server does not speak AMQP 0-9-1"));
            }
            let Some(frame) = input.get_mut(..BEFORE_PAYLOAD + length + 1) else {
                break;
            };
            let kind = frame[0];
            if kind == HEADER_FRAME && length >= BEFORE_PROPERTIES {
                let payload = &frame[BEFORE_PAYLOAD..][..length];
                let (kept, properties) = payload.split_at(BEFORE_PROPERTIES);
                drop(self.0.send(Bytes::copy_from_slice(properties)));
                output.put_slice(&frame[..BEFORE_LENGTH]);
                output.put_u32((kept.len() + NO_PROPERTIES.len()) as u32);
                output.put_slice(kept);
                output.put_slice(&NO_PROPERTIES);
                output.put_u8(FRAME_END);
            } else {
                if kind == METHOD_FRAME {
                    blank_route(&mut frame[BEFORE_PAYLOAD..][..length]);
                }
                output.put_slice(frame);
            }
            input.advance(BEFORE_PAYLOAD + length + 1);
        }
        Ok((!output.is_empty()).then(|| output.freeze()))
    }
}

/// Overwrites a delivery's exchange and routing key, which nothing reads.
fn blank_route(method: &mut [u8]) -> Option<()> {
    let (kind, arguments) = method.split_first_chunk_mut()?;
    let mut start = match *kind {
        DELIVER => 1 + usize::from(*arguments.first()?) + BEFORE_EXCHANGE,
        GET_OK => BEFORE_EXCHANGE,
        _ => return None,
    };
    for _ in ["exchange", "routing key"] {
        let end = start + 1 + usize::from(*arguments.get(start)?);
        arguments.get_mut(start + 1..end)?.fill(b'-');
        start = end;
    }
    Some(())
}
