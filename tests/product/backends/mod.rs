//! Backends and bindings, as far as they need no outside broker. `interop/backends` has the rest.

use serde_json::{Value, json};

use crate::harness::*;

/// The node speaks JetStream, so one buslane can be the outside broker of another.
#[cfg(feature = "nats")]
async fn with_broker() -> (Server, Server) {
    let broker = Server::embedded().await;
    let config = "[backends.old]\nkind = 'nats'\nurl = 'env:OLD'\norgs = ['*']\n\
        [quotas.orgs.small]\ndisk_bytes = '100KiB'";
    let builder = Server::builder().embedded().config(config);
    (builder.env("OLD", &broker.bus).start().await, broker)
}

#[cfg(feature = "nats")]
async fn outside_program(broker: &Server) -> async_nats::jetstream::Context {
    let mut jetstream = async_nats::jetstream::new(broker.nats().await);
    jetstream.set_timeout(std::time::Duration::from_secs(60));
    jetstream
}

fn bound_to(backend: &str, direction: &str) -> Value {
    json!({"binding": {"backend": backend, "direction": direction}})
}

#[cfg(feature = "nats")]
#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_nats_backend_logs_in_with_a_token_or_a_credentials_file() {
    use crate::outside_bus::operator_mode::OperatorMode;

    let [own, foreign] = [OperatorMode::new(), OperatorMode::new()];
    let tokens = ["right", "wrong"].map(str::to_owned);
    let files = [own.credentials, foreign.credentials];
    for (broker_config, key, secrets) in [
        ("authorization { token: right }", "token", tokens),
        (&own.server_config, "credentials", files),
    ] {
        let broker = NatsServer::start(broker_config).await;
        for (secret, status) in secrets.iter().zip([200, 503]) {
            let config = format!(
                "[backends.old]\nkind = 'nats'\nurl = '{}'\norgs = ['*']\n{key} = 'file:secret'",
                broker.url
            );
            let builder = Server::builder().embedded().config(config);
            let server = builder.file("secret", secret).start().await;
            let acme = server.tenant();
            let binding = bound_to("old", "out");
            acme.put("/v1/queue/topic/jobs", binding).await.expect(200);
            let message = json!({"topic": "jobs", "payload": 1});
            acme.post("/v1/queue/publish", message).await.expect(status);
        }
    }
}

