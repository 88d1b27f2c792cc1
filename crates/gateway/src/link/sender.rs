//! The half of a link that takes its client's operations, in order.

use std::sync::Arc;

use buslane_bus::link::{ClientStream, Link, LinkOptions, Queue, ReplyTo, RoundTrip, Source};
use buslane_bus::wire::{HeaderBlock, Headers, MessageRef};
use tokio::sync::oneshot;

use super::Shared;
use super::names::{Destination, SEALED_PREFIX, Space};
use super::subscriptions::{ENDED, LINE, Route};
use crate::quota::Unfinished;
use crate::{BodyPermit, Refusal};

/// After this many deliveries on its own thread, a client gives the other tasks a turn.
const WORK_PER_TURN: usize = 8192;

/// Publishes, subscribes and begins API calls for one client.
///
/// A refusal that it returns is to be reported as a permissions violation. Where a client expects
/// an answer to say why, it has queued that answer instead.
pub struct Sender {
    pub(super) shared: Arc<Shared>,
    pub(super) link: Link,
    pub(super) options: LinkOptions,
    /// The last subject that was published on, and the last stream that was acknowledged.
    pub(super) last_destination: Option<(String, Destination)>,
    pub(super) last_stream: Option<ClientStream>,
    pub(super) headers: Vec<u8>,
    /// What has been published and ended since the last round trip began.
    pub(super) unfinished: Option<Unfinished>,
    ended: Vec<u8>,
    pub(super) work: usize,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>, link: Link, options: LinkOptions) -> Self {
        Self {
            shared,
            link,
            options,
            last_destination: None,
            last_stream: None,
            headers: Vec::new(),
            unfinished: None,
            ended: Vec::new(),
            work: 0,
        }
    }

    /// Waits for the org's turn on the worker threads. Call it before each batch of operations.
    pub async fn begin_batch(&self) {
        self.shared.caller.account.wait_to_start().await;
    }

    /// For a message that is larger than [`BodyPermit::SMALL_BODY`].
    pub fn body_permit(&self) -> BodyPermit {
        BodyPermit::new(self.shared.caller.account.clone(), true)
    }

    /// Sends a message that is not a call of the JSON API: see [`Self::begin_call`].
    #[inline]
    pub async fn publish(&mut self, message: &MessageRef<'_>) -> Result<(), Refusal> {
        if self.work > WORK_PER_TURN {
            self.work = 0;
            Box::pin(self.flush()).await;
            tokio::task::yield_now().await;
        }
        match self.shared.tenant.space(message.subject) {
            Space::Reserved => match message.subject.strip_prefix(SEALED_PREFIX) {
                Some(sealed) => self.answer_request(sealed, message).await,
                None => self.call_service(message).await,
            },
            _ => self.send(message).await,
        }
    }

    /// Subscribes to a subject or filter, alone or in a queue group.
    pub async fn subscribe(
        &mut self,
        subject: &str,
        group: Option<&str>,
        sid: &str,
    ) -> Result<(), Refusal> {
        let shared = &*self.shared;
        shared
            .subscriptions
            .lock()
            .add(shared, &self.link, (subject, group), sid)?;
        // Each takes the lock of the node's routing table.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// Ends a subscription now, or once it has had `after` messages in all.
    pub fn unsubscribe(&mut self, sid: &str, after: Option<u64>) {
        if let Some(number) = self.shared.subscriptions.lock().end(sid, after) {
            self.ended.extend(number.to_le_bytes());
        }
    }

    /// Hands everything so far to the bus. Call it before waiting for the client.
    pub async fn flush(&mut self) {
        match self.unfinished.is_some() || !self.ended.is_empty() {
            true => self.round_trip(|_| {}).await,
            false => self.flush_link(None).await,
        }
    }

    /// Queues `line` for the client once everything so far has taken effect.
    pub async fn confirm(&mut self, line: &'static [u8]) {
        self.round_trip(move |queue| _ = queue.push(LINE, &MessageRef::new("", line)))
            .await;
    }

    /// Returns once everything so far has taken effect, or the link is lost.
    pub async fn settle(&mut self) {
        let _ = self.barrier().await.await;
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        self.headers = Vec::new();
        self.link.shrink();
    }

    pub(super) async fn barrier(&mut self) -> oneshot::Receiver<()> {
        let (done, barrier) = oneshot::channel();
        self.round_trip(move |_| done.send(()).unwrap_or(())).await;
        barrier
    }

    async fn round_trip(&mut self, then: impl FnOnce(&Queue) + Send + 'static) {
        let (unfinished, ended) = (self.unfinished.take(), std::mem::take(&mut self.ended));
        let round_trip = RoundTrip::new(self.shared.queue.clone(), move |queue| {
            drop(unfinished);
            if !ended.is_empty() {
                queue.push(ENDED, &MessageRef::new("", &ended));
            }
            then(queue);
        });
        self.flush_link(Some(round_trip)).await;
    }

    async fn flush_link(&mut self, round_trip: Option<RoundTrip>) {
        if self.link.flush(round_trip).await.is_err() {
            self.shared.queue.close();
        }
    }

    /// Counts a request. Over the org's rate this waits, and so the socket is read more slowly.
    #[inline]
    pub(super) async fn count_request(&mut self) {
        while let Err(delay) = self.shared.caller.account.try_count_request() {
            Box::pin(async {
                self.flush().await;
                tokio::time::sleep(delay).await;
            })
            .await;
        }
    }

    /// Checks a client's reply subject, and has the link listen for the answers.
    #[inline]
    pub(super) fn reply_to<'a>(
        &self,
        reply: Option<&'a str>,
        source: Source,
    ) -> Result<Option<ReplyTo<'a>>, Refusal> {
        let Some(subject) = reply else {
            return Ok(None);
        };
        self.shared.tenant.check_reply(subject)?;
        let subscription = self
            .shared
            .subscriptions
            .lock()
            .listen_for(&self.link, subject)?;
        Ok(Some(ReplyTo {
            subscription,
            source,
            subject,
        }))
    }
}

impl Shared {
    /// Answers the client from here, on a reply subject that has been checked.
    pub(super) fn answer(&self, reply: &str, headers: HeaderBlock<'_>, payload: &[u8]) {
        if let hearer @ 1.. = self.subscriptions.lock().hearer(reply) {
            let answer = MessageRef {
                headers,
                ..MessageRef::new(reply, payload)
            };
            self.queue.push(Route::Local.tag(hearer), &answer);
        }
    }

    pub(super) fn answer_with_status(&self, reply: &str, code: u16, text: &str) {
        let status = Headers::from_status(code, &text.replace(char::is_control, " "));
        self.answer(reply, status.unwrap_or_default().block(), &[]);
    }
}
