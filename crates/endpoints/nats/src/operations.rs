//! What a client's operations do. They are performed in order.

use buslane_gateway::Refusal;
use buslane_gateway::link::{Sender, Session};
use buslane_wire::MessageRef;
use buslane_wire::protocol::{OK, Operation, PONG, Parsed, Violation, parse};
use bytes::{Buf, BytesMut};

use crate::api::Calls;
use crate::writer::permissions_violation;

pub(crate) struct Operations<'a> {
    pub(crate) session: &'a Session,
    pub(crate) sender: &'a mut Sender,
    pub(crate) calls: Calls,
    pub(crate) max_payload: usize,
    pub(crate) is_verbose: bool,
}

impl Operations<'_> {
    /// Performs every whole operation in `buffer`, and returns how many bytes the next one needs.
    pub(crate) async fn consume(&mut self, buffer: &mut BytesMut) -> Result<usize, Violation> {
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
                self.confirm();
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
    fn confirm(&self) {
        if self.is_verbose {
            self.session.say(OK);
        }
    }

    #[inline]
    fn report(&self, outcome: Result<(), Refusal>, verb: &str, subject: &str, queue: Option<&str>) {
        match outcome {
            Ok(()) => self.confirm(),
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
