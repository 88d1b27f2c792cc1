//! The publishing half of a connection, be it a socket on the broker port or a link.

use std::sync::Arc;

use buslane_wire::MessageRef;
use tokio::sync::Semaphore;

use crate::batch::Batch;
use crate::flow::Flow;
use crate::intake::{self, Answer, Barrier, Completion, Envelope, Stopped, Submission};
use crate::limits;
use crate::node::Shared;
use crate::routing::{Publisher, SenderId};

pub(crate) struct Sender {
    pub(crate) id: SenderId,
    pub(crate) shared: Arc<Shared>,
    pub(crate) publisher: Publisher,
    /// Whether its own subscriptions hear it.
    pub(crate) echo: bool,
    /// Whether it is told when a request reaches nobody.
    pub(crate) no_responders: bool,
    /// The named flow that it shares with others. Without one it is a flow by itself.
    flow: Option<Flow>,
    for_engine: Batch<Envelope>,
    /// Whether one of those only reads.
    has_read: bool,
    /// What it may have in the engine's queue. It is whole when nothing is there.
    allowance: Arc<Semaphore>,
}

impl Sender {
    pub(crate) fn new(id: SenderId, flow: Option<Flow>, shared: Arc<Shared>) -> Self {
        Self {
            id,
            publisher: Publisher::new(Arc::clone(&shared.router)),
            shared,
            echo: true,
            no_responders: false,
            flow,
            for_engine: Batch::default(),
            has_read: false,
            allowance: Arc::new(Semaphore::new(limits::INTAKE_BYTES_PER_CONNECTION)),
        }
    }

    /// Gives a message to its subscribers now, and keeps it for [`Self::submit`] if the engine has
    /// a use for it.
    #[inline]
    pub(crate) fn publish(&mut self, message: &MessageRef<'_>) {
        let skip = (!self.echo).then_some(self.id);
        let (is_heard, stream) = self.publisher.deliver(message.subject, message, skip);
        let or_no_responders = !is_heard && self.no_responders;
        if stream.is_some() || intake::is_service(message.subject) {
            let answer = Answer::Reply { or_no_responders };
            self.has_read |= stream.is_none() && intake::is_read(message.subject);
            self.for_engine.push(message, Envelope { stream, answer });
        } else if let (true, Some(reply)) = (or_no_responders, message.reply) {
            (self.publisher).report_no_responders(self.id, message.subject, reply);
        }
    }

    pub(crate) fn has_unsubmitted(&self) -> bool {
        !self.for_engine.is_empty()
    }

    /// Whether all that it has published has taken effect.
    pub(crate) fn is_settled(&self) -> bool {
        self.allowance.available_permits() == limits::INTAKE_BYTES_PER_CONNECTION
            && !self.has_unsubmitted()
            && self.shared.failure.get().is_none()
    }

    pub(crate) async fn submit(&mut self, barrier: Option<Barrier>) -> Result<(), Stopped> {
        // Subscribers need not wait for room in the engine.
        self.publisher.flush();
        let submission = Submission {
            sender: self.id,
            messages: self.for_engine.take(),
            completion: Completion {
                barrier,
                ..Completion::default()
            },
        };
        let has_read = std::mem::take(&mut self.has_read);
        let intake = &self.shared.intake;
        (intake.submit(submission, self.flow, &self.allowance, has_read)).await
    }

    /// Gives back the memory of a burst.
    pub(crate) fn shrink(&mut self) {
        if !self.has_unsubmitted() {
            self.for_engine = Batch::default();
            self.publisher = Publisher::new(Arc::clone(&self.shared.router));
        }
    }
}
