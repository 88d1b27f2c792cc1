//! A link: what a connection to the broker port is, for a client whose socket ends elsewhere in
//! this process. It has its own order, echo setting and subscriptions, and shares a named flow.

mod queue;

use std::sync::Arc;

use buslane_wire::MessageRef;
pub use queue::{Queue, Taken};

use crate::flow::Flow;
use crate::intake::Barrier;
use crate::node::Shared;
pub use crate::routing::Tree;
use crate::routing::{Capture, Router, Sink, StreamId, Subscriber};
use crate::sender::Sender;
use crate::{Error, Handle, limits};

/// What is to happen once everything that was sent before has taken effect. If it is dropped
/// without that, the link is lost and its queue is closed.
pub struct RoundTrip {
    queue: Arc<Queue>,
    then: Option<Then>,
}

type Then = Box<dyn FnOnce(&Queue) + Send>;

impl RoundTrip {
    /// `then` may run on the engine's thread, so it must be brief.
    pub fn new(queue: Arc<Queue>, then: impl FnOnce(&Queue) + Send + 'static) -> Self {
        let then = Some(Box::new(then) as Box<_>);
        Self { queue, then }
    }

    /// Everything before it has taken effect.
    pub fn complete(mut self) {
        if let Some(then) = self.then.take() {
            then(&self.queue);
        }
    }
}

impl Drop for RoundTrip {
    fn drop(&mut self) {
        if self.then.is_some() {
            self.queue.close();
        }
    }
}

/// The sending end of a link. What its subscriptions receive goes to its [`Queue`].
pub struct Link {
    sender: Sender,
    queue: Arc<Queue>,
    /// The stream that was last asked for, since naming one takes the routing table's lock.
    last_capture: Option<(StreamId, Arc<str>)>,
}

impl Link {
    pub(crate) fn new(shared: Arc<Shared>, flow: &str, queue: Arc<Queue>) -> Self {
        Self {
            sender: Sender::new(shared.next_sender(), Some(Flow::named(flow)), shared),
            queue,
            last_capture: None,
        }
    }

    /// The node that it leads to.
    pub fn node(&self) -> Handle {
        Handle::new(Arc::clone(&self.sender.shared))
    }

    /// Sets the options that `CONNECT` has under these names.
    pub fn set_options(&mut self, echo: bool, no_responders: bool) {
        (self.sender.echo, self.sender.no_responders) = (echo, no_responders);
    }

    /// Publishes a message whose subjects and size the caller has checked. Returns how many
    /// subscribers had to be considered. It reaches the engine with the next [`Self::flush`].
    #[inline]
    pub fn publish(&mut self, message: &MessageRef<'_>) -> usize {
        self.sender.publish(message);
        self.sender.publisher.last_fan_out()
    }

    /// The name of the stream that would store a message on this subject.
    #[inline]
    pub fn capturing_stream(&mut self, subject: &str) -> Option<&Arc<str>> {
        let id = self.sender.publisher.route(subject).stream?;
        if (self.last_capture.as_ref()).is_none_or(|(last, _)| *last != id) {
            let Capture { id, name, .. } = self.sender.shared.router.capturing(subject)?;
            self.last_capture = Some((id, name));
        }
        self.last_capture.as_ref().map(|(_, name)| name)
    }

    /// Hands what was published to the engine, and waits only for room there.
    pub async fn flush(&mut self, round_trip: Option<RoundTrip>) -> Result<(), Error> {
        self.sender.publisher.flush();
        match round_trip {
            Some(round_trip) if self.sender.is_settled() => round_trip.complete(),
            None if !self.sender.has_unsubmitted() => {}
            _ => {
                let submitted = self
                    .sender
                    .submit(round_trip.map(|it| Barrier::Link(Box::new(it))));
                submitted.await.map_err(|_| Error::Stopped)?;
            }
        }
        Ok(())
    }

    /// Subscribes until the result is dropped. Its messages are queued with `number`.
    pub fn subscribe(
        &self,
        pattern: &str,
        group: Option<&str>,
        number: u64,
    ) -> Result<Interest, Error> {
        let router = Arc::clone(&self.sender.shared.router);
        if !limits::is_acceptable_pattern(pattern) {
            return Err(Error::InvalidSubject);
        } else if router.is_full() {
            return Err(Error::TooManySubscriptions);
        }
        let sink = Sink::Link(Arc::clone(&self.queue), number);
        let subscriber = Subscriber::new(pattern, group, self.sender.id, sink);
        router.subscribe(Arc::clone(&subscriber));
        Ok(Interest { router, subscriber })
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        self.sender.shrink();
    }
}

/// One subscription of a link.
pub struct Interest {
    router: Arc<Router>,
    subscriber: Arc<Subscriber>,
}

impl Interest {
    /// Ends it once it has had this many messages in all.
    pub fn end_after(&self, messages: u64) {
        self.subscriber.end_after(messages);
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.router.unsubscribe(&self.subscriber);
    }
}
