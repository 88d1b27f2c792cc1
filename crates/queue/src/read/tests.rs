//! Readers on a real node. What they cost is counted in requests on the bus and copies in memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use buslane_bus::{Org, Purge, dial};
use buslane_node::{Config, Node, Subscription};
use futures_util::FutureExt as _;
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::task::{JoinHandle, unconstrained, yield_now};
use tokio_util::sync::CancellationToken;

use super::fetch::{ORG_READ_BYTES, PAGE_BYTES};
use super::{Page, cache};
use crate::topics::Topic;
use crate::{Error, MAX_WAIT, NewMessage, Offset, Queue, TopicName, TopicSettings};

const READERS: usize = 300;
/// More than a few reads and the topic's maintenance take, and far fewer than one for each reader.
const FEW_REQUESTS: usize = 30;
const MEBIBYTE: usize = 1 << 20;

struct Fixture {
    node: Node,
    _directory: TempDir,
    queue: Queue,
    org: Org,
    name: TopicName,
}

/// Counts the requests on the bus whose subjects hold some text.
struct Requests(Subscription, String);

impl Requests {
    fn take(&mut self) -> usize {
        let seen = std::iter::from_fn(|| self.0.try_recv());
        seen.filter(|one| one.subject.contains(&self.1)).count()
    }
}

async fn start_queue(node: &Node) -> Queue {
    let bus = dial(node.handle()).await.expect("an embedded bus");
    Queue::start(bus, &[7; 32], CancellationToken::new())
}

impl Fixture {
    async fn start() -> Self {
        let directory = TempDir::new().expect("a directory");
        let node = Node::start(Config::new(directory.path())).expect("a node");
        let fixture = Self {
            queue: start_queue(&node).await,
            node,
            _directory: directory,
            org: buslane_bus::org("acme").expect("valid"),
            name: TopicName::new("jobs").expect("valid"),
        };
        let settings = TopicSettings::default();
        let made = (fixture.queue).put_topic(&fixture.org, &fixture.name, settings);
        made.await.expect("a topic");
        fixture
    }

    async fn topic(&self) -> Arc<Topic> {
        let topic = self.queue.find(&self.org, &self.name).await;
        topic.expect("readable").expect("present")
    }

    fn requests_of_all(&self) -> Subscription {
        let all = self.node.handle().subscribe("$JS.API.>", None);
        all.expect("subscribed")
    }

    async fn requests(&self) -> Requests {
        let stream = self.topic().await.stream.as_str().to_owned();
        Requests(self.requests_of_all(), stream)
    }

    async fn publish(&self, payload: impl Into<Vec<u8>>) {
        let message = NewMessage::new(payload.into());
        let receipt = self.queue.publish(&self.org, &self.name, message).await;
        receipt.expect("stored");
    }

    async fn try_read(&self, after: Offset, limit: usize) -> Result<Page, Error> {
        (self
            .queue
            .read(&self.org, &self.name, after, limit, Duration::ZERO))
        .await
    }

    async fn read(&self, after: Offset, limit: usize) -> Page {
        self.try_read(after, limit).await.expect("a page")
    }

    /// A long poll in a task of its own.
    fn poll(&self, after: Offset) -> JoinHandle<Result<Page, Error>> {
        let (queue, org, name) = (self.queue.clone(), self.org.clone(), self.name.clone());
        tokio::spawn(async move { queue.read(&org, &name, after, 100, MAX_WAIT).await })
    }

    async fn until_waiting(&self, count: usize) {
        let waiting = || -> usize {
            let watches = self.queue.0.readers.watches.values();
            (watches.iter().map(|watch| watch.state.lock().waiters.len())).sum()
        };
        let wait = async {
            while waiting() != count {
                yield_now().await;
            }
        };
        let waited = tokio::time::timeout(MAX_WAIT, wait).await;
        waited.expect("the readers to wait");
    }
}

fn payloads(page: &Page) -> Vec<&str> {
    let bytes = page.messages.iter().map(|one| one.payload.as_bytes());
    (bytes.map(|bytes| str::from_utf8(bytes).expect("text"))).collect()
}

async fn page_of(poll: JoinHandle<Result<Page, Error>>) -> Page {
    poll.await.expect("no panic").expect("a page")
}

#[tokio::test]
async fn waiting_readers_share_one_read_and_one_copy_of_the_payload() {
    let fixture = Fixture::start().await;
    let mut requests = fixture.requests().await;
    let polls = Vec::from_iter((0..READERS).map(|_| fixture.poll(Offset::default())));
    fixture.until_waiting(READERS).await;
    fixture.publish(vec![b'x'; MEBIBYTE]).await;

    let pages = join_all(polls.into_iter().map(page_of)).await;
    let address = |page: &Page| page.messages[0].payload.as_bytes().as_ptr();
    assert_eq!(HashSet::<_>::from_iter(pages.iter().map(address)).len(), 1);
    assert!((1..FEW_REQUESTS).contains(&requests.take()));
}

