//! A link's own connection. async-nats cannot serve for it: that drops messages when a channel
//! fills, and keeps no order among subscriptions or header names.
//!
//! One task always reads the socket into the link's queue, so the server never sees a slow reader.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use buslane_node::link::{Queue, RoundTrip};
use buslane_wire::MessageRef;
use buslane_wire::protocol::{
    PING, PONG, ServerOperation, encode_publish, encode_subscribe, encode_unsubscribe,
};
use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

pub(crate) use super::connection::lost;
use super::handshake::Socket;
use super::round_trips::RoundTrips;
use crate::Error;
use crate::port::TIMEOUT;

/// A sender waits while this much is unwritten.
const UNWRITTEN_BYTES: usize = 256 * 1024;
/// A server that is silent for this long is sent a `PING`, and after twice more counts as gone.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const SMALLEST_READ: usize = 1024;
const LARGEST_READ: usize = 64 * 1024;

/// Dropping it closes the connection. Only a round trip shows that what it was given has arrived.
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    has_bytes: Notify,
    has_room: Notify,
}

#[derive(Default)]
struct State {
    unwritten: Vec<u8>,
    /// One for each `PING`.
    round_trips: RoundTrips<Option<RoundTrip>>,
    is_closed: bool,
}

impl Shared {
    fn write(&self, encode: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        if !state.is_closed {
            encode(&mut state);
        }
    }

    fn send(&self, encode: impl FnOnce(&mut State)) {
        self.write(encode);
        self.has_bytes.notify_one();
    }

    fn ping(&self, round_trip: Option<RoundTrip>) {
        self.send(|state| {
            state.unwritten.extend_from_slice(PING);
            state.round_trips.begin(round_trip, Instant::now());
        });
    }

    /// Completes the round trips that are over, and returns the deadline of the next.
    fn complete_round_trips(&self) -> Option<Instant> {
        loop {
            let mut state = self.state.lock();
            let Some(over) = state.round_trips.pop(Instant::now()) else {
                return state.round_trips.deadline();
            };
            drop(state);
            over.into_iter().for_each(RoundTrip::complete);
            self.has_room.notify_one();
        }
    }
}

impl Link {
    pub(super) fn start(socket: Socket, queue: Arc<Queue>) -> Self {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            has_bytes: Notify::new(),
            has_room: Notify::new(),
        });
        tokio::spawn(run(socket, Arc::clone(&shared), queue));
        Self(shared)
    }

    pub(crate) fn publish(&self, message: &MessageRef<'_>) {
        self.0
            .write(|state| encode_publish(&mut state.unwritten, message));
    }

    /// Makes later round trips wait for a message on `reply`.
    pub(crate) fn expect_receipt(&self, reply: &str) {
        self.0
            .write(|state| state.round_trips.expect_receipt(reply));
    }

    pub(crate) fn subscribe(&self, filter: &str, group: Option<&str>, sid: u64) -> Interest {
        self.0
            .write(|state| encode_subscribe(&mut state.unwritten, filter, group, sid));
        Interest(Arc::clone(&self.0), sid)
    }

    pub(crate) async fn flush(&self, round_trip: Option<RoundTrip>) -> Result<(), Error> {
        match round_trip {
            Some(_) => self.0.ping(round_trip),
            None => self.0.has_bytes.notify_one(),
        }
        loop {
            match &*self.0.state.lock() {
                state if state.is_closed => return Err(lost()),
                state if state.unwritten.len() + 64 * state.round_trips.len() < UNWRITTEN_BYTES => {
                    return Ok(());
                }
                _ => {}
            }
            self.0.has_room.notified().await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.send(|state| state.is_closed = true);
    }
}

pub(crate) struct Interest(Arc<Shared>, u64);

impl Interest {
    pub(crate) fn end_after(&self, messages: u64) {
        self.0
            .send(|state| encode_unsubscribe(&mut state.unwritten, self.1, messages));
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.end_after(0);
    }
}

