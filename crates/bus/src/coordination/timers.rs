//! Durable timers. One that is not due costs no task, no poll and no memory on any instance.
//!
//! A platform work queue holds at most one message for each key. Whichever instance is given one
//! runs its job, and then naks it until the job's next time, or acks it. Setting a timer replaces
//! its message with one that is due at once, so a run that starts afterwards is certain.
//!
//! An instance takes all that is due and orders it in a [`FairQueue`]. It extends the lease of a
//! running job, so a slow one is not started again. Only a timer that is set while its job runs can
//! start beside it, on another instance.

use std::marker::PhantomData;
use std::time::Duration;

use buslane_wire::Timestamp;
use buslane_wire::jetstream::{AckPolicy, AckVerb, ConsumerConfig, RetentionPolicy, StreamConfig};
use futures_util::FutureExt as _;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OnceCell, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::fair_queue::FairQueue;
use super::state::{beneath, or_exists};
use crate::{
    AckAddress, Backoff, Bus, ConsumerName, Delivery, Error, JetStream, Org, Outgoing, Owner, Pull,
    Reserve, StreamName, qualify,
};

const CONSUMER: &str = "instances";
/// After this long, the timers that a dead instance had taken go to another.
const LEASE: Duration = Duration::from_secs(5);
const PULL: Pull = Pull {
    batch: 256,
    max_bytes: 1 << 20,
    wait: Duration::from_secs(30),
};
/// How often an instance looks for the work queue while there is none.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The delay for a timer that this instance has no space for.
const POSTPONEMENT: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(1)).with_jitter(2.0);
/// The delay for a timer that is unreadable, or whose job panicked.
const FAULT_DELAY: Duration = Duration::from_secs(60);

/// What a timer holds.
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The platform stream that holds the timers of this kind.
    const STREAM: &'static str;
    /// The platform subject beneath which they lie.
    const ROOT: &'static str;

    /// One token of a subject. There is at most one timer for each key.
    fn key(&self) -> String;

    /// Whose turn it uses.
    fn org(&self) -> Option<Org>;
}

/// The timers of one kind of job.
pub struct Timers<J> {
    jetstream: JetStream,
    is_created: OnceCell<()>,
    may_exist: Notify,
    job: PhantomData<fn(J)>,
}

struct Due<J> {
    job: J,
    set_at: Timestamp,
    taken_at: Instant,
    ack: AckAddress,
}

impl<J: Job> Timers<J> {
    /// This sends nothing. The first timer that is set makes the stream.
    pub fn new(bus: &Bus) -> Self {
        Self {
            jetstream: bus.jetstream(),
            is_created: OnceCell::new(),
            may_exist: Notify::new(),
            job: PhantomData,
        }
    }

