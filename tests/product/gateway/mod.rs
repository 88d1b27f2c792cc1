//! What keeps tenants, and one tenant's customers, from hurting each other: tokens, quotas and limits.

mod bounds;
mod deletion;
mod kafka;
mod keys;
mod measuring;
mod nats_port;
mod orgs;
mod overdraft;
mod quotas;
mod resident;
mod routes;
mod sqs;
mod telemetry;
mod tokens;

use std::net::TcpListener;
use std::process::Command;

use crate::harness::*;

const SECRET: &str = "hunter2";

/// A command as the operator would run it for this server: in its directory, and told of its bus
/// only if that is a cluster.
fn operator(server: &Server, args: &[&str]) -> Command {
    let mut command = buslane();
    command.current_dir(server.directory()).args(args);
    if on_cluster() {
        command.env("BUSLANE_BUS_URL", &server.bus);
    }
    command
}

/// Asserts success, and returns stdout.
async fn run(server: &Server, args: &[&str]) -> String {
    let mut process = Process::spawn(&mut operator(server, args));
    assert!(process.exit().await.success(), "{}", process.stderr());
    process.stdout().trim().to_owned()
}

async fn narrowed(parent: &Client, asked: Value) -> Client {
    let minted = parent.post("/v1/token", asked).await.expect(200);
    parent.with_token(minted["token"].as_str().unwrap())
}

async fn publish(client: &Client, topic: &str, payload: &str) -> Reply {
    let body = json!({"topic": topic, "payload": payload});
    client.post("/v1/queue/publish", body).await
}

async fn consume(client: &Client, topic: &str, wait_ms: u64) -> Reply {
    let body = json!({"topic": topic, "waitMs": wait_ms});
    client.post("/v1/queue/consume", body).await
}

async fn lease(client: &Client, topic: &str) -> Value {
    let token =
        consume(client, topic, 30_000).await.expect(200)["messages"][0]["deliveryToken"].take();
    assert!(token.is_string());
    token
}

async fn usage(client: &Client) -> Value {
    client.get("/v1/usage").await.expect(200)["usage"].take()
}

async fn start(quotas: &str) -> (Server, Client) {
    let server = with_triggers()
        .config(format!("[quotas]\n{quotas}"))
        .start()
        .await;
    let tenant = server.tenant();
    (server, tenant)
}

#[track_caller]
fn assert_over(reply: Reply, quota: &str) {
    let problem = reply.expect(429);
    assert_eq!(problem["code"], "quota_exceeded");
    assert!(
        problem["detail"].as_str().unwrap().contains(quota),
        "{problem}"
    );
}

async fn send(client: &Client, subject: &str, bytes: usize) -> Reply {
    let body = json!({"subject": subject, "data": "x".repeat(bytes)});
    client.post("/v1/pubsub/publish", body).await
}

async fn make_stream(client: &Client, name: &str, storage: &str) -> Reply {
    client
        .post("/v1/mq/stream", json!({"name": name, "storage": storage}))
        .await
}

async fn used(client: &Client, quota: &str) -> u64 {
    usage(client).await[quota].as_u64().unwrap()
}

/// A port of the test's own, for triggers that are paused and never call it.
struct Target(TcpListener);

impl Target {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn trigger_on(&self, topic: &str) -> Value {
        let url = format!("http://{}/{SECRET}", self.0.local_addr().unwrap());
        json!({"topic": topic, "target": {"kind": "webhook", "url": url}, "paused": true})
    }
}

fn with_triggers() -> Builder {
    Server::builder().args(["--allow-target", "127.0.0.1/32"])
}

/// Gives an org one of everything, all called `app` and holding [`SECRET`]. Returns a delivery token.
async fn populate(owner: &Client, target: &Target) -> Value {
    let (stream, topic) = ("/v1/mq/stream", "/v1/queue/topic/app");
    owner.post(stream, json!({"name": "app"})).await.expect(201);
    let consumer = json!({"durable_name": "app", "description": SECRET});
    owner
        .post("/v1/mq/stream/app/consumer", consumer)
        .await
        .expect(201);
    let message = json!({"subject": "app", "data": SECRET});
    owner.post("/v1/pubsub/publish", message).await.expect(200);
    owner.post("/v1/kv/app", json!({})).await.expect(201);
    owner
        .put("/v1/kv/app/app", json!({"value": SECRET}))
        .await
        .expect(200);
    owner
        .put(&format!("{topic}.dlq"), json!({}))
        .await
        .expect(200);
    owner
        .put(
            &format!("{topic}/group/default"),
            json!({"leaseMs": 3_600_000}),
        )
        .await
        .expect(200);
    owner
        .put("/v1/queue/trigger/app", target.trigger_on("app"))
        .await
        .expect(200);
    let schedule = json!({"cron": "@daily", "topic": "app", "payload": SECRET, "paused": true});
    (owner.put("/v1/queue/schedule/app", schedule).await).expect(200);
    publish(owner, "app", SECRET).await.expect(200);
    lease(owner, "app").await
}
