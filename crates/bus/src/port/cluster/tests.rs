//! Taking turns on a connection to a real nats-server. The server is paused while messages queue
//! up, so what is counted does not depend on anyone's speed.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::pin::pin;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use buslane_wire::jetstream::{AckPolicy, ConsumerConfig, StorageType, StreamConfig};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;

use crate::port::{Port, random_word};
use crate::{
    Bus, Cluster, ConsumerName, Filter, Get, Outgoing, Pull, StreamName, dial, org, qualify,
};

const KIB: usize = 1024;

struct Server {
    process: Child,
    directory: PathBuf,
}

impl Server {
    async fn start() -> (Self, Bus) {
        let program = std::env::var_os("NATS_SERVER").expect("NATS_SERVER names a nats-server");
        let directory = std::env::temp_dir().join(random_word().unwrap());
        let mut command = Command::new(program);
        command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]);
        let process = command
            .arg(&directory)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut server = Self { process, directory };
        let log = BufReader::new(server.process.stderr.as_mut().unwrap()).lines();
        let address = log
            .map(Result::unwrap)
            .find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()));
        let url = format!("nats://{}", address.expect("the server listens"));
        (server, dial(Cluster::new(url)).await.unwrap())
    }

    /// Polls `work` once while the server is paused, and then lets both go on.
    async fn queue_up<T>(&self, work: impl Future<Output = T>) -> T {
        let signal = |name| {
            let script = format!("kill -{name} {}", self.process.id());
            assert!(
                Command::new("sh")
                    .args(["-c", &script])
                    .status()
                    .unwrap()
                    .success()
            );
        };
        let mut work = pin!(unconstrained(work));
        signal("STOP");
        assert!(work.as_mut().now_or_never().is_none());
        signal("CONT");
        work.await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

/// Makes a stream that captures the subject `s` of each of these orgs, and belongs to the first.
async fn stream(bus: &Bus, orgs: &[&str]) -> StreamName {
    let name = qualify(&org(orgs[0]).unwrap(), "S").unwrap();
    let filter = |name: &&str| qualify(&org(name).unwrap(), "s").unwrap();
    let subjects: Vec<Filter> = orgs.iter().map(filter).collect();
    let config = StreamConfig {
        storage: StorageType::Memory,
        ..StreamConfig::default()
    };
    (bus.jetstream()
        .create_stream(&name, &subjects, config)
        .await)
        .unwrap();
    name
}

fn message(owner: &str, subject: &str, size: usize) -> Outgoing {
    Outgoing::new(
        qualify(&org(owner).unwrap(), subject).unwrap(),
        vec![0; size],
    )
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_quiet_orgs_publish_overtakes_a_flood_that_keeps_its_order() {
    let (server, bus) = Server::start().await;
    // One stream for both, so that its sequences give the order on the connection.
    let (stream, jetstream) = (stream(&bus, &["quiet", "flood"]).await, bus.jetstream());
    let flood = jetstream.publish_batch(&stream, vec![message("flood", "s", 16 * KIB); 500]);
    let quiet = jetstream.publish(&stream, message("quiet", "s", 10));
    let (flood, quiet) = server
        .queue_up(futures_util::future::join(flood, quiet))
        .await;
    let place = quiet.unwrap().seq;
    assert!(place <= 34, "{place}");
    assert!(
        flood
            .into_iter()
            .map(|receipt| receipt.unwrap().seq)
            .is_sorted()
    );

    let flood = join_all((0..500).map(|_| bus.publish(message("flood", "s", 16 * KIB))));
    let quiet = jetstream.publish(&stream, message("quiet", "s", 10));
    let (flood, quiet) = server
        .queue_up(futures_util::future::join(flood, quiet))
        .await;
    let place = quiet.unwrap().seq - 501;
    assert!(place <= 40 && flood.iter().all(Result::is_ok), "{place}");
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_quiet_orgs_answer_does_not_wait_behind_a_flood_of_large_ones() {
    let (server, bus) = Server::start().await;
    let jetstream = &bus.jetstream();
    let (flood, quiet) = (
        &stream(&bus, &["flood"]).await,
        &stream(&bus, &["quiet"]).await,
    );
    for (stream, owner, size) in [(flood, "flood", 128 * KIB), (quiet, "quiet", 10)] {
        (jetstream.publish(stream, message(owner, "s", size)).await).unwrap();
        jetstream.get(stream, Get::Sequence(1)).await.unwrap();
    }
    let read = |stream| async move {
        let found = jetstream.get(stream, Get::Sequence(1)).await;
        found.unwrap().unwrap().data.len()
    };
    let reads = std::iter::repeat_n(flood, 100).chain([quiet]).map(read);
    let sizes: Vec<usize> = server
        .queue_up(FuturesUnordered::from_iter(reads).collect())
        .await;
    let place = sizes.iter().position(|size| *size == 10).unwrap();
    assert!(place <= 30, "{place}");
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn parked_pulls_and_requests_hold_no_share() {
    const PARKED: usize = 300;
    let (_server, bus) = Server::start().await;
    let (jetstream, wait) = (bus.jetstream(), Duration::from_secs(60));
    let (stream, consumer) = (
        stream(&bus, &["acme"]).await,
        ConsumerName::new("c").unwrap(),
    );
    let config = ConsumerConfig {
        ack_policy: AckPolicy::Explicit,
        ..ConsumerConfig::default()
    };
    (jetstream
        .create_consumer(&stream, &consumer, &[], config)
        .await)
        .unwrap();
    let filter = qualify(&org("acme").unwrap(), "service").unwrap();
    let mut service = bus.subscribe(&filter, None).await.unwrap();
    let pull = Pull {
        batch: 1,
        max_bytes: KIB,
        wait,
    };
    let pulls = join_all((0..PARKED).map(|_| jetstream.pull(&stream, &consumer, pull)));
    let requests =
        join_all((0..PARKED).map(|_| bus.request(message("acme", "service", KIB), wait)));
    let Port::Cluster(remote) = &*bus.0 else {
        unreachable!()
    };
    let until_all_wait_without_a_share = async {
        for _ in 0..PARKED {
            service.recv().await.unwrap();
        }
        let connection = remote.connection().unwrap();
        loop {
            let info = jetstream.consumer_info(&stream, &consumer).await.unwrap();
            if info.num_waiting as usize == PARKED
                && connection.turns.window.lock().share_count() == 0
            {
                break;
            }
        }
    };
    tokio::select! {
        _ = pulls => panic!("the pulls ended first"),
        _ = requests => panic!("the requests ended first"),
        () = until_all_wait_without_a_share => {}
    }
}
