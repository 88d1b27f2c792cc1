//! NATS over WebSocket: the payloads of the frames are the protocol's bytes.
//!
//! A client may put any number of operations in one frame, or split one over many. So frames are read
//! as they arrive and never held whole, which leaves the protocol's own limits as the only ones.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tungstenite::handshake::server::{Request, create_response_with_body};
use tungstenite::http::{self, Response};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const LARGEST_FRAME: usize = 64 * 1024;
const LARGEST_CONTROL_FRAME: u64 = 125;
/// Enough for a frame's header and the whole of a control frame.
const READ_AHEAD: usize = 256;

/// The answer to a request that asks for a WebSocket at `/`, or `None` for any other request. It
/// grants no compression, and any `Origin`: the request itself carries no credential.
pub fn accept_upgrade<Body>(request: &http::Request<Body>) -> Option<Response<()>> {
    if !request.headers().contains_key(http::header::UPGRADE) || request.uri().path() != "/" {
        return None;
    }
    let mut head = Request::new(());
    (*head.method_mut(), *head.version_mut()) = (request.method().clone(), request.version());
    head.headers_mut().clone_from(request.headers());
    create_response_with_body(&head, || ()).ok()
}

pub(crate) struct WebSocket<Stream> {
    stream: Stream,
    /// Bytes that were read while looking for a header.
    ahead: BytesMut,
    /// What is left of the data frame that is being read, and the mask of its next byte.
    left: u64,
    mask: [u8; 4],
    /// Whole frames, less what has been written of the first.
    unwritten: Vec<u8>,
    /// What the closing frame will say, until it is sent.
    close_code: Option<CloseCode>,
}

fn broken(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

fn unmask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(*mask)
        .for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
}

impl<Stream: AsyncRead + AsyncWrite + Unpin> WebSocket<Stream> {
    pub(crate) fn new(stream: Stream) -> Self {
        Self {
            stream,
            ahead: BytesMut::new(),
            left: 0,
            mask: [0; 4],
            unwritten: Vec::new(),
            close_code: Some(CloseCode::Normal),
        }
    }

