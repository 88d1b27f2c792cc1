//! Publishing and subscribing, among clients and with HTTP.

use super::*;

fn texts(frames: &[Frame]) -> Vec<(u64, &str)> {
    let text = |frame| match frame {
        &Frame::Message(Heard { sid, ref text, .. }) => (sid, text.as_str()),
        other => panic!("{other:?}"),
    };
    frames.iter().map(text).collect()
}

#[tokio::test]
async fn two_orgs_and_two_prefixes_use_the_same_names_and_hear_only_their_own() {
    let (server, acme, mut owner) = connected().await;
    let mut other = RawNats::connect(&server, &server.tenant()).await;
    let mut first = connect_narrowed(&server, &acme, json!({"prefix": "a."})).await;
    let mut second = connect_narrowed(&server, &acme, json!({"prefix": "b."})).await;
    let mut clients = [
        (&mut owner, ">"),
        (&mut other, ">"),
        (&mut first, "a.>"),
        (&mut second, "b.>"),
    ];
    for (client, all) in &mut clients {
        for (sid, subject) in (1..).zip([*all, "_INBOX.shared", "$SRV.PING"]) {
            client.listen(subject, sid).await;
        }
    }
    let names = ["owner", "other", "first", "second"];
    let mut heard = [(); 4].map(|()| Vec::new());
    for index in 0..4 {
        for subject in [
            ["a.x", "a.x", "a.x", "b.x"][index],
            "_INBOX.shared",
            "$SRV.PING",
        ] {
            clients[index].0.publish(subject, &[], names[index]).await;
        }
        heard[index].extend(clients[index].0.flush().await);
    }
    for (index, (client, _)) in clients.iter_mut().enumerate() {
        heard[index].extend(client.flush().await);
    }
    let sorted = |index: usize| {
        let mut texts = texts(&heard[index]);
        texts.sort_unstable();
        texts
    };
    let owners = [
        (1, "first"),
        (1, "owner"),
        (1, "owner"),
        (1, "second"),
        (2, "owner"),
        (3, "owner"),
    ];
    assert_eq!(sorted(0), owners);
    assert_eq!(
        sorted(1),
        [(1, "other"), (1, "other"), (2, "other"), (3, "other")]
    );
    assert_eq!(
        sorted(2),
        [(1, "first"), (1, "owner"), (2, "first"), (3, "first")]
    );
    assert_eq!(sorted(3), [(1, "second"), (2, "second"), (3, "second")]);
}

#[tokio::test]
async fn http_publishes_are_heard_unless_their_subject_means_something_else_here() {
    let (_server, acme, mut client) = connected().await;
    client.listen(">", 1).await;
    for subject in [
        "$KV.b.k",
        "$O.b.M.x",
        "$JS.API.INFO",
        "$SYS.x",
        "_R_.x",
        "_INBOX.x",
        "$plain",
        "a.b",
    ] {
        let body = json!({"subject": subject, "data": "hi", "headers": {"Trace": "7"}});
        acme.post("/v1/pubsub/publish", body).await.expect(200);
    }
    for subject in ["$plain", "a.b"] {
        let heard = client.hear().await;
        assert_eq!(
            (&*heard.subject, &*heard.text, &*heard.reply),
            (subject, "hi", "")
        );
        assert_eq!(heard.header("Trace"), Some("7"));
    }
}

#[tokio::test]
async fn headers_keep_their_order_and_repeats_and_lose_what_a_read_added() {
    let (server, acme, mut client) = connected().await;
    let mut plain = RawNats::connect_with(
        &server,
        &acme,
        json!({"headers": false, "no_responders": false}),
    )
    .await;
    client.listen("a", 1).await;
    plain.listen("a", 1).await;
    let sent = [
        "Z: 1",
        "Nats-Stream: S",
        "A:2",
        "Nats-Sequence: 3",
        "Z: é",
        "Nats-Msg-Id: m",
        "Nats-Required-Api-Level: 1",
    ];
    client.publish("a", &sent, "body").await;
    assert_eq!(
        client.hear().await.headers,
        "NATS/1.0\r\nZ: 1\r\nA: 2\r\nZ: é\r\nNats-Msg-Id: m\r\n\r\n"
    );
    let heard = plain.hear().await;
    assert_eq!((&*heard.headers, &*heard.text), ("", "body"));
}

#[tokio::test]
async fn echo_limits_and_draining_work_as_on_any_server() {
    let (server, acme, mut client) = connected().await;
    let mut quiet = RawNats::connect_with(&server, &acme, json!({"echo": false})).await;
    quiet.listen("a", 1).await;
    client.send("SUB a 1\r\nUNSUB 1 2\r\nSUB a 1\r\n").await;
    assert_eq!(client.flush().await, []);
    for text in ["1", "2", "3"] {
        quiet.publish("a", &[], text).await;
    }
    assert_eq!(quiet.flush().await, []);
    assert_eq!(texts(&client.flush().await), [(1, "1"), (1, "2")]);

    // What was on its way when a subscription ended still arrives, and its sid is free at once.
    client
        .send("SUB b 1\r\nPUB b 1\r\nx\r\nUNSUB 1\r\nSUB c 1\r\nPUB b 1\r\ny\r\nPUB c 1\r\nz\r\n")
        .await;
    assert_eq!(texts(&client.flush().await), [(1, "x"), (1, "z")]);
}

#[tokio::test]
async fn a_limit_counts_pushes_and_plain_messages_together() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    client
        .send("SUB feed 1\r\nUNSUB 1 2\r\nPUB feed 5\r\nplain\r\n")
        .await;
    for text in ["first", "second"] {
        store(&mut client, "s.a", &[], text).await;
    }
    add_consumer(
        &mut client,
        "s",
        "c",
        json!({"durable_name": "c", "deliver_subject": "feed"}),
    )
    .await;
    assert_eq!(
        [client.hear().await.text, client.hear().await.text],
        ["plain", "first"]
    );
    until("the consumer to lose its reader", async || {
        client.api("CONSUMER.INFO.s.c", json!(null)).await["push_bound"].is_null()
    })
    .await;
    assert_eq!(client.flush().await, []);
}

#[tokio::test]
async fn a_queue_group_shares_messages_and_cannot_join_the_platforms() {
    let server = Server::builder().embedded().with_nats_port().start().await;
    let (acme, platform) = (server.tenant(), server.nats().await);
    let audit = platform.queue_subscribe(format!("pub.{}.>", acme.org), "audit".into());
    let audit = audit.await.unwrap();
    round_trip(&platform).await;
    let mut client = RawNats::connect(&server, &acme).await;
    client.listen("job audit", 1).await;
    client.listen("job audit", 2).await;
    client.send("PUB job 0\r\n\r\n".repeat(100)).await;
    let heard = client.flush().await;
    let sids = std::collections::BTreeSet::from_iter(texts(&heard).into_iter().map(|(sid, _)| sid));
    assert_eq!((heard.len(), sids.len()), (100, 2));
    within(
        "the platform's copies",
        futures_util::StreamExt::count(futures_util::StreamExt::take(audit, 100)),
    )
    .await;
}
