//! The tenants' NATS port, by the bytes. Real clients use it in `async_nats.rs` and in `interop/`.

mod bounds;
mod escapes;
mod login;
mod messaging;
mod requests;
mod rights;
mod streams;
mod websocket;

use super::*;

async fn start_with(config: &str) -> (Server, Client) {
    let server = Server::builder()
        .with_nats_port()
        .config(config)
        .start()
        .await;
    let tenant = server.tenant();
    (server, tenant)
}

/// A server, a tenant with every right, and its connection.
async fn connected() -> (Server, Client, RawNats) {
    let (server, tenant) = start_with("").await;
    let client = RawNats::connect(&server, &tenant).await;
    (server, tenant, client)
}

async fn connect_narrowed(server: &Server, parent: &Client, asked: Value) -> RawNats {
    RawNats::connect(server, &narrowed(parent, asked).await).await
}

fn denied(verb: &str, subject: &str) -> Frame {
    Frame::Error(format!("Permissions Violation for {verb} to {subject:?}"))
}

/// A stream on `<name>.>`, with `settings` on top.
fn stream_config(name: &str, settings: Value) -> Value {
    let mut config = json!({"name": name, "subjects": [format!("{name}.>")], "allow_direct": true});
    (config.as_object_mut().unwrap()).extend(settings.as_object().unwrap().clone());
    config
}

async fn add_stream(client: &mut RawNats, name: &str, settings: Value) -> Value {
    client
        .api(
            &format!("STREAM.CREATE.{name}"),
            stream_config(name, settings),
        )
        .await
}

/// As clients make one.
fn bucket_config(name: &str) -> Value {
    json!({
        "name": format!("KV_{name}"), "subjects": [format!("$KV.{name}.>")], "discard": "new",
        "max_msgs_per_subject": 1, "allow_direct": true, "allow_rollup_hdrs": true, "deny_delete": true,
    })
}

async fn add_bucket(client: &mut RawNats, name: &str) {
    client
        .api(&format!("STREAM.CREATE.KV_{name}"), bucket_config(name))
        .await;
}

fn object_store_config(name: &str) -> Value {
    let subjects = [format!("$O.{name}.C.>"), format!("$O.{name}.M.>")];
    json!({"name": format!("OBJ_{name}"), "subjects": subjects, "allow_rollup_hdrs": true})
}

/// The operation and the body that create a consumer.
fn consumer(stream: &str, name: &str, config: Value) -> (String, Value) {
    let body = json!({"stream_name": stream, "config": config});
    (format!("CONSUMER.CREATE.{stream}.{name}"), body)
}

async fn add_consumer(client: &mut RawNats, stream: &str, name: &str, config: Value) -> Value {
    let (operation, body) = consumer(stream, name, config);
    client.api(&operation, body).await
}

async fn add_worker(client: &mut RawNats, stream: &str) {
    let config = json!({"durable_name": "worker", "ack_policy": "explicit"});
    add_consumer(client, stream, "worker", config).await;
}

/// Publishes a message that must be stored, and returns its sequence.
async fn store(client: &mut RawNats, subject: &str, headers: &[&str], body: &str) -> u64 {
    let receipt = client.request(subject, headers, body).await.json();
    assert!(receipt["error"].is_null(), "{receipt}");
    receipt["seq"].as_u64().unwrap()
}

/// The status and the JetStream code with which a stored publish is refused.
async fn not_stored(client: &mut RawNats, subject: &str, headers: &[&str], body: &str) -> [u64; 2] {
    let receipt = client.request(subject, headers, body).await.json();
    ["code", "err_code"].map(|field| {
        (receipt["error"][field].as_u64()).unwrap_or_else(|| panic!("{headers:?}: {receipt}"))
    })
}

const FORBIDDEN: [u64; 2] = [403, 10003];
const BAD_REQUEST: [u64; 2] = [400, 10003];

/// A client of the platform, on the broker port. On a cluster it is on any server.
async fn platform_request(
    server: &Server,
    subject: String,
    body: &'static str,
) -> async_nats::Message {
    let platform = server.nats().await;
    eventually("interest to spread", async || {
        platform.request(subject.clone(), body.into()).await.ok()
    })
    .await
}
