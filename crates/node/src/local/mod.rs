//! The node as a caller in its own process sees it: the broker's verbs with no socket between.

mod batches;
mod pending;
mod run;
mod subscription;

use std::sync::Arc;
use std::time::SystemTime;

pub use batches::{Absent, PendingPull, Pull, Pulled};
use buslane_wire::jetstream::ApiError;
use buslane_wire::protocol::MAX_CONTROL_LINE;
use buslane_wire::{Message, MessageRef, subject};
pub use pending::{PendingReceipt, PendingReply};
pub use run::Run;
pub(crate) use run::RunPart;
pub use subscription::Subscription;
use tokio::sync::oneshot;

use crate::batch::Batch;
use crate::flow::Flow;
use crate::intake::{self, Answer, Envelope, Input, Intake, Outcome};
use crate::link::{Link, Queue};
use crate::node::{NodeInfo, Shared};
use crate::routing::{Publisher, SenderId, StreamId};
use crate::{Statistics, limits};

/// Why a call on a [`Handle`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No subscriber, stream or consumer had a use for the request.
    #[error("no responders")]
    NoResponders,
    /// The stream refused the message.
    #[error(transparent)]
    Refused(ApiError),
    /// Headers and payload together exceed `max_payload`.
    #[error("the message is larger than the payload limit")]
    TooLarge,
    /// A subject or queue name is malformed, or too long for a protocol line.
    #[error("invalid subject")]
    InvalidSubject,
    /// The node has shut down.
    #[error("the node has stopped")]
    Stopped,
    /// The node holds as many subscriptions as it may.
    #[error("too many subscriptions")]
    TooManySubscriptions,
}

/// Publishes, subscribes and requests on a running node. Clones share everything.
///
/// Calls in one flow that were awaited one after another take effect in that order. All calls are
/// in one flow, unless [`Self::with_flows`] divides them.
#[derive(Clone)]
pub struct Handle {
    shared: Arc<Shared>,
    name_flow: for<'a> fn(&MessageRef<'a>) -> Option<&'a str>,
}

