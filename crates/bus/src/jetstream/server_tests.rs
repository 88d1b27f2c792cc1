//! The client against real servers, through a relay that counts the bytes that they send it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use buslane_node::{Config, ListenOptions, Node};
use buslane_wire::jetstream::StreamConfig;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::{
    BucketName, Cluster, Filter, HoldingKind, Key, Org, Outgoing, QueueSpace, dial, org, qualify,
};

const LARGE: usize = 500_000;

struct Client {
    jetstream: JetStream,
    received: Arc<AtomicUsize>,
}

impl Client {
    async fn connect(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let received = Arc::<AtomicUsize>::default();
        let counter = Arc::clone(&received);
        tokio::spawn(async move {
            let (near, far) = (
                listener.accept().await?.0,
                TcpStream::connect(server).await?,
            );
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            let ((mut requests, mut near), (mut replies, mut far)) =
                (near.into_split(), far.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut far).await });
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = replies.read(&mut buffer).await? {
                counter.fetch_add(length, Ordering::Relaxed);
                near.write_all(&buffer[..length]).await?;
            }
            std::io::Result::Ok(())
        });
        Self {
            jetstream: dial(Cluster::new(url)).await.unwrap().jetstream(),
            received,
        }
    }

    /// The bytes received since the last call.
    fn take_received(&self) -> usize {
        self.received.swap(0, Ordering::Relaxed)
    }

    async fn stream(&self, owner: &Org) -> StreamName {
        let (stream, all) = (qualify(owner, "S").unwrap(), [qualify(owner, ">").unwrap()]);
        let config = StreamConfig {
            allow_direct: true,
            ..StreamConfig::default()
        };
        (self.jetstream.create_stream(&stream, &all, config).await).unwrap();
        stream
    }

    async fn publish(&self, owner: &Org, subject: &str, count: usize, size: usize) {
        let message = Outgoing::new(qualify(owner, subject).unwrap(), vec![7; size]);
        let stream = qualify(owner, "S").unwrap();
        for receipt in (self.jetstream.publish_batch(&stream, vec![message; count])).await {
            receipt.unwrap();
        }
    }

    async fn check_all(&self) {
        self.check_peeks().await;
        self.check_peeks_among_small_messages().await;
        self.check_scan_and_purge().await;
        self.check_holdings().await;
        self.check_keys().await;
    }

    /// No page moves a value, and a page after the first moves little more than its keys.
    async fn check_keys(&self) {
        let name: BucketName = qualify(&org("keys").unwrap(), "b").unwrap();
        let (bucket, stream) = (self.jetstream.bucket(name.clone()), name.stream());
        bucket.create(BucketConfig::default()).await.unwrap();
        let key = |number: usize| Key::new(&format!("k{number:05}")).unwrap();
        for batch in 0..10_usize {
            let put = |number: usize| Outgoing::new(name.subject(&key(number * 10 + batch)), "v");
            let puts = (0..1000).map(put).collect();
            for receipt in self.jetstream.publish_batch(&stream, puts).await {
                receipt.unwrap();
            }
        }
        for number in 0..20 {
            bucket.put(&key(number), vec![7; LARGE]).await.unwrap();
        }
        self.take_received();
        let first = bucket.keys("", "", 2).await.unwrap();
        assert_eq!(first.keys, ["k00000", "k00001"]);
        assert!(self.take_received() < 10 * LARGE);

        bucket.delete(&key(5002)).await.unwrap();
        self.take_received();
        let later = bucket.keys("k05", "k05000", 2).await.unwrap();
        assert_eq!(later.keys, ["k05001", "k05003"]);
        assert!(self.take_received() < 10_000);
        assert_eq!(self.jetstream.consumer_names(&stream).await.unwrap(), []);
    }

    async fn check_peeks(&self) {
        let (owner, jetstream) = (&org("peeks").unwrap(), &self.jetstream);
        let stream = &self.stream(owner).await;
        let [a, b, none, any] =
            ["a", "b", "c", "*"].map(|one| qualify::<Filter>(owner, one).unwrap());
        for (subject, removed) in [
            ("a", 0),
            ("a", 0),
            ("a", 0),
            ("b", 2),
            ("a", 0),
            ("b", 6),
            ("a", 1),
        ] {
            self.publish(owner, subject, 1, LARGE).await;
            if removed > 0 {
                jetstream.delete_message(stream, removed).await.unwrap();
            }
            let next =
                [&a, &b, &none, &any].map(|filter| [0, 2, 5].map(|from| Get::Next(filter, from)));
            let last = [&a, &b, &none, &any].map(Get::Last);
            for which in (next.into_iter().flatten().chain(last)).chain((0..8).map(Get::Sequence)) {
                let whole = jetstream.get(stream, which).await.unwrap();
                self.take_received();
                let found = jetstream.peek(stream, which).await.unwrap();
                assert!(self.take_received() < 10_000, "{which:?}");
                let expected = whole.map(|message| (message.seq, message.time));
                assert_eq!(
                    found.map(|one| (one.sequence, one.time)),
                    expected,
                    "{which:?}"
                );
            }
        }
        assert_eq!(jetstream.consumer_names(stream).await.unwrap(), []);
        let missing = jetstream
            .peek(&qualify(owner, "T").unwrap(), Get::Last(&a))
            .await;
        assert_eq!(
            missing.unwrap_err().code(),
            Some(ErrorCode::STREAM_NOT_FOUND)
        );
    }

    async fn check_peeks_among_small_messages(&self) {
        let owner = &org("mixed").unwrap();
        let stream = &self.stream(owner).await;
        for (count, size) in [(50, 1), (1, LARGE), (50, 1)] {
            self.publish(owner, "a", count, size).await;
        }
        let filter = &qualify(owner, "a").unwrap();
        self.take_received();
        for _ in 0..10 {
            let found = self.jetstream.peek(stream, Get::Next(filter, 51)).await;
            assert_eq!(found.unwrap().unwrap().sequence, 51);
        }
        assert!(self.take_received() < 2 * LARGE);
    }

    /// Both take a buslane node several requests.
    async fn check_scan_and_purge(&self) {
        let (owner, jetstream) = (&org("bulk").unwrap(), &self.jetstream);
        let stream = &self.stream(owner).await;
        self.publish(owner, "b", 1, 1).await;
        for _ in 0..10 {
            self.publish(owner, "a", 500, 10).await;
        }
        let filter = &qualify(owner, "a").unwrap();
        for (limit, max_bytes) in [(usize::MAX, usize::MAX), (3000, usize::MAX), (9, 1)] {
            let found = jetstream.scan(stream, filter, 1, limit, max_bytes).await;
            let count = limit.min(max_bytes).min(5000);
            assert!((found.unwrap().iter().map(|one| one.seq)).eq((2..).take(count)));
        }
        let purged = jetstream.purge(stream, Some(filter), Purge::Keep(3)).await;
        assert_eq!(purged, Ok(4997));
    }

    async fn check_holdings(&self) {
        let (owner, jetstream) = (&org("acme").unwrap(), &self.jetstream);
        let create_bucket = async |owner: &Org, name: &str| {
            let bucket = jetstream.bucket(qualify(owner, name).unwrap());
            assert_eq!(bucket.create(BucketConfig::default()).await, Ok(true));
        };
        self.stream(owner).await;
        self.publish(owner, "a", 1, 1).await;
        create_bucket(owner, "a").await;
        create_bucket(owner, "z").await;
        let scratch = owner.scratch("x-y").unwrap();
        for namespace in [
            owner,
            &scratch,
            &org("acme2").unwrap().scratch("x").unwrap(),
        ] {
            let space: QueueSpace = qualify(namespace, "q").unwrap();
            let (stream, all) = (space.stream(), [space.filter(">").unwrap()]);
            let created = jetstream.create_stream(&stream, &all, StreamConfig::default());
            created.await.unwrap();
        }
        assert_eq!(jetstream.scratch_namespaces(owner).await, Ok(vec![scratch]));

        self.take_received();
        jetstream.holdings(owner).await.unwrap();
        let alone = self.take_received();
        for number in 0..100 {
            create_bucket(&org("acme-labs").unwrap(), &format!("b{number}")).await;
        }
        self.take_received();
        let held = jetstream.holdings(owner).await.unwrap();
        // nats-server sends the page of names in which the org's own lie.
        let allowed = if jetstream.bus.nats_hints().is_some() {
            3000
        } else {
            100
        };
        assert!(self.take_received() < alone + allowed);
        use HoldingKind::{Bucket, QueueSpace as Space, Stream};
        assert!((held.iter().map(|one| one.kind)).eq([Stream, Space, Bucket, Bucket]));
        assert!((held.iter()).all(|one| one.memory_bytes() == 0 && one.index_bytes() > 0));
    }
}

#[tokio::test]
async fn a_buslane_node_sends_only_what_was_asked_for() {
    let directory = TempDir::new().unwrap();
    let node = Node::start(Config::new(directory.path())).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    node.listen(listener, ListenOptions::default());
    let client = Client::connect(address).await;
    assert!(client.jetstream.bus.nats_hints().is_none());
    client.check_all().await;
    node.shutdown().await;
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
#[ignore = "needs NATS_SERVER"]
async fn nats_server_sends_only_what_was_asked_for() {
    let directory = TempDir::new().unwrap();
    let mut command = Command::new(std::env::var_os("NATS_SERVER").unwrap());
    command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]);
    command.arg(directory.path()).stderr(Stdio::piped());
    let mut server = KillOnDrop(command.spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines();
    let address = log.find_map(|line| {
        let line = line.unwrap();
        Some(line.split_once("client connections on ")?.1.to_owned())
    });
    let client = Client::connect(address.unwrap()).await;
    assert!(client.jetstream.bus.nats_hints().is_some());
    client.check_all().await;
}
