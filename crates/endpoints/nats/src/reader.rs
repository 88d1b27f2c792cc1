//! Reads a client's operations, and performs them in order.

use std::pin::pin;
use std::time::Duration;

use buslane_gateway::link::{Sender, Session};
use buslane_gateway::{BodyPermit, Refusal};
use buslane_wire::MessageRef;
use buslane_wire::protocol::{OK, Operation, PING, PONG, Parsed, Violation, parse};
use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, sleep, timeout};

use crate::QUIET;
use crate::api::Calls;
use crate::writer::permissions_violation;

const SMALLEST_READ: usize = 512;
const LARGEST_READ: usize = 64 * 1024;
const PING_INTERVAL: Duration = Duration::from_secs(120);
const UNANSWERED_PINGS: u8 = 2;
/// A large message holds a part of the org's budget while it arrives.
const LARGE_MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Reader<'a> {
    session: &'a Session,
    sender: &'a mut Sender,
    calls: Calls,
    max_payload: usize,
    is_verbose: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(
        session: &'a Session,
        sender: &'a mut Sender,
        calls: Calls,
        max_payload: usize,
        is_verbose: bool,
    ) -> Self {
        Self {
            session,
            sender,
            calls,
            max_payload,
            is_verbose,
        }
    }

    /// Goes on until the client leaves or breaks a rule of the protocol.
    pub(crate) async fn run(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
        mut buffer: BytesMut,
    ) -> Result<(), Violation> {
        let mut needed = self.consume(&mut buffer).await?;
        let (mut read_size, mut unanswered, mut has_sent) = (SMALLEST_READ, 0, true);
        let mut alarm = pin!(sleep(PING_INTERVAL));
        loop {
            let mut _permit = None;
            if needed > BodyPermit::SMALL_BODY {
                _permit = Box::pin(self.read_large(input, &mut buffer, needed)).await?;
                if _permit.is_none() {
                    return Ok(());
                }
            } else {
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
                            self.sender.shrink();
                        } else if unanswered == UNANSWERED_PINGS {
                            return Err(Violation::Stale);
                        } else {
                            unanswered += 1;
                            self.session.say(PING);
                        }
                        let pause = if read_size > SMALLEST_READ { QUIET } else { PING_INTERVAL };
                        alarm.as_mut().reset(Instant::now() + pause);
                        continue;
                    }
                };
                if count == 0 {
                    return Ok(());
                } else if count == read_size {
                    if read_size == SMALLEST_READ {
                        alarm.as_mut().reset(Instant::now() + QUIET);
                    }
                    read_size = (2 * read_size).min(LARGEST_READ);
                }
            }
            has_sent = true;
            if buffer.len() >= needed {
                let was_large = needed > BodyPermit::SMALL_BODY;
                needed = self.consume(&mut buffer).await?;
                if was_large {
                    buffer = BytesMut::from(&buffer[..]);
                }
                if read_size > 16 * SMALLEST_READ {
                    // Or a client that always has more would use up the task's turn, and starve its writer.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Reads the rest of one large message. `None` means that the connection must end.
    async fn read_large(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
        buffer: &mut BytesMut,
        needed: usize,
    ) -> Result<Option<BodyPermit>, Violation> {
        let permit = self.sender.body_permit();
        if permit.reserve(needed.min(self.max_payload)).await.is_err() {
            return Ok(None);
        }
        buffer.reserve(needed - buffer.len());
        let arriving = async {
            while let missing @ 1.. = needed - buffer.len() {
                input
                    .read_buf(&mut (&mut *buffer).limit(missing))
                    .await
                    .ok()
                    .filter(|count| *count > 0)?;
            }
            Some(())
        };
        if (timeout(LARGE_MESSAGE_TIMEOUT, arriving)
            .await
            .map_err(|_| Violation::Stale)?)
        .is_none()
        {
            return Ok(None);
        }
        permit.take_turn(needed).await;
        Ok(Some(permit))
    }

    /// Performs every whole operation in `buffer`, and returns how many bytes the next one needs.
    async fn consume(&mut self, buffer: &mut BytesMut) -> Result<usize, Violation> {
        self.sender.begin_batch().await;
        let mut used = 0;
        let needed = loop {
            let operation = match parse(&buffer[used..], self.max_payload)? {
                Parsed::Needs(needed) => break needed,
                Parsed::Complete(operation, length) => {
                    used += length;
                    operation
                }
            };
            match operation {
                Operation::Publish(message) if Sender::is_message(message.subject) => {
                    let outcome = self.sender.publish(&message).await;
                    self.report(outcome, "Publish", message.subject, None);
                }
                other => Box::pin(self.perform(other)).await?,
            }
        };
        buffer.advance(used);
        self.sender.flush().await;
        Ok(needed)
    }

    async fn perform(&mut self, operation: Operation<'_>) -> Result<(), Violation> {
        match operation {
            Operation::Publish(message) => {
                let outcome = self.call(&message).await;
                self.report(outcome, "Publish", message.subject, None);
            }
            Operation::Subscribe {
                subject,
                queue,
                sid,
            } => {
                let outcome = self.sender.subscribe(subject, queue, sid).await;
                self.report(outcome, "Subscription", subject, queue);
            }
            Operation::Unsubscribe { sid, after } => {
                self.sender.unsubscribe(sid, after);
                self.report(Ok(()), "", "", None);
                tokio::task::coop::consume_budget().await;
            }
            Operation::Ping => {
                // Clients flush with it, so it is answered after all that came before.
                if !self.calls.is_idle() {
                    self.sender.flush().await;
                    self.calls.finished().await;
                }
                self.sender.confirm(PONG).await;
            }
            // A connection keeps the token that it began with.
            Operation::Connect(_) => return Err(Violation::Authorization),
            // The usual texts for a subject that is not UTF-8 would end some clients for good.
            Operation::Refused(violation) => {
                let verb = if violation == Violation::Subject {
                    "Subscription"
                } else {
                    "Publish"
                };
                self.session
                    .say(&permissions_violation(verb, "\u{fffd}", None));
            }
            Operation::Pong | Operation::Remark => {}
        }
        Ok(())
    }

    async fn call(&mut self, message: &MessageRef<'_>) -> Result<(), Refusal> {
        let call = self.sender.begin_call(message).await?;
        self.calls.start(call, message).await;
        Ok(())
    }

    #[inline]
    fn report(&self, outcome: Result<(), Refusal>, verb: &str, subject: &str, queue: Option<&str>) {
        match outcome {
            Ok(()) if self.is_verbose => self.session.say(OK),
            Ok(()) => {}
            Err(refusal) => {
                tracing::debug!(verb, ?subject, %refusal, "a NATS client's operation is refused");
                self.session
                    .say(&permissions_violation(verb, subject, queue));
            }
        }
    }

    /// Returns once all that was read has taken effect and has been answered.
    pub(crate) async fn finish(&mut self) {
        self.sender.settle().await;
        self.calls.finished().await;
    }
}