impl Handle {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            name_flow: |_| None,
        }
    }

    /// Puts each message in the flow that `name` gives it. When the engine is saturated, flows get
    /// equal shares of its time, and one flow's backlog does not delay another. Messages without a
    /// name share one flow, and each connection on the broker port is one.
    #[must_use]
    pub fn with_flows(mut self, name: for<'a> fn(&MessageRef<'a>) -> Option<&'a str>) -> Self {
        self.name_flow = name;
        self
    }

    /// The time of day: the system's, unless the node is simulated.
    pub fn now(&self) -> SystemTime {
        #[cfg(feature = "simulation")]
        if let Some(clock) = self.shared.simulated_clock.get() {
            return clock.now();
        }
        SystemTime::now()
    }

    /// Who the node is.
    pub fn info(&self) -> &NodeInfo {
        &self.shared.info
    }

    /// Why the node can store nothing any more, if that has happened. Core messaging goes on.
    pub fn failure(&self) -> Option<String> {
        self.shared.failure.get().cloned()
    }

    /// The node's counters and sizes. Its cost grows with the number of streams.
    pub async fn statistics(&self) -> Result<Statistics, Error> {
        let (caller, answer) = oneshot::channel();
        self.shared.intake.signal(Input::Statistics(caller));
        let mut statistics = answer.await.map_err(|_| Error::Stopped)?;
        statistics.connections = self.shared.connections();
        Ok(statistics)
    }

    /// The name of the stream that would store a message on this subject.
    pub fn capturing_stream(&self, subject: &str) -> Option<String> {
        let capture = self.shared.router.capturing(subject)?;
        Some(capture.name.to_string())
    }

    /// Whether a stream would answer a message on this subject with a receipt.
    pub fn sends_receipt(&self, subject: &str) -> bool {
        (self.shared.router.capturing(subject)).is_some_and(|capture| capture.sends_receipts)
    }

    /// Opens a link in the flow of this name.
    pub fn link(&self, flow: &str, queue: Arc<Queue>) -> Link {
        Link::new(Arc::clone(&self.shared), flow, queue)
    }

    /// Publishes as a client would. A request that reaches nobody gets status 503 on its reply
    /// subject, and one that a stream captures gets the receipt there.
    pub async fn publish(&self, message: Message) -> Result<(), Error> {
        let message = message.borrowed();
        let (is_heard, stream) = self.deliver(&message)?;
        if stream.is_some() || intake::is_service(message.subject) {
            let or_no_responders = !is_heard;
            let answer = Answer::Reply { or_no_responders };
            self.submit(&message, stream, answer).await?;
        } else if let (false, Some(reply)) = (is_heard, message.reply) {
            (self.publisher()).report_no_responders(SenderId::LOCAL, message.subject, reply);
        }
        Ok(())
    }

    /// Publishes, and yields the receipt once the message is durable: `None` if no stream
    /// captures it. Subscribers see no reply subject, so none of them can pass for the stream.
    pub async fn store(&self, message: Message) -> Result<PendingReceipt, Error> {
        let message = MessageRef {
            reply: None,
            ..message.borrowed()
        };
        let (caller, outcome) = oneshot::channel();
        match self.deliver(&message)? {
            (_, None) => drop(caller.send(Outcome::Nobody)),
            (_, stream) => (self.submit(&message, stream, Answer::Caller(caller))).await?,
        }
        Ok(PendingReceipt::new(outcome))
    }

    /// Sends a request, and yields its first answer, however long that takes. A stream that
    /// captures the subject stores the request, but its receipt is never the answer.
    pub async fn request(&self, message: Message) -> Result<PendingReply, Error> {
        let (caller, outcome) = oneshot::channel();
        let mut message = message.borrowed();
        message.reply = None;
        // A pull is answered by deliveries, and those need an inbox.
        if intake::is_service(message.subject) && !message.subject.contains(".CONSUMER.MSG.NEXT.") {
            self.deliver(&message)?;
            self.submit(&message, None, Answer::Caller(caller)).await?;
            return Ok(PendingReply::new(outcome, None));
        }
        let number = self.shared.replies.expect(caller);
        let pending = PendingReply::new(outcome, Some((Arc::clone(&self.shared.replies), number)));
        let inbox = format!("{}{number}", self.shared.inbox_stem);
        message.reply = Some(&inbox);
        let (is_heard, stream) = self.deliver(&message)?;
        if intake::is_service(message.subject) {
            let or_no_responders = true;
            let answer = Answer::Reply { or_no_responders };
            self.submit(&message, stream, answer).await?;
        } else if stream.is_some() {
            self.submit(&message, stream, Answer::Never).await?;
        } else if !is_heard {
            return Err(Error::NoResponders);
        }
        Ok(pending)
    }

    /// Subscribes to a pattern, optionally as a member of a queue group.
    pub fn subscribe(&self, pattern: &str, queue: Option<&str>) -> Result<Subscription, Error> {
        if !limits::is_acceptable_pattern(pattern) || !queue.is_none_or(subject::is_valid) {
            return Err(Error::InvalidSubject);
        }
        Ok(Subscription::new(Arc::clone(&self.shared), pattern, queue))
    }

    /// Returns once everything that was sent before, in any flow, has taken effect, and what it
    /// caused has reached its subscribers.
    pub async fn flush(&self) -> Result<(), Error> {
        let (caller, done) = oneshot::channel();
        self.shared.intake.signal(Input::Flush(caller));
        match done.await.map_err(|_| Error::Stopped)? {
            Outcome::Receipt(Err(error)) => Err(Error::Refused(error)),
            _ => Ok(()),
        }
    }

    fn publisher(&self) -> Publisher {
        Publisher::new(Arc::clone(&self.shared.router))
    }

    /// Subjects are written into subscribers' protocol lines, so they are checked here as the
    /// parser would have checked them.
    fn check(&self, message: &MessageRef<'_>) -> Result<(), Error> {
        let length = message.subject.len() + message.reply.map_or(0, str::len);
        if length > MAX_CONTROL_LINE
            || !subject::is_valid(message.subject)
            || !message.reply.is_none_or(subject::is_valid)
        {
            Err(Error::InvalidSubject)
        } else if !message.fits_with_reserve(self.shared.info.max_payload) {
            Err(Error::TooLarge)
        } else {
            Ok(())
        }
    }

    fn deliver(&self, message: &MessageRef<'_>) -> Result<(bool, Option<StreamId>), Error> {
        if self.shared.stopped.is_cancelled() {
            return Err(Error::Stopped);
        }
        self.check(message)?;
        Ok(self.shared.router.deliver_once(message))
    }

    fn flow_of(&self, message: &MessageRef<'_>) -> Flow {
        (self.name_flow)(message).map_or(Flow::default(), Flow::named)
    }

    async fn submit(
        &self,
        message: &MessageRef<'_>,
        stream: Option<StreamId>,
        answer: Answer,
    ) -> Result<(), Error> {
        let size = Intake::staged_size(message) + answer.size();
        let push = |batch: &mut Batch<_>| batch.push(message, Envelope { stream, answer });
        let weight = (size, intake::is_read(message.subject));
        let staged = (self.shared.intake).stage(self.flow_of(message), weight, push);
        staged.await.map_err(|_| Error::Stopped)
    }
}
