//! The same streams and buckets as on HTTP, and what is particular to reading them here.

use super::*;

#[tokio::test]
async fn a_stream_is_the_same_on_http_which_keeps_the_settings_that_it_cannot_express() {
    let (_server, acme, mut client) = connected().await;
    let own = json!({"description": "mine", "metadata": {"team": "a"}, "max_msgs_per_subject": 5, "discard": "new", "duplicate_window": 3_600_000_000_000_u64, "deny_delete": true});
    add_stream(&mut client, "s", own.clone()).await;
    store(&mut client, "s.a", &[], "from NATS").await;
    assert_eq!(send(&acme, "s.b", 1).await.expect(200)["seq"], 2);
    let read = acme.get("/v1/mq/stream/s/message?seq=1").await.expect(200);
    assert_eq!(
        [
            &read["messages"][0]["subject"],
            &read["messages"][0]["data"]
        ],
        ["s.a", "from NATS"]
    );
    let info = client
        .api("STREAM.INFO.s", json!({"subjects_filter": "s.*"}))
        .await;
    assert_eq!(
        (&info["state"]["subjects"], &info["total"]),
        (&json!({"s.a": 1, "s.b": 1}), &json!(2))
    );

    acme.put(
        "/v1/mq/stream/s",
        json!({"subjects": ["s.>"], "max_msgs": 9}),
    )
    .await
    .expect(200);
    let config = client.api("STREAM.INFO.s", json!(null)).await["config"].take();
    assert_eq!(config["max_msgs"], 9);
    for (field, value) in own.as_object().unwrap() {
        assert_eq!(&config[field], value, "{field}");
    }
    acme.put(
        "/v1/mq/stream/s",
        json!({"subjects": ["s.>"], "max_age": "10m"}),
    )
    .await
    .expect(200);
    assert_eq!(
        client.api("STREAM.INFO.s", json!(null)).await["config"]["duplicate_window"],
        600_000_000_000_u64
    );

    acme.post("/v1/mq/stream/s/consumer", json!({"durable_name": "w"}))
        .await
        .expect(201);
    assert_eq!(
        client
            .request("$JS.API.CONSUMER.MSG.NEXT.s.w", &[], "")
            .await
            .text,
        "from NATS"
    );
}

#[tokio::test]
async fn a_bucket_is_the_same_on_http_whichever_made_it() {
    let (_server, acme, mut client) = connected().await;
    acme.post("/v1/kv/by-http", json!({})).await.expect(201);
    add_bucket(&mut client, "by-nats").await;
    for name in ["by-http", "by-nats"] {
        let (key, path) = (format!("$KV.{name}.a.b"), format!("/v1/kv/{name}/a.b"));
        let get = format!("$JS.API.DIRECT.GET.KV_{name}.{key}");
        acme.put(&path, json!({"value": "from HTTP"}))
            .await
            .expect(200);
        let found = client.request(&get, &[], "").await;
        assert_eq!(
            (
                &*found.text,
                found.header("KV-Operation"),
                found.header("Nats-Subject")
            ),
            ("from HTTP", None, Some(&*key))
        );
        store(
            &mut client,
            &key,
            &["Nats-Expected-Last-Subject-Sequence: 1"],
            "from NATS",
        )
        .await;
        assert_eq!(acme.get(&path).await.expect(200)["value"], "from NATS");
        store(&mut client, &key, &["KV-Operation: DEL"], "").await;
        acme.get(&path).await.expect(404);

        // Making it again and changing it work on what the client was shown.
        let mut config = client
            .api(&format!("STREAM.INFO.KV_{name}"), json!(null))
            .await["config"]
            .take();
        client
            .api(&format!("STREAM.CREATE.KV_{name}"), config.clone())
            .await;
        config["max_msgs_per_subject"] = json!(3);
        assert_eq!(
            client
                .refusal(&format!("STREAM.CREATE.KV_{name}"), config.clone())
                .await,
            [400, 10058]
        );
        client
            .api(&format!("STREAM.UPDATE.KV_{name}"), config)
            .await;
        acme.post(&format!("/v1/kv/{name}"), json!({}))
            .await
            .expect(409);
    }
}

