//! Writes what a client is to receive.

use std::io;
use std::time::Duration;

use buslane_gateway::link::{Event, Receiver};
use buslane_wire::protocol::encode_message;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::QUIET;

/// A socket that takes no byte for this long is cut off.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const KEPT_BYTES: usize = 2048;
const LARGEST_KEPT_WHILE_BUSY: usize = 512 * 1024;

/// The only `-ERR` that every client survives. They match its wording to find the subscription.
pub(crate) fn permissions_violation(verb: &str, subject: &str, queue: Option<&str>) -> Vec<u8> {
    let queue = queue.map_or(String::new(), |queue| format!(" using queue {queue:?}"));
    format!("-ERR 'Permissions Violation for {verb} to {subject:?}{queue}'\r\n").into_bytes()
}

/// Goes on until the link is closed, and then ends the connection's sending side.
pub(crate) async fn run(
    mut output: impl AsyncWrite + Unpin,
    receiver: &mut Receiver,
    wants_headers: bool,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        let is_large = bytes.capacity() > KEPT_BYTES;
        let receiving = receiver.receive(|event| match event {
            Event::Message(message, sid) => encode_message(&mut bytes, message, sid, wants_headers),
            Event::Line(line) => bytes.extend_from_slice(line),
            Event::Ended(subject, queue) => {
                bytes.extend(permissions_violation("Subscription", subject, queue))
            }
            _ => {}
        });
        let outcome = match is_large {
            true => timeout(QUIET, receiving).await,
            false => Ok(receiving.await),
        };
        match outcome {
            Ok(true) => write(&mut output, &bytes).await?,
            Ok(false) => return timeout(WRITE_TIMEOUT, output.shutdown()).await?,
            Err(_) => receiver.shrink(),
        }
        bytes.clear();
        if outcome.is_err() || bytes.capacity() > LARGEST_KEPT_WHILE_BUSY {
            bytes = Vec::new();
        }
    }
}

async fn write(output: &mut (impl AsyncWrite + Unpin), mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match timeout(WRITE_TIMEOUT, output.write(bytes)).await?? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    timeout(WRITE_TIMEOUT, output.flush()).await?
}