#[tokio::test]
async fn a_wrong_backend_stops_start_up_and_shows_no_secret() {
    let mut cases = vec![
        ("kind = 'zeromq'\norg = 'a'", "unknown variant `zeromq`"),
        ("kind = 'mqtt'\norg = 'a'\nuri = 'x'", "unknown field `uri`"),
        ("kind = 'mqtt'", "backends.old: give either org"),
        ("kind = 'mqtt'\norg = 'a'\norgs = ['b']", "give either org"),
        ("kind = 'mqtt'\norgs = ['a', '*']", "an org is"),
        (
            "kind = 'mqtt'\norg = 'a'\ntoken = 'hunter2'",
            "takes no token",
        ),
        (
            "kind = 'mqtt'\norg = 'a'\nurl = 'env:ABSENT'",
            "ABSENT is not set",
        ),
    ];
    if cfg!(feature = "mqtt") {
        cases.extend([
            ("kind = 'mqtt'\norg = 'a'", "url is missing"),
            (
                "kind = 'mqtt'\norg = 'a'\nurl = 'amqp://u:hunter2@localhost'",
                "mqtt://HOST:PORT",
            ),
            (
                "kind = 'mqtt'\norg = 'a'\nurl = 'localhost'\nca = 'x'",
                "need a mqtts://",
            ),
            (
                "kind = 'mqtt'\norg = 'a'\nurl = 'mqtts://localhost'\nca = 'x'",
                "no PEM",
            ),
            (
                "kind = 'mqtt'\norg = 'a'\nurl = 'localhost'\nprefix = 'a-b'",
                "prefix is",
            ),
        ]);
    }
    if !cfg!(any(feature = "kafka", feature = "all-backends")) {
        cases.push(("kind = 'kafka'\norg = 'a'", "`--features kafka`"));
    }
    for (table, cause) in cases {
        let builder = Server::builder().config(format!("[backends.old]\n{table}"));
        let log = builder.refusal().await;
        assert!(
            log.contains(cause) && !log.contains("hunter2"),
            "{table}: {log}"
        );
    }
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn a_message_too_large_for_the_topic_stays_with_the_broker() {
    let (server, broker) = with_broker().await;
    let acme = server.tenant_named("acme");
    acme.put("/v1/queue/topic/t", bound_to("old", "in"))
        .await
        .expect(200);
    let outside = outside_program(&broker).await;
    for size in [1, 8 * 1024 * 1024 - 1000] {
        let sent = outside.publish("buslane-acme-t", vec![b'1'; size].into());
        sent.await.unwrap().await.unwrap();
    }
    let topic = eventually("the binding to say why it is stuck", async || {
        let topic = acme.get("/v1/queue/topic/t").await.expect(200);
        let reason = topic["binding"]["lastError"].as_str()?;
        reason.contains("ceiling").then_some(topic)
    })
    .await;
    assert_eq!(topic["messages"], 1);
    let stream = outside.get_stream("buslane-acme-t").await.unwrap();
    until("only the stored message to be confirmed", async || {
        let reader = stream.consumer_info("buslane-acme-t").await.unwrap();
        reader.ack_floor.stream_sequence == 1
    })
    .await;
}

#[cfg(feature = "nats")]
#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_nats_backend_takes_a_token_or_credentials_and_keeps_to_its_limit_on_pulls() {
    let operator = crate::outside_bus::operator_mode::OperatorMode::new();
    let limited = "authorization { token: hunter2 }\n\
        jetstream { store_dir: store, limits { max_request_batch: 2 } }";
    let credentials = format!("credentials = {:?}", operator.credentials);
    for (config, login) in [
        (limited, "token = 'hunter2'"),
        (&operator.server_config, &credentials),
    ] {
        let broker = NatsServer::start(config).await;
        let url = &broker.url;
        let config = format!("[backends.old]\nkind = 'nats'\nurl = '{url}'\norg = 'acme'\n{login}");
        let server = Server::builder().embedded().config(config).start().await;
        let acme = server.tenant_named("acme");
        for direction in ["in", "out"] {
            let mut settings = bound_to("old", direction);
            settings["binding"]["name"] = json!("orders");
            let path = format!("/v1/queue/topic/{direction}");
            acme.put(&path, settings).await.expect(200);
        }
        let batch = json!({"topic": "out", "messages": vec![json!({"payload": 1}); 5]});
        acme.post("/v1/queue/publish-batch", batch)
            .await
            .expect(200);
        until("the messages to come back", async || {
            acme.get("/v1/queue/topic/in").await.expect(200)["messages"] == 5
        })
        .await;
    }
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn what_a_full_topic_refuses_does_not_reach_the_broker() {
    let (server, broker) = with_broker().await;
    let (acme, mut settings) = (server.tenant_named("acme"), bound_to("old", "both"));
    settings["maxBytes"] = json!(1000);
    acme.put("/v1/queue/topic/t", settings).await.expect(200);
    for (size, status) in [(1, 200), (2000, 429)] {
        let message = json!({"topic": "t", "payload": "x".repeat(size)});
        acme.post("/v1/queue/publish", message).await.expect(status);
    }
    let outside = outside_program(&broker).await;
    let stream = outside.get_stream("buslane-acme-t").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 1);
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn what_would_pass_the_orgs_quota_stays_with_the_broker() {
    let (server, broker) = with_broker().await;
    let small = server.tenant_named("small");
    small
        .put("/v1/queue/topic/t", bound_to("old", "in"))
        .await
        .expect(200);
    let outside = outside_program(&broker).await;
    let sent = outside.publish("buslane-small-t", vec![b'1'; 200_000].into());
    sent.await.unwrap().await.unwrap();
    let topic = eventually("the binding to pause", async || {
        let topic = small.get("/v1/queue/topic/t").await.expect(200);
        (topic["binding"]["state"] == "paused").then_some(topic)
    })
    .await;
    assert_eq!(topic["messages"], 0);
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn names_and_the_number_of_bindings_are_bounded() {
    let (server, _broker) = with_broker().await;
    let acme = server.tenant_named("acme");
    let bind = async |topic: &str| {
        let path = format!("/v1/queue/topic/{topic}");
        acme.put(&path, bound_to("old", "out")).await
    };
    let refusal = bind(&"_".repeat(128)).await.expect(400);
    assert!(refusal["detail"].as_str().unwrap().contains("does not fit"));
    for number in 0..100 {
        bind(&format!("t{number}")).await.expect(200);
    }
    bind("more").await.expect(429);
    bind("t0").await.expect(200);
    acme.delete("/v1/queue/topic/t1").await.expect(204);
    bind("more").await.expect(200);
}
