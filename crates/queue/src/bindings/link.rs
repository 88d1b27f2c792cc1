//! One binding on one instance: its shared sender, and the task that keeps it connected.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Backoff, Org};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Backend;
use super::connector::{Failure, Outbound, Route, Sender};
use crate::error::{Error, Result};
use crate::topics::{BindingStatus as Status, Bound, Topic};
use crate::{BindingState, Direction, LogLimiter, Queue, TopicName};

/// How long a broker gets to accept a connection.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a broker gets to confirm a batch.
const SEND_TIMEOUT: Duration = Duration::from_secs(15);
/// A sender that has been unused for this long is replaced: a firewall may have dropped its
/// connection without telling either end, and a batch would then wait out [`SEND_TIMEOUT`].
const MAX_IDLE: Duration = Duration::from_secs(60);
/// How often a binding that only sends tries a connection, to know its state while it is idle.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(50), Duration::from_millis(2500)).with_jitter(1.0);

pub(super) struct Link {
    pub(super) org: Org,
    pub(super) topic: TopicName,
    pub(super) bound: Bound,
    /// Of the record that it was made from.
    pub(super) revision: u64,
    pub(super) backend: Backend,
    pub(super) route: Route,
    pub(super) stop: CancellationToken,
    /// How sending from this instance last went.
    pub(super) sending: watch::Sender<Status>,
    sender: Mutex<Option<Cached>>,
    failure_log: Arc<LogLimiter>,
}

struct Cached {
    sender: Arc<dyn Sender>,
    used_at: Instant,
}

type Outcomes = Vec<std::result::Result<(), Failure>>;

/// Takes a broker's silence for a failure.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = std::result::Result<T, Failure>>,
) -> std::result::Result<T, Failure> {
    let silent = |_| Err(Failure::unreachable(format!("no answer in {limit:?}")));
    timeout(limit, work).await.unwrap_or_else(silent)
}

impl Queue {
    /// The link for a topic's binding, which is started if need be.
    pub(super) fn link(&self, topic: &Topic, bound: &Bound) -> Result<Arc<Link>> {
        let bindings = &self.0.bindings;
        let key = (topic.org.clone(), topic.name.clone());
        let mut links = bindings.links.lock();
        match links.get(&key) {
            _ if self.0.orgs.is_closed(&topic.org) => {
                return Err(Error::BackendUnavailable("the org is suspended"));
            }
            Some(link) if link.serves(topic) => return Ok(link.clone()),
            Some(link) if link.revision > topic.revision => return Err(Error::Contended),
            Some(link) => link.stop.cancel(),
            None => {}
        }
        let withdrawn = Error::BackendUnavailable("the configuration no longer allows the binding");
        let (backend, route) = (bindings.backends)
            .resolve(&topic.org, &topic.name, &bound.binding)
            .map_err(|_| withdrawn)?;
        let link = Arc::new(Link {
            org: topic.org.clone(),
            topic: topic.name.clone(),
            bound: bound.clone(),
            revision: topic.revision,
            backend: backend.clone(),
            route,
            stop: self.0.shutdown.child_token(),
            sending: watch::Sender::default(),
            sender: Mutex::default(),
            failure_log: self.0.failure_log.clone(),
        });
        links.insert(key, link.clone());
        self.0.tasks.spawn(link.clone().run(self.clone()));
        Ok(link)
    }
}

impl Link {
    pub(super) fn serves(&self, topic: &Topic) -> bool {
        let is_same = |bound: &Bound| bound.id == self.bound.id;
        !topic.record.deleted && topic.record.binding.as_ref().is_some_and(is_same)
    }

    /// The topic, for as long as it has this binding.
    pub(super) async fn current(&self, queue: &Queue) -> Result<Arc<Topic>> {
        let topic = queue.find(&self.org, &self.topic).await?;
        topic.filter(|topic| self.serves(topic)).ok_or_else(|| {
            self.stop.cancel();
            Error::TopicNotFound
        })
    }

    async fn run(self: Arc<Self>, queue: Queue) {
        let follow = async {
            loop {
                sleep(FOLLOW_INTERVAL).await;
                drop(self.current(&queue).await);
            }
        };
        let background = async { tokio::join!(follow, self.reconnect_sender()) };
        tokio::join!(
            self.stop.run_until_cancelled(background),
            self.receive_while_owner(&queue)
        );
        let key = (self.org.clone(), self.topic.clone());
        let mut links = queue.0.bindings.links.lock();
        if links.get(&key).is_some_and(|link| Arc::ptr_eq(link, &self)) {
            links.remove(&key);
        }
    }

    /// Keeps the state true while nobody publishes.
    async fn reconnect_sender(&self) {
        let only_sends = self.bound.binding.direction == Direction::Out;
        let (mut changes, mut backoff) = (self.sending.subscribe(), BACKOFF);
        if only_sends {
            drop(self.connected(None).await);
        }
        loop {
            if changes.borrow_and_update().state == BindingState::Failing {
                backoff.wait().await;
                drop(self.connected(None).await);
            } else if timeout(PROBE_INTERVAL, changes.changed()).await.is_err() {
                backoff.reset();
                if only_sends && let Err(failure) = self.connect().await {
                    self.sender.lock().await.take();
                    self.report(&failure);
                }
            }
        }
    }

