//! How many bytes of messages the server may owe this connection at once.
//!
//! nats-server closes a connection for which it has queued more than its `max_pending`, 64 MiB by
//! default, and that connection is every org's. So a request for messages first reserves the size
//! of its answer, and keeps it until the answer has arrived.
//!
//! | Request | Reserves |
//! |---|---|
//! | A pull that does not wait, or a batched get | Its `max_bytes` |
//! | A get | The largest message lately seen in its stream; at first, the largest possible |
//! | A pull that waits | Nothing. It gets a small `max_bytes`, and a larger message only wakes it |
//!
//! Small and large answers have separate budgets, so that a small one never waits for space behind
//! large ones. One org takes at most half of either.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use buslane_wire::Message;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use super::window::Party;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const SMALL_BUDGET: usize = 8 * MIB;
const LARGE_BUDGET: usize = 24 * MIB;
const LARGEST_SMALL_ANSWER: usize = 512 * KIB;
/// A get that is expected to be smaller is left to the window.
const SMALLEST_RESERVED_GET: usize = 16 * KIB;
/// After this long, an answer that is not on its way is taken never to come.
const RESERVATION_LIFETIME: Duration = Duration::from_secs(1);
const REMEMBERED_STREAMS: NonZeroUsize = NonZeroUsize::new(64 * 1024).expect("not zero");
/// While a stream gives only smaller messages, its largest size is halved this often.
const HALF_LIFE: Duration = Duration::from_secs(10);
/// About this many idle orgs are remembered.
const IDLE_ORGS: usize = 1024;

pub(crate) struct Answers {
    small: Budget,
    large: Budget,
    hasher: RandomState,
    /// By the hash of a stream's name.
    sizes: Mutex<LruCache<u64, Sizes>>,
    waiting: Mutex<WaitingPulls>,
}

struct Budget {
    bytes: usize,
    all: Arc<Semaphore>,
    orgs: Mutex<OrgBudgets>,
}

#[derive(Default)]
struct OrgBudgets {
    by_party: HashMap<Party, Arc<Semaphore>>,
    sweep_at: usize,
}

/// Space in an org's budget and in the connection's.
pub(super) type Permits = [OwnedSemaphorePermit; 2];

impl Budget {
    fn new(bytes: usize) -> Self {
        Self {
            bytes,
            all: Arc::new(Semaphore::new(bytes)),
            orgs: Mutex::default(),
        }
    }

    /// The org's own part comes first, so that no org has more than that in the common queue.
    async fn acquire(&self, party: Party, bytes: usize) -> Option<Permits> {
        let bytes = u32::try_from(bytes.min(self.bytes / 2)).ok()?;
        let own = self.of(party).acquire_many_owned(bytes).await.ok()?;
        Some([own, self.all.clone().acquire_many_owned(bytes).await.ok()?])
    }

    fn of(&self, party: Party) -> Arc<Semaphore> {
        let mut orgs = self.orgs.lock();
        if orgs.by_party.len() >= orgs.sweep_at {
            orgs.by_party.retain(|_, own| Arc::strong_count(own) > 1);
            orgs.sweep_at = 2 * orgs.by_party.len() + IDLE_ORGS;
        }
        let new = || Arc::new(Semaphore::new(self.bytes / 2));
        orgs.by_party.entry(party).or_insert_with(new).clone()
    }
}

/// What is known of the sizes of one stream's messages.
struct Sizes {
    largest: usize,
    largest_at: Instant,
    /// Whether it has had a get. What this connection wrote says nothing of the rest.
    is_read: bool,
    /// The largest message of the last pull that got any.
    last_pulled: usize,
}

impl Sizes {
    fn note(&mut self, size: usize, now: Instant) {
        if size > self.largest / 2 {
            (self.largest, self.largest_at) = (self.largest.max(size), now);
        } else if now >= self.largest_at + HALF_LIFE {
            (self.largest, self.largest_at) = (self.largest / 2, now);
        }
    }
}

/// The size of a message in the answer to a get, which is JSON with base64 in it.
fn encoded(size: usize) -> usize {
    size / 3 * 4 + KIB
}

