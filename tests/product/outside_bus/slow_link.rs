//! Large answers over a link that is slower than the server. It must never cut the connection.

use std::time::Duration;

use futures_util::TryStreamExt as _;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::publish_all;
use crate::harness::*;

/// Below the default, so that less data shows a fault, and above what one org may have in flight.
const MAX_PENDING: &str = "max_pending: 20MB";
const BYTES_PER_MILLISECOND: usize = 120_000;
const SIZE: usize = 500_000;

struct Rig {
    bus: NatsServer,
    tenant: Client,
    _server: Server,
    _link: AbortOnDropHandle<()>,
}

impl Rig {
    async fn start() -> Self {
        let bus = NatsServer::start(&format!("{MAX_PENDING}\nwrite_deadline: '60s'")).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let address = bus.url.replace("nats://", "");
        let link = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, address.clone()));
            }
        });
        let server = Server::builder().on_bus(&url, 1).start().await;
        Self {
            bus,
            tenant: server.tenant(),
            _server: server,
            _link: AbortOnDropHandle::new(link),
        }
    }

    async fn make_groups(&self, count: usize) {
        for group in 0..count {
            let path = format!("/v1/queue/topic/jobs/group/{group}");
            self.tenant.put(&path, json!({})).await.expect(200);
        }
    }

    async fn publish(&self, count: usize) {
        let payloads = (0..count).map(|_| "x".repeat(SIZE).into());
        publish_all(&self.tenant, "jobs", payloads).await;
    }

    /// The answer to a call that on an overloaded machine may run out of time.
    async fn answer(&self, call: impl AsyncFn(&Client) -> Reply) -> Value {
        eventually("an answer", async || {
            let reply = call(&self.tenant).await;
            self.assert_not_cut();
            (reply.status != 503).then(|| reply.expect(200))
        })
        .await
    }

    async fn consume(&self, group: usize, mut count: usize) {
        let body = json!({"topic": "jobs", "consumerGroup": group.to_string(), "maxMessages": count, "waitMs": 30_000});
        while count > 0 {
            let consume =
                async |tenant: &Client| tenant.post("/v1/queue/consume", body.clone()).await;
            for message in self.answer(consume).await["messages"].as_array().unwrap() {
                assert_eq!(message["payload"].as_str().unwrap().len(), SIZE);
                count = count.saturating_sub(1);
            }
        }
    }

    #[track_caller]
    fn assert_not_cut(&self) {
        let log = self.bus.process.stderr();
        assert!(!log.contains("MaxPending"), "{log}");
    }
}

async fn relay(near: TcpStream, server: String) -> std::io::Result<()> {
    let far = TcpStream::connect(server).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut requests, mut near), (mut replies, mut far)) = (near.into_split(), far.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut requests, &mut far).await });
    let (mut buffer, mut pace) = (
        vec![0; BYTES_PER_MILLISECOND],
        interval(Duration::from_millis(1)),
    );
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let length @ 1.. = replies.read(&mut buffer).await? {
        pace.tick().await;
        near.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn large_consumes_at_once() {
    let rig = Rig::start().await;
    rig.make_groups(8).await;
    rig.publish(12).await;
    join_all((0..8).map(|group| rig.consume(group, 12))).await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn one_publish_for_many_waiting_groups() {
    const GROUPS: usize = 100;
    let rig = Rig::start().await;
    rig.make_groups(GROUPS).await;
    let jetstream = async_nats::jetstream::new(async_nats::connect(&rig.bus.url).await.unwrap());
    let publish_once_all_wait = async {
        until("the long polls", async || {
            let names: Vec<String> = jetstream.stream_names().try_collect().await.unwrap();
            let mut waiting = 0;
            for name in names.iter().filter(|name| name.contains(&rig.tenant.org)) {
                let stream = jetstream.get_stream_no_info(name).await.unwrap();
                let consumers: Vec<_> = stream.consumers().try_collect().await.unwrap_or_default();
                waiting += consumers.iter().map(|info| info.num_waiting).sum::<usize>();
            }
            waiting >= GROUPS
        })
        .await;
        rig.publish(1).await;
    };
    let consumes = join_all((0..GROUPS).map(|group| rig.consume(group, 1)));
    tokio::join!(consumes, publish_once_all_wait);
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn large_values_and_stream_reads_at_once() {
    let rig = &Rig::start().await;
    rig.tenant.post("/v1/kv/b", json!({})).await.expect(201);
    let value = json!({"value": "x".repeat(4 * SIZE)});
    rig.tenant
        .put("/v1/kv/b/k", value.clone())
        .await
        .expect(200);
    let get = |_| rig.answer(async |tenant| tenant.get("/v1/kv/b/k").await);
    for entry in join_all((0..20).map(get)).await {
        assert!(entry["value"] == value["value"]);
    }

    let topics = Vec::from_iter((0..14).map(|topic| format!("t{topic}")));
    for topic in &topics {
        publish_all(&rig.tenant, topic, (0..4).map(|_| "x".repeat(SIZE).into())).await;
    }
    let read = async |topic| {
        let path = format!("/v1/queue/topic/{topic}/message");
        let page = rig.answer(async |tenant| tenant.get(&path).await).await;
        assert_eq!(page["messages"].as_array().unwrap().len(), 4);
    };
    join_all(topics.iter().map(read)).await;
}
