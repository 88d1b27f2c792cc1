//! Reads what a client sends, with a buffer that follows its pace, and notices when it is gone.

use std::pin::pin;
use std::time::Duration;

use buslane_gateway::BodyPermit;
use buslane_wire::protocol::{PING, Violation};
use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, sleep, timeout};

use crate::QUIET;
use crate::operations::Operations;

const SMALLEST_READ: usize = 512;
const LARGEST_READ: usize = 64 * 1024;
/// After a read of this size the task gives way, or a client that always has more would use up the
/// task's turn and starve its own writer.
const YIELDING_READ: usize = 16 * 1024;
const PING_INTERVAL: Duration = Duration::from_secs(120);
const UNANSWERED_PINGS: u8 = 2;
/// A large message holds a part of the org's budget while it arrives.
const LARGE_MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Goes on until the client leaves or breaks a rule. The error says which, if the client is told.
pub(crate) async fn run(
    input: &mut (impl AsyncRead + Unpin),
    mut buffer: BytesMut,
    operations: &mut Operations<'_>,
) -> Result<(), Option<Violation>> {
    let mut needed = operations.consume(&mut buffer).await?;
    let (mut read_size, mut unanswered, mut has_sent) = (SMALLEST_READ, 0, false);
    let mut alarm = pin!(sleep(PING_INTERVAL));
    loop {
        while needed > BodyPermit::SMALL_BODY {
            needed = Box::pin(consume_large(input, &mut buffer, needed, operations)).await?;
        }
        buffer.reserve(read_size);
        let mut space = (&mut buffer).limit(read_size);
        let count = tokio::select! {
            biased;
            count = input.read_buf(&mut space) => count.unwrap_or(0),
            () = &mut alarm => {
                if std::mem::take(&mut has_sent) {
                    unanswered = 0;
                } else if read_size > SMALLEST_READ {
                    (buffer, read_size) = (BytesMut::from(&buffer[..]), SMALLEST_READ);
                    operations.sender.shrink();
                } else if unanswered == UNANSWERED_PINGS {
                    return Err(Some(Violation::Stale));
                } else {
                    unanswered += 1;
                    operations.session.say(PING);
                }
                let pause = if read_size > SMALLEST_READ { QUIET } else { PING_INTERVAL };
                alarm.as_mut().reset(Instant::now() + pause);
                continue;
            }
        };
        match count {
            0 => return Ok(()),
            SMALLEST_READ => alarm.as_mut().reset(Instant::now() + QUIET),
            _ => {}
        }
        has_sent = true;
        if count == read_size {
            read_size = (2 * read_size).min(LARGEST_READ);
        }
        if buffer.len() >= needed {
            needed = operations.consume(&mut buffer).await?;
        }
        if count >= YIELDING_READ {
            tokio::task::yield_now().await;
        }
    }
}

/// Reads and performs one large message, within the org's budget for request bodies.
async fn consume_large(
    input: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
    needed: usize,
    operations: &mut Operations<'_>,
) -> Result<usize, Option<Violation>> {
    let permit = operations.sender.body_permit();
    (permit.reserve(needed.min(operations.max_payload)).await).map_err(|_| None)?;
    buffer.reserve(needed - buffer.len());
    let arriving = async {
        while let missing @ 1.. = needed - buffer.len() {
            let count = input.read_buf(&mut (&mut *buffer).limit(missing)).await;
            count.ok().filter(|count| *count > 0)?;
        }
        Some(())
    };
    let arrived = timeout(LARGE_MESSAGE_TIMEOUT, arriving).await;
    arrived.map_err(|_| Violation::Stale)?.ok_or(None)?;
    permit.take_turn(needed).await;
    let needed = operations.consume(buffer).await?;
    *buffer = BytesMut::from(&buffer[..]);
    Ok(needed)
}