    fn queue(&mut self, opcode: OpCode, payload: &[u8]) -> io::Result<()> {
        let header = FrameHeader {
            opcode,
            ..FrameHeader::default()
        };
        (header.format(payload.len() as u64, &mut self.unwritten)).map_err(io::Error::other)?;
        self.unwritten.extend_from_slice(payload);
        Ok(())
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count if count == self.unwritten.len() => self.unwritten = Vec::new(),
                count => drop(self.unwritten.drain(..count)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Takes the next header from `ahead`, and a control frame's payload with it. `None` means that
    /// they have not arrived whole, and false that the client has closed.
    fn next_frame(&mut self) -> io::Result<Option<bool>> {
        let mut cursor = Cursor::new(&self.ahead[..]);
        let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(io::Error::other)?
        else {
            return Ok(None);
        };
        let start = cursor.position() as usize;
        let mut mask = header
            .mask
            .ok_or_else(|| broken("a client's frame must be masked"))?;
        match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => {
                return Err(broken("no extension was agreed"));
            }
            OpCode::Data(_) => {
                self.ahead.advance(start);
                (self.left, self.mask) = (length, mask);
            }
            _ if length > LARGEST_CONTROL_FRAME => {
                return Err(broken("a control frame is too long"));
            }
            _ if self.ahead.len() < start + length as usize => return Ok(None),
            OpCode::Control(Control::Close) => return Ok(Some(false)),
            OpCode::Control(control) => {
                let mut frame = self.ahead.split_to(start + length as usize);
                unmask(&mut frame[start..], &mut mask);
                // A client that does not read has no use for more answers.
                if control == Control::Ping && self.unwritten.len() < 2 * LARGEST_FRAME {
                    self.queue(OpCode::Control(Control::Pong), &frame[start..])?;
                }
            }
        }
        Ok(Some(true))
    }
}

impl<Stream: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocket<Stream> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.left == 0 {
            let frame = this.next_frame();
            if frame.is_err() {
                this.close_code = this.close_code.and(Some(CloseCode::Protocol));
            }
            match frame? {
                Some(true) => continue,
                Some(false) => return Poll::Ready(Ok(())),
                None => {}
            }
            if !this.unwritten.is_empty() {
                let _ = Pin::new(&mut *this).poll_flush(context)?;
            }
            let mut space = [0; READ_AHEAD];
            let mut space = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut this.stream).poll_read(context, &mut space))?;
            match space.filled() {
                [] => return Poll::Ready(Ok(())),
                bytes => this.ahead.extend_from_slice(bytes),
            }
        }
        let most = out
            .remaining()
            .min(this.left.try_into().unwrap_or(usize::MAX));
        let space = out.initialize_unfilled_to(most);
        let count = if this.ahead.is_empty() {
            let mut space = ReadBuf::new(space);
            ready!(Pin::new(&mut this.stream).poll_read(context, &mut space))?;
            space.filled().len()
        } else {
            let count = most.min(this.ahead.len());
            this.ahead.copy_to_slice(&mut space[..count]);
            count
        };
        unmask(&mut space[..count], &mut this.mask);
        this.left -= count as u64;
        out.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<Stream: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocket<Stream> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        ready!(this.poll_drain(context))?;
        let payload = &bytes[..bytes.len().min(LARGEST_FRAME)];
        this.queue(OpCode::Data(Data::Binary), payload)?;
        Poll::Ready(Ok(payload.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_drain(context))?;
        Pin::new(&mut this.stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if let Some(code) = this.close_code.take() {
            this.queue(
                OpCode::Control(Control::Close),
                &u16::from(code).to_be_bytes(),
            )?;
        }
        ready!(this.poll_drain(context))?;
        Pin::new(&mut this.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tungstenite::protocol::frame::Frame;

    use super::*;

    fn masked(mut frame: Frame, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.header_mut().mask = Some(random.u32(..).to_ne_bytes());
        frame.format(&mut bytes).unwrap();
        bytes
    }

    #[tokio::test]
    async fn payloads_arrive_whole_however_frames_and_reads_divide_them() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut wire, mut sent, mut pings) = (Vec::new(), Vec::new(), 0);
            for _ in 0..20 {
                let length = [0, 1, 125, 126, 700, 70_000][random.usize(..6)];
                let payload = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(length));
                sent.extend_from_slice(&payload);
                wire.extend(masked(
                    Frame::message(payload, OpCode::Data(Data::Binary), true),
                    &mut random,
                ));
                if random.bool() {
                    wire.extend(masked(Frame::ping(&b"hi"[..]), &mut random));
                    pings += 1;
                }
            }
            wire.extend(masked(Frame::close(None), &mut random));
            let (mut client, server) = duplex(random.usize(100..5000));
            let serving = async {
                let (mut socket, mut received) = (WebSocket::new(server), Vec::new());
                socket.read_to_end(&mut received).await.unwrap();
                socket.shutdown().await.unwrap();
                received
            };
            let (received, ()) =
                tokio::join!(serving, async { client.write_all(&wire).await.unwrap() });
            assert!(received == sent, "seed {seed}");
            let mut answers = Vec::new();
            client.read_to_end(&mut answers).await.unwrap();
            assert_eq!(
                answers,
                [&b"\x8a\x02hi".repeat(pings)[..], b"\x88\x02\x03\xe8"].concat()
            );
        }
    }

    #[tokio::test]
    async fn an_unmasked_compressed_or_oversized_control_frame_ends_the_connection() {
        for frame in [
            &b"\x82\x01a"[..],
            b"\xc2\x81\0\0\0\0a",
            b"\x89\xfe\x01\x00\0\0\0\0",
            b"\x83\x80\0\0\0\0",
        ] {
            let (mut client, server) = duplex(100);
            client.write_all(frame).await.unwrap();
            let mut socket = WebSocket::new(server);
            assert!(socket.read_u8().await.is_err(), "{frame:?}");
            socket.shutdown().await.unwrap();
            assert_eq!(client.read_u32().await.unwrap(), 0x8802_0000 + 1002);
        }
    }
}