async fn run(socket: Socket, shared: Arc<Shared>, queue: Arc<Queue>) {
    let (reader, writer) = tokio::io::split(socket.stream);
    let outcome = tokio::select! {
        outcome = read(reader, socket.unread, &shared, &queue) => outcome,
        outcome = write(writer, &shared) => outcome,
        () = queue.wait_for_cut_off() => Ok(()),
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a link to the bus is lost");
    }
    let closed = State {
        is_closed: true,
        ..State::default()
    };
    let unfinished = std::mem::replace(&mut *shared.state.lock(), closed);
    drop(unfinished);
    shared.has_room.notify_one();
    queue.close();
}

async fn write(mut writer: impl AsyncWrite + Unpin, shared: &Shared) -> io::Result<()> {
    loop {
        shared.has_bytes.notified().await;
        let (bytes, is_closed) = {
            let mut state = shared.state.lock();
            (std::mem::take(&mut state.unwritten), state.is_closed)
        };
        if is_closed {
            return Ok(());
        }
        shared.has_room.notify_one();
        for part in bytes.chunks(UNWRITTEN_BYTES) {
            timeout(TIMEOUT, writer.write_all(part)).await??;
        }
        timeout(TIMEOUT, writer.flush()).await??;
    }
}

async fn read(
    mut reader: impl AsyncRead + Unpin,
    mut buffer: BytesMut,
    shared: &Shared,
    queue: &Queue,
) -> io::Result<()> {
    let (mut read_size, mut silences, mut held) = (SMALLEST_READ, 0, 0);
    loop {
        while let Some((operation, length)) =
            ServerOperation::parse(&buffer).map_err(io::Error::other)?
        {
            let was_large = held > 0;
            if was_large {
                queue.release(std::mem::take(&mut held));
            }
            receive(operation, shared, queue)?;
            buffer.advance(length);
            if was_large {
                buffer = BytesMut::from(&buffer[..]);
            }
        }
        // One large message may be on its way to a thousand links at once.
        if buffer.len() > LARGEST_READ {
            queue.hold(buffer.len() - std::mem::replace(&mut held, buffer.len()));
        }
        buffer.reserve(read_size);
        let receipt_deadline = shared.complete_round_trips();
        let deadline = receipt_deadline.unwrap_or_else(|| Instant::now() + PING_INTERVAL);
        match timeout_at(deadline, reader.read_buf(&mut buffer)).await {
            Ok(Ok(0)) => return Ok(()),
            Ok(count) => {
                if count? >= read_size {
                    read_size = (2 * read_size).min(LARGEST_READ);
                }
                silences = 0;
            }
            Err(_) if receipt_deadline.is_some() => {}
            Err(elapsed) if silences == 2 => return Err(elapsed.into()),
            Err(_) => {
                (buffer, read_size) = (BytesMut::from(&buffer[..]), SMALLEST_READ);
                silences += 1;
                shared.ping(None);
            }
        }
    }
}

fn receive(operation: ServerOperation<'_>, shared: &Shared, queue: &Queue) -> io::Result<()> {
    match operation {
        ServerOperation::Message(message, sid) => {
            _ = queue.push(sid, &message);
            shared.state.lock().round_trips.on_message(message.subject);
        }
        ServerOperation::Ping => shared.send(|state| state.unwritten.extend_from_slice(PONG)),
        ServerOperation::Pong => {
            shared.state.lock().round_trips.on_pong();
            shared.complete_round_trips();
        }
        // Mostly a permission that buslane's user lacks. Going on would lose messages unnoticed.
        ServerOperation::Error(text) => {
            let text = String::from_utf8_lossy(text);
            tracing::warn!(?text, "the bus refuses a NATS client's link");
            return Err(io::Error::other("refused"));
        }
        _ => {}
    }
    Ok(())
}