#[tokio::test]
async fn http_copes_with_what_only_a_nats_client_can_make() {
    let (_server, acme, mut client) = connected().await;
    add_stream(&mut client, "silent", json!({"no_ack": true})).await;
    for _ in 0..2 {
        send(&acme, "silent.a", 1).await.expect(200);
    }
    until("both to be stored", async || {
        client.api("STREAM.INFO.silent", json!(null)).await["state"]["messages"] == 2
    })
    .await;
    client
        .api("STREAM.UPDATE.silent", stream_config("silent", json!({})))
        .await;
    assert_eq!(send(&acme, "silent.a", 1).await.expect(200)["seq"], 3);

    add_stream(&mut client, "s", json!({"max_msgs": 1, "discard": "new"})).await;
    send(&acme, "s.a", 1).await.expect(200);
    assert!(
        send(&acme, "s.a", 1).await.expect(409)["detail"]
            .as_str()
            .unwrap()
            .contains("discard new")
    );
    let config =
        json!({"durable_name": "c", "deliver_subject": "feed", "filter_subjects": ["s.a", "s.b"]});
    add_consumer(&mut client, "s", "c", config).await;
    let shown = acme.get("/v1/mq/stream/s/consumer/c").await.expect(200);
    assert_eq!(shown["config"]["filter_subjects"], json!(["s.a", "s.b"]));
    let refusal = acme
        .post("/v1/mq/stream/s/consumer/c/next", json!({}))
        .await
        .expect(400);
    assert_eq!(refusal["detail"], "a push consumer takes no pulls");

    let mut config = bucket_config("b");
    config["no_ack"] = json!(true);
    assert_eq!(
        client.refusal("STREAM.CREATE.KV_b", config.clone()).await,
        [500, 10052]
    );
    (config["no_ack"], config["max_msg_size"]) = (json!(false), json!(100));
    client.api("STREAM.CREATE.KV_b", config).await;
    assert_eq!(
        acme.get("/v1/kv").await.expect(200)["buckets"][0]["maxValue"],
        100
    );
    for (length, status) in [(100, 200), (101, 400)] {
        acme.put("/v1/kv/b/k", json!({"value": "x".repeat(length)}))
            .await
            .expect(status);
    }
    assert_eq!(
        not_stored(&mut client, "$KV.b.k", &[], &"x".repeat(101)).await,
        [400, 10054]
    );
}

#[tokio::test]
async fn a_list_holds_all_three_kinds_sorted_and_filtered_and_no_stream_that_only_looks_like_a_bucket()
 {
    let (_server, acme, mut client) = connected().await;
    acme.post(
        "/v1/mq/stream",
        json!({"name": "KV_plain", "subjects": ["plain"]}),
    )
    .await
    .expect(201);
    add_stream(&mut client, "a-1", json!({})).await;
    add_stream(&mut client, "a1", json!({})).await;
    add_bucket(&mut client, "b").await;
    client
        .api("STREAM.CREATE.OBJ_o", object_store_config("o"))
        .await;
    for (subject, expected) in [
        ("", json!(["KV_b", "OBJ_o", "a-1", "a1"])),
        ("$KV.*.>", json!(["KV_b"])),
        ("$KV.b.key", json!(["KV_b"])),
        ("$O.*.C.>", json!(["OBJ_o"])),
        ("a1.x", json!(["a1"])),
        ("plain", json!([])),
    ] {
        assert_eq!(
            client
                .api("STREAM.NAMES", json!({"subject": subject}))
                .await["streams"],
            expected,
            "{subject}"
        );
    }
    let page = client.api("STREAM.LIST", json!({"offset": 1})).await;
    assert_eq!(
        [&page["total"], &page["offset"], &page["limit"]],
        [4, 1, 256]
    );
    assert_eq!(
        page["streams"][0]["config"]["subjects"],
        json!(["$O.o.C.>", "$O.o.M.>"])
    );
    assert_eq!(
        client.refusal("STREAM.INFO.KV_plain", json!(null)).await,
        [404, 10059]
    );
    assert_eq!(store(&mut client, "plain", &[], "").await, 1);
}

#[tokio::test]
async fn a_page_of_a_list_fits_one_message() {
    let builder = Server::builder().embedded().with_nats_port();
    let server = builder.args(["--max-payload", "128KiB"]).start().await;
    let mut client = RawNats::connect(&server, &server.tenant()).await;
    for name in ["a", "b", "c"] {
        add_stream(
            &mut client,
            name,
            json!({"metadata": {"notes": "x".repeat(50_000)}}),
        )
        .await;
    }
    for (offset, length) in [(0, 2), (2, 1), (3, 0)] {
        let page = client.api("STREAM.LIST", json!({"offset": offset})).await;
        assert_eq!(
            (page["streams"].as_array().unwrap().len(), &page["total"]),
            (length, &json!(3))
        );
    }
}