    /// Makes the job due now, in place of any timer with its key. That is durable on return.
    pub async fn set(&self, job: J, reserve: Option<Reserve>) -> Result<(), Error> {
        let json = serde_json::to_vec(&job).map_err(Error::unavailable)?;
        let message = Outgoing::new(beneath(J::ROOT, &job.key())?, json);
        let jetstream = self.jetstream.with_reserve(reserve);
        let (stream, _) = Self::names()?;
        let create = || Box::pin(self.create(&jetstream));
        self.is_created.get_or_try_init(create).await?;
        match jetstream.publish(&stream, message.clone()).await {
            Err(error) if error.is_missing() => {
                create().await?;
                jetstream.publish(&stream, message).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Says that another instance may have set the first timer, which [`Self::run`] would
    /// otherwise find out only after some time.
    pub fn notify(&self) {
        self.may_exist.notify_one();
    }

    /// Runs this instance's share of the jobs, and returns after `shutdown` once they have ended.
    ///
    /// `handler` gets a job and the time when its timer was set. It returns how long it is until
    /// the job's next run, or `None` to remove the timer.
    pub async fn run<Work>(
        &self,
        shutdown: &CancellationToken,
        handler: impl Fn(J, Timestamp) -> Work,
    ) where
        Work: Future<Output = Option<Duration>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(1);
        tokio::join!(
            self.take_due(sender, shutdown),
            self.dispatch(receiver, shutdown, handler)
        );
    }

    async fn take_due(&self, due: mpsc::Sender<Vec<Delivery>>, shutdown: &CancellationToken) {
        while !shutdown.is_cancelled() {
            let pull = async {
                let (stream, consumer) = Self::names()?;
                let stop = shutdown.cancelled();
                (self.jetstream.pull_until(&stream, &consumer, PULL, stop)).await
            };
            match pull.await {
                Ok(deliveries) => drop(due.send(deliveries).await),
                Err(error) if error.is_missing() => {
                    let created = timeout(POLL_INTERVAL, self.may_exist.notified());
                    shutdown.run_until_cancelled(created).await;
                }
                Err(error) => {
                    tracing::debug!(?error, stream = J::STREAM, "cannot take timers");
                    shutdown.run_until_cancelled(sleep(RETRY_INTERVAL)).await;
                }
            }
        }
    }

    async fn dispatch<Work>(
        &self,
        mut due: mpsc::Receiver<Vec<Delivery>>,
        shutdown: &CancellationToken,
        handler: impl Fn(J, Timestamp) -> Work,
    ) where
        Work: Future<Output = Option<Duration>> + Send + 'static,
    {
        let (mut queue, mut running) = (FairQueue::default(), JoinSet::new());
        loop {
            tokio::select! {
                biased;
                Some(Ok((org, key, took))) = running.join_next() => queue.finish(&org, key, took),
                deliveries = due.recv() => match deliveries {
                    Some(deliveries) => self.enqueue(&mut queue, deliveries).await,
                    None => break,
                },
            }
            while !shutdown.is_cancelled()
                && let Some((org, key, due)) = queue.pop()
            {
                // Its lease has run out while it waited, so it is being delivered again.
                if due.taken_at.elapsed() >= LEASE {
                    queue.finish(&org, key, Duration::ZERO);
                    continue;
                }
                let work = handler(due.job, due.set_at);
                let run = run_job(self.jetstream.clone(), due.ack, due.taken_at, work);
                running.spawn(run.map(|took| (org, key, took)));
            }
        }
        let unstarted = Vec::from_iter(queue.into_waiting().map(|due| due.ack));
        self.postpone(&unstarted, Duration::ZERO).await;
        while running.join_next().await.is_some() {}
    }

    async fn enqueue(&self, queue: &mut FairQueue<Due<J>>, deliveries: Vec<Delivery>) {
        let (mut overflow, mut unreadable) = (Vec::new(), Vec::new());
        for delivery in deliveries {
            let job = serde_json::from_slice::<J>(&delivery.payload).ok();
            let Some((org, job)) = job.and_then(|job| Some((job.org()?, job))) else {
                tracing::warn!(timer = delivery.subject, "a timer is unreadable");
                unreadable.push(delivery.ack);
                continue;
            };
            let key = job.key();
            let due = Due {
                job,
                set_at: delivery.time,
                taken_at: Instant::now(),
                ack: delivery.ack,
            };
            if let Err(due) = queue.push(&org.without_scratch(), key, due) {
                overflow.push(due.ack);
            }
        }
        self.postpone(&overflow, POSTPONEMENT.delay(1)).await;
        self.postpone(&unreadable, FAULT_DELAY).await;
    }

    /// If this fails, the timers come back when their leases end.
    async fn postpone(&self, timers: &[AckAddress], delay: Duration) {
        let nak = AckVerb::Nak(delay.into());
        self.jetstream.ack_batch(timers, nak).await;
    }

    fn names() -> Result<(StreamName, ConsumerName), Error> {
        let stream = qualify(Owner::Platform, J::STREAM)?;
        Ok((stream, ConsumerName::new(CONSUMER)?))
    }

    async fn create(&self, jetstream: &JetStream) -> Result<(), Error> {
        let (stream, consumer) = Self::names()?;
        let config = StreamConfig {
            retention: RetentionPolicy::WorkQueue,
            max_msgs_per_subject: 1,
            ..StreamConfig::default()
        };
        let subjects = [beneath(J::ROOT, "*")?];
        or_exists(jetstream.create_stream(&stream, &subjects, config).await)?;
        let config = ConsumerConfig {
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE.into(),
            max_deliver: -1,
            max_ack_pending: -1,
            ..ConsumerConfig::default()
        };
        let created = jetstream.create_consumer(&stream, &consumer, &[], config);
        or_exists(created.await)?;
        self.notify();
        Ok(())
    }
}

/// Runs a job under its timer's lease, settles the timer, and returns how long the job took.
async fn run_job(
    jetstream: JetStream,
    ack: AckAddress,
    taken_at: Instant,
    work: impl Future<Output = Option<Duration>>,
) -> Duration {
    let started = Instant::now();
    let extend = async {
        tokio::time::sleep_until(taken_at + LEASE / 3).await;
        loop {
            drop(jetstream.ack(&ack, AckVerb::Progress).await);
            sleep(LEASE / 3).await;
        }
    };
    // A job that panics must still give up its key and its slot.
    let work = std::panic::AssertUnwindSafe(work).catch_unwind();
    let next = tokio::select! {
        biased;
        next = work => next.unwrap_or(Some(FAULT_DELAY)),
        never = extend => never,
    };
    let took = started.elapsed();
    let verb = next.map_or(AckVerb::Ack, |delay| AckVerb::Nak(delay.into()));
    // Unanswered, the timer comes back when its lease ends.
    drop(jetstream.ack(&ack, verb).await);
    took
}
