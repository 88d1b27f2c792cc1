//! What each scope and a prefix allow.

use super::*;

async fn with_scopes(server: &Server, owner: &Client, scopes: &[&str]) -> RawNats {
    connect_narrowed(server, owner, json!({"scopes": scopes})).await
}

#[tokio::test]
async fn each_call_needs_its_scope_whether_or_not_the_stream_exists() {
    let (server, acme, mut owner) = connected().await;
    add_stream(&mut owner, "s", json!({})).await;
    add_worker(&mut owner, "s").await;
    store(&mut owner, "s.a", &[], "").await;
    let mut clients = Vec::new();
    for scope in ["publish", "read", "consume"] {
        clients.push(with_scopes(&server, &acme, &[scope]).await);
    }
    for stream in ["s", "missing"] {
        let durable = consumer(stream, "d", json!({"durable_name": "d"}));
        let acking = consumer(stream, "a", json!({"ack_policy": "explicit"}));
        let lingering = consumer(
            stream,
            "l",
            json!({"inactive_threshold": 3_601_000_000_000_u64}),
        );
        let watch = consumer(
            stream,
            "w",
            json!({"inactive_threshold": 3_600_000_000_000_u64}),
        );
        let call = |operation: &str, body| (operation.replace("{}", stream), body);
        // Each call, after how many of the three scopes are too little for it.
        for (too_little, (operation, body)) in [
            (1, call("STREAM.INFO.{}", json!(null))),
            (1, call("STREAM.NAMES", json!(null))),
            (1, call("STREAM.LIST", json!(null))),
            (1, call("STREAM.MSG.GET.{}", json!({"seq": 1}))),
            (1, call("CONSUMER.NAMES.{}", json!(null))),
            (1, call("CONSUMER.LIST.{}", json!(null))),
            (1, call("CONSUMER.INFO.{}.worker", json!(null))),
            (2, watch),
            (2, call("CONSUMER.DELETE.{}.w", json!(null))),
            (3, durable),
            (3, acking),
            (3, lingering),
            (3, call("CONSUMER.PAUSE.{}.worker", json!(null))),
            (
                3,
                call("STREAM.CREATE.{}", stream_config(stream, json!({}))),
            ),
            (
                3,
                call("STREAM.UPDATE.{}", stream_config(stream, json!({}))),
            ),
            (3, call("STREAM.PURGE.{}", json!(null))),
            (3, call("STREAM.MSG.DELETE.{}", json!({"seq": 1}))),
            (3, call("STREAM.DELETE.{}", json!(null))),
        ] {
            for (index, client) in clients.iter_mut().enumerate() {
                let error = &client.try_api(&operation, body.clone()).await["error"];
                assert_eq!(
                    error["code"] == 403,
                    index < too_little,
                    "{operation} by {index}: {error}"
                );
                assert!(
                    error.is_null() || error["code"] == 403 || stream == "missing",
                    "{operation}: {error}"
                );
            }
        }
    }
    let (takeover, body) = consumer("s", "worker", json!({}));
    assert_eq!(clients[2].refusal(&takeover, body).await, FORBIDDEN);
    assert_eq!(
        clients[2]
            .refusal("CONSUMER.DELETE.s.worker", json!(null))
            .await,
        FORBIDDEN
    );
    assert_eq!(
        owner.api("CONSUMER.NAMES.s", json!(null)).await["consumers"],
        json!(["worker"])
    );
}