impl Answers {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            small: Budget::new(SMALL_BUDGET),
            large: Budget::new(LARGE_BUDGET),
            hasher: RandomState::new(),
            sizes: Mutex::new(LruCache::sparse(REMEMBERED_STREAMS)),
            waiting: Mutex::default(),
        })
    }

    pub(super) async fn acquire(&self, party: Party, bytes: usize) -> Option<Permits> {
        match bytes <= LARGEST_SMALL_ANSWER {
            true => self.small.acquire(party, bytes).await,
            false => self.large.acquire(party, bytes).await,
        }
    }

    /// Space for one message of `stream`, unless that needs none.
    pub(super) async fn acquire_for_get(
        &self,
        party: Party,
        stream: &str,
        max_payload: usize,
    ) -> Option<Permits> {
        let mut held: Option<(usize, Permits)> = None;
        // The answers that come during a wait may show that less is needed.
        loop {
            let bytes = self.largest(stream).unwrap_or(encoded(max_payload));
            if bytes < SMALLEST_RESERVED_GET {
                return None;
            }
            if let Some((_, permits)) = held.take().filter(|(had, _)| *had / 2 < bytes) {
                return Some(permits);
            }
            held = Some((bytes, self.acquire(party, bytes).await?));
        }
    }

    /// About the largest answer that a get on `stream` has, if the stream has been read before.
    pub(crate) fn largest(&self, stream: &str) -> Option<usize> {
        let mut sizes = self.sizes.lock();
        let known = sizes.get(&self.hasher.hash_one(stream))?;
        known.is_read.then_some(known.largest)
    }

    /// The largest message of the last pull on `stream`, or zero.
    pub(crate) fn last_pulled(&self, stream: &str) -> usize {
        let mut sizes = self.sizes.lock();
        (sizes.get(&self.hasher.hash_one(stream))).map_or(0, |known| known.last_pulled)
    }

    pub(super) fn note_write(&self, stream: &str, message: &Message) {
        let size = encoded(message.size());
        if size >= SMALLEST_RESERVED_GET {
            self.note(self.hasher.hash_one(stream), size, |_| {});
        }
    }

    fn note(&self, stream: u64, size: usize, edit: impl FnOnce(&mut Sizes)) {
        let (now, mut sizes) = (Instant::now(), self.sizes.lock());
        let known = sizes.get_or_insert_mut(stream, || Sizes {
            largest: 0,
            largest_at: now,
            is_read: false,
            last_pulled: 0,
        });
        known.note(size, now);
        edit(known);
    }

    /// Holds `permits` for a request that is about to be sent. `drained` must return once all that
    /// the server has queued so far has arrived; it is awaited if the answer is late or given up.
    pub(super) fn reserve(
        self: &Arc<Self>,
        stream: &str,
        permits: Option<Permits>,
        drained: impl Future + Send + 'static,
    ) -> Reservation {
        let answered = permits.map(|permits| {
            let (answered, answer) = oneshot::channel();
            tokio::spawn(async move {
                if !matches!(timeout(RESERVATION_LIFETIME, answer).await, Ok(Ok(()))) {
                    drained.await;
                }
                drop(permits);
            });
            answered
        });
        Reservation {
            answers: Arc::clone(self),
            stream: self.hasher.hash_one(stream),
            answered,
            is_get: false,
            largest_reply: 0,
            largest_delivery: 0,
        }
    }

    /// Counts a pull that is about to wait.
    pub(crate) fn add_waiting_pull(self: &Arc<Self>, stream: &str, consumer: &str) -> WaitingPull {
        let key = (self.hasher.hash_one(stream), self.hasher.hash_one(consumer));
        WaitingPull {
            max_bytes: self.waiting.lock().add(key),
            answers: Arc::clone(self),
            key,
        }
    }
}

/// Space for the answer to one request.
pub(super) struct Reservation {
    answers: Arc<Answers>,
    stream: u64,
    answered: Option<oneshot::Sender<()>>,
    is_get: bool,
    largest_reply: usize,
    largest_delivery: usize,
}

impl Reservation {
    pub(super) fn for_get(mut self) -> Self {
        self.is_get = true;
        self
    }

    pub(super) fn add(&mut self, part: &Message) {
        match &part.reply {
            Some(ack) => {
                let size = part.subject.len() + ack.len() + part.size();
                self.largest_delivery = self.largest_delivery.max(size);
            }
            None => self.largest_reply = self.largest_reply.max(part.size()),
        }
    }

    /// The whole answer has arrived.
    pub(super) fn finish(mut self) {
        let answered = self.answered.take();
        // Those who wait for the space should find the size noted.
        drop(self);
        if let Some(answered) = answered {
            let _ = answered.send(());
        }
    }
}