#[tokio::test]
async fn followers_at_different_places_share_a_page_and_its_encoding() {
    let fixture = Fixture::start().await;
    for payload in ["a", "b", "c"] {
        fixture.publish(payload).await;
    }
    let history = fixture.read(Offset::default(), 3).await.messages;
    let mut encodings = 0;
    let cases = [
        (Offset::default(), 3, "abc"),
        (history[0].offset, 1, "b"),
        (history[1].offset, 3, "c"),
        (history[2].offset, 3, ""),
    ];
    for (after, limit, expected) in cases {
        let mut follower = fixture.queue.follow(&fixture.org, &fixture.name, after);
        let messages = follower.next(limit, Duration::ZERO).await.expect("read");
        let encoded = messages.encode(
            "plain",
            |buffer, message| buffer.extend(message.payload.as_bytes()),
            |buffer| {
                encodings += 1;
                buffer.into()
            },
        );
        assert_eq!(encoded, expected);
    }
    assert_eq!(encodings, 1);
}

#[tokio::test]
async fn idle_followers_make_no_requests_of_their_own() {
    let fixture = Fixture::start().await;
    let mut requests = fixture.requests().await;
    let idle = async |_| {
        let mut follower = (fixture.queue).follow(&fixture.org, &fixture.name, Offset::default());
        yield_now().await;
        for _ in 0..10 {
            let messages = follower.next(1, Duration::from_millis(5)).await;
            assert!(messages.expect("read").as_slice().is_empty());
        }
    };
    join_all((0..READERS).map(idle)).await;
    assert!((1..FEW_REQUESTS).contains(&requests.take()));
}

#[tokio::test]
async fn idle_followers_share_the_lookup_of_an_expired_record() {
    let fixture = Fixture::start().await;
    let (queue, org, name) = (&fixture.queue, &fixture.org, &fixture.name);
    let follow = |_| queue.follow(org, name, Offset::default());
    let mut followers = Vec::from_iter((0..READERS).map(follow));
    for follower in &mut followers {
        follower.next(1, Duration::ZERO).await.expect("read");
    }
    let expired = queue.next_change(org, name);
    let settings = TopicSettings {
        max_bytes: Some(1 << 30),
        ..TopicSettings::default()
    };
    let elsewhere = start_queue(&fixture.node).await;
    let changed = elsewhere.put_topic(org, name, settings).await;
    changed.expect("changed");
    let expired = tokio::time::timeout(MAX_WAIT, expired).await;
    expired.expect("the change to be announced");

    let mut requests = Requests(fixture.requests_of_all(), org.to_string());
    for mut follower in followers {
        tokio::spawn(async move { follower.next(1, MAX_WAIT).await.map(drop) });
    }
    fixture.until_waiting(READERS).await;
    assert!((1..FEW_REQUESTS).contains(&requests.take()));
}

#[tokio::test]
async fn other_tasks_run_between_the_readers_of_a_large_message() {
    let fixture = Fixture::start().await;
    let served = Arc::new(AtomicUsize::new(0));
    let spawn_readers = || {
        for _ in 0..READERS {
            let (queue, served) = (&fixture.queue, served.clone());
            let mut follower = queue.follow(&fixture.org, &fixture.name, Offset::default());
            tokio::spawn(async move {
                let messages = follower.next(1, MAX_WAIT).await.expect("read");
                served.fetch_add(messages.as_slice().len(), SeqCst);
            });
        }
    };
    let most_in_one_turn = |total: usize| {
        let served = served.clone();
        let observer = tokio::spawn(async move {
            let (mut before, mut most) = (served.load(SeqCst), 0);
            while before < total {
                yield_now().await;
                let now = served.load(SeqCst);
                (before, most) = (now, most.max(now - before));
            }
            most
        });
        tokio::time::timeout(MAX_WAIT, observer).map(|most| most.expect("served").expect("joined"))
    };

    spawn_readers();
    fixture.until_waiting(READERS).await;
    let of_waiters = most_in_one_turn(READERS);
    fixture.publish(vec![b'x'; MEBIBYTE]).await;
    assert!(of_waiters.await <= 4);

    let of_replayers = most_in_one_turn(2 * READERS);
    spawn_readers();
    assert!(of_replayers.await <= 4);
}

#[tokio::test]
async fn an_org_has_few_reads_under_way_and_delays_no_other_org() {
    let fixture = Fixture::start().await;
    let (other, message) = (buslane_bus::org("other").expect("valid"), "theirs");
    let publish = (fixture.queue).publish(&other, &fixture.name, NewMessage::new(message));
    publish.await.expect("stored");
    let (topic, mut requests) = (fixture.topic().await, fixture.requests().await);

    // Each read is polled once, so those that reach the bus stay under way.
    let read = |sequence| Box::pin(fixture.read(topic.offset(sequence), 1));
    let mut reads = Vec::from_iter((0..READERS as u64).rev().map(read));
    reads.retain_mut(|read| unconstrained(read).now_or_never().is_none());
    let finished = READERS - reads.len();
    let allowed = ORG_READ_BYTES / (PAGE_BYTES + fixture.queue.0.bus.max_payload());
    assert!((1..=allowed + finished).contains(&requests.take()));

    let theirs = (fixture.queue).read(&other, &fixture.name, Offset::default(), 1, MAX_WAIT);
    assert_eq!(payloads(&theirs.await.expect("a page")), [message]);
    join_all(reads).await;
    assert!(fixture.queue.0.readers.orgs.values().is_empty());
}