#[tokio::test]
async fn publishing_and_subscribing_pulling_and_acking_need_their_scopes() {
    let (server, acme, mut owner) = connected().await;
    add_stream(&mut owner, "s", json!({})).await;
    add_worker(&mut owner, "s").await;
    let mut sender = with_scopes(&server, &acme, &["publish"]).await;
    let mut reader = with_scopes(&server, &acme, &["read"]).await;
    let mut worker = with_scopes(&server, &acme, &["consume"]).await;
    store(&mut sender, "s.a", &[], "job").await;
    assert_eq!(not_stored(&mut worker, "s.a", &[], "").await, FORBIDDEN);
    worker.ask("plain", &[], "").await;
    assert_eq!(worker.flush().await, [denied("Publish", "plain")]);

    let (pull, get) = (
        "$JS.API.CONSUMER.MSG.NEXT.s.worker",
        "$JS.API.DIRECT.GET.s.s.a",
    );
    assert_eq!(
        sender.request(get, &[], "").await.status(),
        "403 this needs the read scope"
    );
    assert_eq!(reader.request(get, &[], "").await.text, "job");
    let ack = worker.request(pull, &[], "").await.reply;
    for client in [&mut sender, &mut reader] {
        assert_eq!(
            client.request(pull, &[], "").await.status(),
            "403 this needs the consume scope"
        );
        client.publish(&ack, &[], "+ACK").await;
        client
            .send("SUB a 1\r\nSUB a workers 2\r\nSUB _INBOX.named 3\r\n")
            .await;
        let in_queue = r#"Permissions Violation for Subscription to "a" using queue "workers""#;
        let refusals = [
            denied("Publish", &ack),
            denied("Subscription", "a"),
            Frame::Error(in_queue.into()),
        ];
        assert_eq!(client.flush().await, refusals);
        owner.publish("_INBOX.named", &[], "").await;
        assert_eq!(
            (owner.flush().await, client.flush().await),
            (vec![], vec![])
        );
    }
    assert_eq!(
        owner.api("CONSUMER.INFO.s.worker", json!(null)).await["num_ack_pending"],
        1
    );
    assert_eq!(worker.request(&ack, &[], "+ACK").await.headers, "");
}

#[tokio::test]
async fn publish_alone_puts_keys_and_replaces_objects_but_removes_nothing_else() {
    let (server, acme, mut owner) = connected().await;
    add_bucket(&mut owner, "b").await;
    add_stream(
        &mut owner,
        "s",
        json!({"allow_rollup_hdrs": true, "allow_msg_ttl": true}),
    )
    .await;
    owner
        .api("STREAM.CREATE.OBJ_o", object_store_config("o"))
        .await;
    let mut sender = with_scopes(&server, &acme, &["publish"]).await;
    for (subject, header) in [
        ("$KV.b.k", "A: b"),
        ("s.a", "Nats-Rollup: sub"),
        ("s.a", "Nats-TTL: 1h"),
        ("$O.o.M.bQ==", "Nats-Rollup: sub"),
        ("$O.o.C.n", "A: b"),
    ] {
        store(&mut sender, subject, &[header], "x").await;
    }
    for (subject, header) in [
        ("$KV.b.k", "KV-Operation: DEL"),
        ("$KV.b.k", "KV-Operation: PURGE"),
        ("$KV.b.k", "Nats-Rollup: sub"),
        ("$O.o.M.bQ==", "Nats-Rollup: all"),
        ("s.a", "Nats-Rollup: ALL"),
        ("s.a", "Nats-TTL: never"),
        ("s.a", "Nats-TTL:  NEVER "),
    ] {
        assert_eq!(
            not_stored(&mut sender, subject, &[header], "").await,
            FORBIDDEN
        );
    }
    let blind = sender
        .api("STREAM.INFO.KV_b", json!({"subjects_filter": ">"}))
        .await;
    assert_eq!(
        (
            &blind["config"]["max_msgs_per_subject"],
            &blind["state"]["last_seq"]
        ),
        (&json!(1), &json!(0))
    );
    assert!(blind["state"]["subjects"].is_null());
    for filter in ["", "$O.o.C.>", "$O.o.C.*", "$O.o.M.bQ==", "$O.*.C.n"] {
        assert_eq!(
            sender
                .refusal("STREAM.PURGE.OBJ_o", json!({"filter": filter}))
                .await,
            FORBIDDEN
        );
    }
    assert_eq!(
        sender
            .api("STREAM.PURGE.OBJ_o", json!({"filter": "$O.o.C.n"}))
            .await["purged"],
        1
    );
    let account = sender.api("INFO", json!(null)).await;
    assert_eq!(
        [
            &account["streams"],
            &account["limits"]["max_storage"],
            &account["api"]["level"]
        ],
        [0, 0, 1]
    );
    assert_eq!(owner.api("INFO", json!(null)).await["streams"], 3);
}