#[tokio::test]
async fn what_a_client_counts_of_a_byte_limit_adds_up_to_what_it_asked_for() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    for _ in 0..3 {
        store(&mut client, "s.a", &[], "x").await;
    }
    // One of these limits is spent to the last byte, and then the broker sends no status.
    for max_bytes in 170..200 {
        let name = format!("c{max_bytes}");
        add_consumer(&mut client, "s", &name, json!({"durable_name": name})).await;
        let pull = json!({"batch": 1000, "max_bytes": max_bytes}).to_string();
        client
            .ask(&format!("$JS.API.CONSUMER.MSG.NEXT.s.{name}"), &[], &pull)
            .await;
        let mut counted = 0;
        let status = loop {
            match client.answer().await {
                status if status.reply.is_empty() => break status,
                message => {
                    counted += message.subject.len() + message.reply.len() + message.text.len()
                }
            }
        };
        assert_eq!(status.status(), "409 Message Size Exceeds MaxBytes");
        assert_eq!(
            counted
                + status
                    .header("Nats-Pending-Bytes")
                    .unwrap()
                    .parse::<usize>()
                    .unwrap(),
            max_bytes
        );
    }
}

#[tokio::test]
async fn an_abandoned_pull_takes_no_message_and_next_acks_and_pulls() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    add_worker(&mut client, "s").await;
    let pull = "$JS.API.CONSUMER.MSG.NEXT.s.worker";
    client
        .send(format!(
            "SUB _INBOX.gone 1\r\nPUB {pull} _INBOX.gone 0\r\n\r\nUNSUB 1\r\n"
        ))
        .await;
    until("the pull to be dropped", async || {
        client.api("CONSUMER.INFO.s.worker", json!(null)).await["num_waiting"] == 0
    })
    .await;
    for text in ["first", "second"] {
        store(&mut client, "s.a", &[], text).await;
    }
    let first = client.request(pull, &[], "1").await;
    assert!(
        first.reply.starts_with("$JS.ACK.s.worker.1.1.1."),
        "{first:?}"
    );
    assert_eq!(
        client
            .request(&first.reply, &[], r#"+NXT {"batch":1}"#)
            .await
            .text,
        "second"
    );
    until("the ack", async || {
        client.api("CONSUMER.INFO.s.worker", json!(null)).await["ack_floor"]["stream_seq"] == 1
    })
    .await;
    assert_eq!(
        client
            .request(pull, &[], r#"{"batch":1,"no_wait":true}"#)
            .await
            .status(),
        "404 No Messages"
    );
    assert!(
        client
            .request(pull, &[], r#"{"batch":"x"}"#)
            .await
            .status()
            .starts_with("400 Bad Request - ")
    );
}

#[tokio::test]
async fn a_stalled_push_goes_on_when_the_subject_in_its_heartbeat_is_answered() {
    let (server, acme, mut client) = connected().await;
    add_bucket(&mut client, "b").await;
    for index in 0..48 {
        store(
            &mut client,
            &format!("$KV.b.k{index}"),
            &[],
            &"x".repeat(1 << 20),
        )
        .await;
    }
    let mut outsider = connect_narrowed(&server, &acme, json!({"prefix": "other"})).await;
    client.listen("_INBOX.watch", 1).await;
    let config = json!({"deliver_subject": "_INBOX.watch", "flow_control": true, "idle_heartbeat": 100_000_000});
    add_consumer(&mut client, "KV_b", "w", config).await;
    let (mut received, mut stalls) = (0, 0);
    while received < 48 {
        let heard = client.hear().await;
        received += usize::from(heard.subject.starts_with("$KV.b.k"));
        if let Some(subject) = heard.header("Nats-Consumer-Stalled") {
            assert!(subject.starts_with("$JS.FC.KV_b.w."), "{subject}");
            outsider.publish(subject, &[], "").await;
            assert_eq!(outsider.flush().await, [denied("Publish", subject)]);
            client.publish(subject, &[], "").await;
            stalls += 1;
        }
    }
    assert!(stalls > 0);
}

#[tokio::test]
async fn deleting_an_org_removes_its_object_stores() {
    let (server, acme, mut client) = connected().await;
    client
        .api("STREAM.CREATE.OBJ_o", object_store_config("o"))
        .await;
    store(&mut client, "$O.o.C.n", &[], SECRET).await;
    let usage = usage(&acme).await;
    assert!(
        usage["buckets"] == 1 && usage["streams"] == 0 && usage["disk_bytes"] != 0,
        "{usage}"
    );
    assert_eq!(acme.get("/v1/kv").await.expect(200)["buckets"], json!([]));
    assert!(
        run(&server, &["org", "delete", &acme.org])
            .await
            .contains("buckets=1")
    );
    assert_eq!(client.api("STREAM.NAMES", json!(null)).await["total"], 0);
}