#[tokio::test]
async fn the_cache_keeps_to_its_size_however_much_is_read() {
    let fixture = Fixture::start().await;
    let (mut after, mut first) = (Offset::default(), None);
    for _ in 0..cache::MAX_BYTES / (4 * MEBIBYTE) + 1 {
        fixture.publish(vec![b'x'; 4 * MEBIBYTE]).await;
        after = fixture.read(after, 1).await.next;
        let cache = fixture.queue.0.readers.cache.lock();
        assert!((4 * MEBIBYTE..=cache::MAX_BYTES).contains(&cache.bytes));
        first = first.or(Some(after));
    }
    let evicted = fixture.read(Offset::default(), 1).await;
    assert_eq!(Some(evicted.next), first);
}

#[tokio::test]
async fn a_cached_page_hides_no_publish_and_shows_nothing_that_is_gone() {
    let fixture = Fixture::start().await;
    let elsewhere = start_queue(&fixture.node).await;
    let publish_elsewhere = async |payload: &'static str| {
        let publish = elsewhere.publish(&fixture.org, &fixture.name, NewMessage::new(payload));
        publish.await.expect("stored");
    };
    let all = async || payloads(&fixture.read(Offset::default(), 100).await).concat();
    assert_eq!(all().await, "");
    publish_elsewhere("a").await;
    assert_eq!(all().await, "a");
    publish_elsewhere("b").await;
    assert_eq!(payloads(&fixture.read(Offset::default(), 1).await), ["a"]);
    assert_eq!(all().await, "ab");

    let topic = fixture.topic().await;
    let purge = (fixture.queue.jetstream()).purge(&topic.stream, None, Purge::Keep(1));
    purge.await.expect("purged");
    assert_eq!(all().await, "b");

    let deleted = elsewhere.delete_topic(&fixture.org, &fixture.name).await;
    deleted.expect("deleted");
    let gone = fixture.try_read(Offset::default(), 100).await;
    assert_eq!(gone, Err(Error::TopicNotFound));
    publish_elsewhere("c").await;
    assert_eq!(all().await, "c");
}

#[tokio::test]
async fn a_waiter_gets_a_message_whose_signal_was_lost_and_one_further_on_keeps_waiting() {
    let fixture = Fixture::start().await;
    let topic = fixture.topic().await;
    let (near, far) = (fixture.poll(topic.offset(0)), fixture.poll(topic.offset(1)));
    fixture.until_waiting(2).await;
    let unsignalled = buslane_bus::Outgoing::new(topic.main.clone(), "a");
    let publish = fixture
        .queue
        .jetstream()
        .publish(&topic.stream, unsignalled);
    publish.await.expect("stored");
    assert_eq!(payloads(&page_of(near).await), ["a"]);
    fixture.publish("b").await;
    assert_eq!(payloads(&page_of(far).await), ["b"]);
}

#[tokio::test]
async fn a_waiter_learns_that_its_topic_was_deleted_and_a_dropped_one_leaves_nothing() {
    let fixture = Fixture::start().await;
    let [kept, dropped] = [(); 2].map(|()| fixture.poll(Offset::default()));
    fixture.until_waiting(2).await;
    dropped.abort();
    fixture.until_waiting(1).await;
    let deleted = fixture.queue.delete_topic(&fixture.org, &fixture.name);
    deleted.await.expect("deleted");
    assert_eq!(kept.await.expect("no panic"), Err(Error::TopicNotFound));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn followers_of_every_pace_get_each_message_once_and_in_order() {
    const MESSAGES: usize = 400;
    let fixture = Fixture::start().await;
    let follow = |limit: usize| {
        let mut follower = (fixture.queue).follow(&fixture.org, &fixture.name, Offset::default());
        let wait = [MAX_WAIT, Duration::from_millis(1)][limit % 2];
        tokio::spawn(async move {
            let mut expected = 0;
            while expected < MESSAGES {
                let messages = follower.next(limit, wait).await.expect("read");
                assert!(messages.as_slice().len() <= limit);
                for message in messages.as_slice() {
                    assert_eq!(message.payload.as_bytes(), expected.to_string().as_bytes());
                    expected += 1;
                }
            }
        })
    };
    let mut followers = Vec::new();
    for index in 0..MESSAGES {
        if index % 20 == 0 {
            followers.push(follow(index / 20 + 1));
        }
        fixture.publish(index.to_string()).await;
    }
    let finished = tokio::time::timeout(MAX_WAIT, join_all(followers)).await;
    for follower in finished.expect("all to finish") {
        follower.expect("no gap or repeat");
    }
}