#[tokio::test]
async fn a_prefix_covers_subjects_streams_buckets_and_where_a_consumer_pushes() {
    let (server, acme, mut owner) = connected().await;
    for name in ["ab", "b"] {
        add_stream(&mut owner, name, json!({})).await;
        add_worker(&mut owner, name).await;
        add_bucket(&mut owner, name).await;
        store(&mut owner, &format!("{name}.x"), &[], "secret").await;
    }
    let mut client = connect_narrowed(&server, &acme, json!({"prefix": "a"})).await;
    for filter in [">", "*.x", "b.x", "$KV.b.>", "$KV.*.k", "$KV.>", "$O.b.>"] {
        client.subscribe(filter, 1).await;
        assert_eq!(client.flush().await, [denied("Subscription", filter)]);
    }
    // Whether a stream captures the subject makes no difference.
    for subject in ["b.x", "c.x"] {
        assert_eq!(not_stored(&mut client, subject, &[], "").await, FORBIDDEN);
        assert_eq!(client.flush().await, [denied("Publish", subject)]);
    }
    assert_eq!(not_stored(&mut client, "$KV.b.k", &[], "").await, FORBIDDEN);
    let probe = [
        "Nats-Expected-Last-Subject-Sequence: 0",
        "Nats-Expected-Last-Subject-Sequence-Subject: b.x",
    ];
    assert_eq!(not_stored(&mut client, "ab.x", &probe, "").await, FORBIDDEN);
    for subject in [
        "ab.x b.reply",
        "$JS.API.INFO b.reply",
        "$JS.ACK.b.worker.1.1.1.1.0",
    ] {
        client.publish(subject, &[], "").await;
        assert_eq!(
            client.flush().await,
            [denied("Publish", subject.split(' ').next().unwrap())]
        );
    }
    for subject in [
        "$JS.API.CONSUMER.MSG.NEXT.b.worker",
        "$JS.API.DIRECT.GET.b.b.x",
        "$JS.API.DIRECT.GET.KV_b.$KV.b.k",
    ] {
        assert!(
            client
                .request(subject, &[], "")
                .await
                .status()
                .starts_with("403 "),
            "{subject}"
        );
    }
    for (operation, body) in [
        ("STREAM.INFO.b".to_owned(), json!(null)),
        ("STREAM.INFO.c".to_owned(), json!(null)),
        ("STREAM.DELETE.KV_b".to_owned(), json!(null)),
        (
            "STREAM.CREATE.ac".to_owned(),
            json!({"name": "ac", "subjects": ["c.>"]}),
        ),
        ("STREAM.CREATE.KV_c".to_owned(), bucket_config("c")),
        consumer("b", "c", json!({})),
        consumer("ab", "c", json!({"deliver_subject": "b.feed"})),
    ] {
        assert_eq!(
            client.refusal(&operation, body).await,
            FORBIDDEN,
            "{operation}"
        );
    }
    let names = client.api("STREAM.NAMES", json!(null)).await;
    assert_eq!(
        (&names["streams"], &names["total"]),
        (&json!(["KV_ab", "ab"]), &json!(2))
    );
    assert_eq!(
        client.api("STREAM.LIST", json!({"subject": "b.x"})).await["total"],
        0
    );
    assert_eq!(client.api("INFO", json!(null)).await["streams"], 0);
}

#[tokio::test]
async fn a_subscription_that_is_pushed_what_its_token_may_not_read_is_ended() {
    let (server, acme, mut owner) = connected().await;
    add_stream(&mut owner, "private", json!({})).await;
    store(&mut owner, "private.x", &[], "secret").await;
    let mut client = connect_narrowed(&server, &acme, json!({"prefix": "a."})).await;
    for (name, subject) in [("plain", "a.feed"), ("inbox", "_INBOX.guessed")] {
        client.listen(subject, 1).await;
        add_consumer(
            &mut owner,
            "private",
            name,
            json!({"deliver_subject": subject}),
        )
        .await;
        assert_eq!(client.next().await, Some(denied("Subscription", subject)));
    }
    owner.publish("a.feed", &[], "").await;
    assert_eq!(
        (owner.flush().await, client.flush().await),
        (vec![], vec![])
    );
}