    async fn connect(&self) -> std::result::Result<Box<dyn Sender>, Failure> {
        within(CONNECT_TIMEOUT, self.backend.connector.sender(&self.route)).await
    }

    /// The shared sender, which is replaced first if it is the `dead` one.
    async fn connected(
        &self,
        dead: Option<&Arc<dyn Sender>>,
    ) -> std::result::Result<Arc<dyn Sender>, Failure> {
        let connect = async {
            let mut slot = self.sender.lock().await;
            let usable = slot.take().filter(|Cached { sender, used_at }| {
                let is_dead = dead.is_some_and(|dead| Arc::ptr_eq(dead, sender));
                !is_dead && used_at.elapsed() < MAX_IDLE && !sender.is_outdated()
            });
            let sender = match usable {
                Some(cached) => cached.sender,
                None => self.backend.connector.sender(&self.route).await?.into(),
            };
            *slot = Some(Cached {
                sender: Arc::clone(&sender),
                used_at: Instant::now(),
            });
            self.show(&self.sending, Status::of(BindingState::Active));
            Ok(sender)
        };
        let outcome = within(CONNECT_TIMEOUT, connect).await;
        outcome.inspect_err(|failure| self.report(failure))
    }

    /// Gives an outcome for each message. The outer error means that the broker confirmed none.
    pub(super) async fn send(&self, messages: &[Outbound]) -> Result<Vec<Result<()>>> {
        let connected = self.connected(None).await;
        let mut sender =
            connected.map_err(|failure| Error::BackendUnavailable(failure.summary()))?;
        let began = Instant::now();
        let mut outcomes = send_through(&*sender, messages).await;

        // A connection that the broker has closed is found out only by using it, so what it left
        // unanswered is sent on a new one, for as long as that settles some of it. A broker that
        // is slow to answer gets no second copy.
        let mut unanswered_before = usize::MAX;
        while began.elapsed() < CONNECT_TIMEOUT {
            let (places, unanswered): (Vec<_>, Vec<_>) = (outcomes.iter_mut().zip(messages))
                .filter(|(outcome, _)| outcome.as_ref().is_err_and(Failure::is_unreachable))
                .map(|(outcome, message)| (outcome, message.clone()))
                .unzip();
            if !(1..unanswered_before).contains(&unanswered.len()) {
                break;
            }
            let Ok(fresh) = self.connected(Some(&sender)).await else {
                break;
            };
            (sender, unanswered_before) = (fresh, unanswered.len());
            let repeated = send_through(&*sender, &unanswered).await;
            for (place, outcome) in places.into_iter().zip(repeated) {
                *place = outcome;
            }
        }

        let mut failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        if let Some(outage) = failures.find(|failure| failure.is_outage()) {
            // A held lock means that another sender is already being connected.
            if let Ok(mut slot) = self.sender.try_lock() {
                slot.take_if(|current| Arc::ptr_eq(&current.sender, &sender));
            }
            self.report(outage);
            if (outcomes.iter()).all(|outcome| outcome.as_ref().is_err_and(Failure::is_outage)) {
                return Err(outage.clone().into());
            }
        }
        Ok(outcomes.into_iter().map(|outcome| Ok(outcome?)).collect())
    }

    /// Shows a failure to the tenant in general words, and logs the broker's own once.
    fn report(&self, failure: &Failure) {
        if self.show(&self.sending, Status::failing(failure.summary())) {
            self.log(failure);
        }
    }

    pub(super) fn log(&self, failure: &dyn Display) {
        let (org, topic, backend) = (&self.org, &self.topic, &self.bound.binding.backend);
        let failure = failure.to_string();
        if self.failure_log.admits((org, topic, &failure)) {
            tracing::warn!(%org, %topic, backend, failure, "a binding is failing");
        }
    }

    /// Returns whether that was a change.
    pub(super) fn show(&self, status: &watch::Sender<Status>, new: Status) -> bool {
        let (org, topic, was) = (&self.org, &self.topic, status.borrow().state);
        let has_recovered = was == BindingState::Failing && new.state != was;
        if has_recovered && self.failure_log.admits((org, topic)) {
            tracing::info!(%org, %topic, "a binding has stopped failing");
        }
        status.send_if_modified(|old| std::mem::replace(old, new.clone()) != new)
    }
}

async fn send_through(sender: &dyn Sender, messages: &[Outbound]) -> Outcomes {
    let outcomes = within(SEND_TIMEOUT, async { Ok(sender.send(messages).await) }).await;
    let mut outcomes = outcomes.unwrap_or_else(|silent| vec![Err(silent); messages.len()]);
    outcomes.resize_with(messages.len(), || Err(Failure::refused("no outcome")));
    outcomes
}