impl Drop for Reservation {
    /// A get without an answer counts as a read too, or every get on a server that is down would
    /// take the space of the largest message.
    fn drop(&mut self) {
        let (reply, delivery) = (self.largest_reply, self.largest_delivery);
        if !self.is_get && delivery == 0 && reply < SMALLEST_RESERVED_GET {
            return;
        }
        (self.answers).note(self.stream, reply.max(encoded(delivery)), |known| {
            known.is_read |= self.is_get;
            if delivery > 0 {
                known.last_pulled = delivery;
            }
        });
    }
}

/// A pull that waits, until it is dropped.
pub(crate) struct WaitingPull {
    /// The largest message that it may be sent.
    pub(crate) max_bytes: usize,
    answers: Arc<Answers>,
    key: (u64, u64),
}

impl Drop for WaitingPull {
    fn drop(&mut self) {
        self.answers.waiting.lock().remove(self.key);
    }
}

#[derive(Default)]
struct WaitingPulls {
    count: usize,
    /// By stream and consumer.
    counts: HashMap<(u64, u64), usize>,
    /// How many of a stream's consumers have one.
    consumers: HashMap<u64, usize>,
}

impl WaitingPulls {
    /// The n-th pull gets an n-th of this, so their sum grows only with the logarithm of n.
    const FIRST_BYTES: usize = 2 * MIB;
    /// A message that is too large wakes all of a consumer's pulls, so it should be rare.
    const USUAL_BYTES: usize = 64 * KIB;
    const LEAST_BYTES: usize = 2 * KIB;

    /// Returns the pull's `max_bytes`. One publish goes to all of a stream's consumers at once, so
    /// their number lowers it further than the number of pulls does.
    fn add(&mut self, key: (u64, u64)) -> usize {
        let pulls = self.counts.entry(key).or_default();
        let consumers = self.consumers.entry(key.0).or_default();
        *consumers += usize::from(*pulls == 0);
        *pulls += 1;
        self.count += 1;
        let among_pulls = (Self::FIRST_BYTES / self.count).max(Self::USUAL_BYTES);
        among_pulls.min((Self::FIRST_BYTES / *consumers).max(Self::LEAST_BYTES))
    }

    fn remove(&mut self, key: (u64, u64)) {
        self.count -= 1;
        if count_down(&mut self.counts, key) {
            count_down(&mut self.consumers, key.0);
        }
    }
}

/// Returns whether that was the last.
fn count_down<Key: Eq + std::hash::Hash>(counts: &mut HashMap<Key, usize>, key: Key) -> bool {
    let left = counts.remove(&key).unwrap_or(1) - 1;
    counts.extend((left > 0).then_some((key, left)));
    left == 0
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    #[test]
    fn an_org_takes_half_of_a_budget_and_large_answers_leave_space_for_small_ones() {
        let answers = Answers::new();
        let take = |org, bytes| answers.acquire(Some(org), bytes).now_or_never();
        let held = [1, 2].map(|org| Vec::from_iter(std::iter::from_fn(|| take(org, 4 * MIB))));
        assert_eq!(held.each_ref().map(Vec::len), [3, 3]);
        assert!(take(3, MIB).is_none() && take(3, 16 * KIB).is_some());
        drop(held);
        assert!(take(3, 64 * MIB).is_some());
    }

    #[test]
    fn a_get_reserves_the_largest_message_until_its_stream_has_been_read() {
        let answers = Answers::new();
        let get = || answers.acquire_for_get(None, "s", 8 * MIB).now_or_never();
        let first = get().expect("at once").expect("permits");
        assert!(get().is_none());
        drop((first, answers.reserve("s", None, async {}).for_get()));
        assert!(get().expect("at once").is_none());

        answers.note_write("s", &Message::new("a", vec![0; 2 * MIB]));
        assert_eq!(Vec::from_iter(std::iter::from_fn(get)).len(), 4);
    }

    #[test]
    fn the_pulls_of_a_thousand_groups_wait_for_a_few_mebibytes_together() {
        let answers = Answers::new();
        let wait = |group: usize| answers.add_waiting_pull("s", &group.to_string());
        let pulls = Vec::from_iter((0..1000).map(wait));
        assert!(pulls.iter().map(|pull| pull.max_bytes).sum::<usize>() < 16 * MIB);
        assert_eq!(answers.add_waiting_pull("t", "c").max_bytes, 64 * KIB);
        drop(pulls);
        assert_eq!(wait(0).max_bytes, 2 * MIB);
        let waiting = answers.waiting.lock();
        assert!(waiting.counts.is_empty() && waiting.consumers.is_empty());
    }
}
