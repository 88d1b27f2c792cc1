//! Every known way out of a namespace on a NATS server: names, headers, configs and the account.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

#[tokio::test]
async fn orgs_whose_names_nest_or_differ_in_case_share_no_stream_bucket_or_object() {
    let (server, _) = start_with("").await;
    let base = unique("org");
    let orgs = [
        (base.clone(), "b-c"),
        (format!("{base}-b"), "c"),
        (base.to_uppercase(), "b-c"),
    ];
    let mut clients = Vec::new();
    for (index, (org, name)) in orgs.iter().enumerate() {
        let mut client = RawNats::connect(&server, &server.tenant_named(org)).await;
        add_stream(&mut client, name, json!({})).await;
        add_bucket(&mut client, name).await;
        client
            .api(
                &format!("STREAM.CREATE.OBJ_{name}"),
                object_store_config(name),
            )
            .await;
        for subject in [
            format!("{name}.x"),
            format!("$KV.{name}.k"),
            format!("$O.{name}.C.n"),
        ] {
            assert_eq!(
                store(&mut client, &subject, &[], &index.to_string()).await,
                1
            );
        }
        clients.push(client);
    }
    for (index, (client, (_, name))) in clients.iter_mut().zip(&orgs).enumerate() {
        let own = [
            format!("KV_{name}"),
            format!("OBJ_{name}"),
            name.to_string(),
        ];
        assert_eq!(
            client.api("STREAM.NAMES", json!(null)).await["streams"],
            json!(own)
        );
        for stream in own {
            let found = client
                .api(
                    &format!("STREAM.MSG.GET.{stream}"),
                    json!({"last_by_subj": ">"}),
                )
                .await;
            assert_eq!(
                found["message"]["data"],
                BASE64_STANDARD.encode(index.to_string())
            );
        }
    }
}

#[tokio::test]
async fn malformed_and_reserved_subjects_are_refused_and_the_connection_goes_on() {
    let (_server, _, mut client) = connected().await;
    let long = "a".repeat(257);
    let neither = [
        "a..b",
        ".a",
        "a.",
        "a*",
        "a.>.b",
        "é",
        "a\u{1}b",
        "it's\"\u{7f}",
        &long,
        "$JS.EVENT.ADVISORY.x",
        "$JS.domain.API.INFO",
        "$JS.FC.s.c.1",
        "$SYS.REQ.ACCOUNT.PING.CONNZ",
        "_R_.x",
        "$KV",
        "$KV.b",
        "$KV.*.k",
        "$KV.b.k!",
        "$O.>",
    ];
    for subject in neither.into_iter().chain([
        "a.*",
        ">",
        "$KV.b.*",
        "$KV.b.>",
        "_INBOX.>",
        "$JS.ACK.s.c.x",
    ]) {
        client.publish(subject, &[], "").await;
        assert_eq!(client.flush().await, [denied("Publish", subject)]);
    }
    for subject in neither
        .into_iter()
        .chain(["$JS.>", "$JS.API.>", "$JS.ACK.>", "$SYS.>"])
    {
        client.subscribe(subject, 1).await;
        assert_eq!(client.flush().await, [denied("Subscription", subject)]);
    }
    client.send(b"PUB \xff 0\r\n\r\nSUB \xff 1\r\n").await;
    assert_eq!(
        client.flush().await,
        [
            denied("Publish", "\u{fffd}"),
            denied("Subscription", "\u{fffd}")
        ]
    );
}

#[tokio::test]
async fn a_physical_name_is_only_another_name_of_the_clients_own() {
    let (server, acme, mut victim) = connected().await;
    add_stream(&mut victim, "s", json!({})).await;
    add_bucket(&mut victim, "b").await;
    add_worker(&mut victim, "s").await;
    store(&mut victim, "s.a", &[], "secret").await;
    let ack = victim
        .request("$JS.API.CONSUMER.MSG.NEXT.s.worker", &[], "")
        .await
        .reply;
    victim.listen(">", 1).await;
    let (org, mut client) = (&acme.org, RawNats::connect(&server, &server.tenant()).await);
    for filter in [
        format!("pub.{org}.>"),
        format!("$KV.t-{org}-b.>"),
        "_link.>".into(),
        "_box.>".into(),
        "_push.>".into(),
    ] {
        client.listen(&filter, 1).await;
        client.send("UNSUB 1\r\n").await;
    }
    let edited = ack.replacen(".s.", &format!(".t-{org}-s."), 1);
    for subject in [
        &ack,
        &edited,
        &format!("pub.{org}.s.a"),
        &format!("$KV.t-{org}-b.k"),
        &format!("$JS.API.DIRECT.GET.t-{org}-s.>"),
    ] {
        let body = if subject.contains("ACK") { "+NXT" } else { "" };
        assert_eq!(
            client.request(subject, &[], body).await.status(),
            "503",
            "{subject}"
        );
    }
    for stream in [
        format!("t-{org}-s"),
        format!("KV_t-{org}-b"),
        "KV_buslane_revoked".into(),
    ] {
        assert_eq!(
            client
                .refusal(&format!("STREAM.DELETE.{stream}"), json!(null))
                .await,
            [404, 10059]
        );
    }
    let subjects = json!({"subjects": [format!("pub.{org}.>"), "_INBOX.>", "$KV.>"]});
    add_stream(&mut client, "trap", subjects).await;
    store(&mut victim, "$KV.b.k", &[], "secret").await;
    assert_eq!(
        victim.api("CONSUMER.INFO.s.worker", json!(null)).await["num_ack_pending"],
        1
    );
    assert_eq!(
        client.api("STREAM.INFO.trap", json!(null)).await["state"]["messages"],
        0
    );
    assert_eq!(
        (victim.flush().await, client.flush().await),
        (vec![], vec![])
    );
}

#[tokio::test]
async fn headers_that_steer_the_broker_or_forge_its_word_refuse_the_message() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    add_bucket(&mut client, "b").await;
    for name in [
        "Nats-Trace-Dest",
        "Nats-Trace-Only",
        "Nats-Trace-Hop",
        "Nats-Trace-Origin-Account",
        "Nats-Schedule",
        "Nats-Schedule-Target",
        "Nats-Schedule-Source",
        "Nats-Scheduler",
        "Nats-Batch-Id",
        "Nats-Incr",
        "Nats-Counter-Sources",
        "Nats-Marker-Reason",
        "Nats-Stream-Source",
        "Nats-Request-Info",
        "Nats-Reserve",
        "Nats-Pending-Bytes",
        "Nats-Consumer-Stalled",
        "nats-msg-id",
        "NATS-ROLLUP",
        "KV-Operation",
        "kv-operation",
        "Status",
        "Description",
        "Bad Name",
        "",
        "A: b\nNats-Trace-Dest",
        "A: b\rNats-Trace-Dest",
        "A: \0",
    ] {
        let header = format!("{name}: x");
        for subject in ["s.a", "$KV.b.k"] {
            assert_eq!(
                not_stored(&mut client, subject, &[&header], "").await,
                BAD_REQUEST
            );
        }
        assert_eq!(
            client.request("$JS.API.INFO", &[&header], "").await.json()["error"]["code"],
            400
        );
        assert!(
            client
                .request("$JS.API.DIRECT.GET.s.s.a", &[&header], "")
                .await
                .status()
                .starts_with("400 ")
        );
        client.publish("plain", &[&header], "").await;
        assert_eq!(client.flush().await, [denied("Publish", "plain")]);
    }
    assert_eq!(
        not_stored(&mut client, "s.a", &["KV-Operation: DEL"], "").await,
        BAD_REQUEST
    );
    for block in [
        &b"NATS/1.0 404 No Messages\r\n\r\n"[..],
        b"NATS/1.0\r\nA: \xff\r\n\r\n",
        b"NATS/1.0\r\nA\r\n\r\n",
        b"junk",
    ] {
        client
            .send(
                [
                    format!("HPUB s.a {0} {0}\r\n", block.len()).as_bytes(),
                    block,
                    b"\r\n",
                ]
                .concat(),
            )
            .await;
        assert_eq!(client.flush().await, [denied("Publish", "s.a")]);
    }
    let level = ["Nats-Required-Api-Level: 2"];
    assert_eq!(
        client.request("$JS.API.INFO", &level, "").await.json()["error"]["err_code"],
        10185
    );
    assert_eq!(
        client
            .request("$JS.API.DIRECT.GET.s.s.a", &level, "")
            .await
            .status(),
        "412 Required Api Level"
    );
    assert_eq!(
        store(&mut client, "s.a", &["traceparent: 00-1-2-01"], "").await,
        1
    );
}

#[tokio::test]
async fn conditions_are_mapped_in_and_back_and_errors_use_our_own_words() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "my-stream", json!({})).await;
    let conditions = [
        "Nats-Expected-Stream: my-stream",
        "Nats-Expected-Last-Subject-Sequence: 0",
        "Nats-Expected-Last-Subject-Sequence-Subject: my-stream.*",
        "Nats-Msg-Id: first",
    ];
    let receipt = client.request("my-stream.a", &conditions, "").await;
    assert_eq!(receipt.text, r#"{"stream":"my-stream","seq":1}"#);
    let receipt = client.request("my-stream.a", &conditions[3..], "").await;
    assert_eq!(
        receipt.text,
        r#"{"stream":"my-stream","seq":1,"duplicate":true}"#
    );
    let receipt = client
        .request("my-stream.b", &conditions[..3], "")
        .await
        .json();
    assert_eq!(
        [&receipt["stream"], &receipt["error"]["description"]],
        ["my-stream", "wrong last sequence: 1"]
    );
    assert_eq!(
        not_stored(&mut client, "my-stream.a", &["Nats-Expected-Stream: x"], "").await,
        [400, 10060]
    );
    assert_eq!(
        not_stored(
            &mut client,
            "my-stream.a",
            &["Nats-Expected-Last-Msg-Id: x"],
            ""
        )
        .await,
        [400, 10070]
    );

    let stored = client
        .api("STREAM.MSG.GET.my-stream", json!({"seq": 1}))
        .await;
    let stored = String::from_utf8(
        BASE64_STANDARD
            .decode(stored["message"]["hdrs"].as_str().unwrap())
            .unwrap(),
    );
    let direct = client
        .request(
            "$JS.API.DIRECT.GET.my-stream",
            &[],
            r#"{"next_by_subj":"my-stream.*"}"#,
        )
        .await;
    for block in [&stored.unwrap(), &direct.headers] {
        // nats-server drops conditions when it stores a message.
        assert!(
            block
                .lines()
                .all(|line| !line.contains("Expected") || conditions.contains(&line)),
            "{block}"
        );
        assert!(block.contains(conditions[3]), "{block}");
    }
    assert_eq!(
        [direct.header("Nats-Stream"), direct.header("Nats-Subject")],
        [Some("my-stream"), Some("my-stream.a")]
    );
    assert_eq!(
        store(
            &mut client,
            "my-stream.a",
            &["Nats-Expected-Last-Msg-Id: first"],
            ""
        )
        .await,
        2
    );
    let overlap = json!({"name": "other", "subjects": ["my-stream.a"]});
    assert_eq!(
        client.refusal("STREAM.CREATE.other", overlap).await,
        [400, 10065]
    );
}

#[tokio::test]
async fn stream_settings_that_reach_other_places_or_shared_capacity_are_refused_by_name() {
    let (_server, _, mut client) = connected().await;
    let external = json!({"name": "s", "external": {"api": "$JS.API", "deliver": "x"}, "consumer": {"name": "c"}});
    for (field, value) in [
        ("mirror", json!({"name": "t-globex-s"})),
        ("sources", json!([external])),
        ("republish", json!({"src": ">", "dest": "$KV.x.>"})),
        ("subject_transform", json!({"src": ">", "dest": "x.>"})),
        ("placement", json!({"cluster": "east"})),
        ("persist_mode", json!("async")),
        ("allow_msg_schedules", json!(true)),
        ("allow_atomic", json!(true)),
        ("allow_msg_counter", json!(true)),
        ("first_seq", json!(7)),
        ("consumer_limits", json!({"max_ack_pending": 1})),
        ("duplicate_window", json!(86_400_000_000_001_u64)),
        ("num_replicas", json!(4)),
        ("from_a_later_release", json!(1)),
    ] {
        for verb in ["CREATE", "UPDATE"] {
            let response = client
                .try_api(
                    &format!("STREAM.{verb}.s"),
                    stream_config("s", json!({field: value})),
                )
                .await;
            assert_eq!(
                response["error"]["err_code"],
                if field == "num_replicas" {
                    10074
                } else {
                    10052
                },
                "{response}"
            );
            assert!(
                response["error"]["description"]
                    .as_str()
                    .unwrap()
                    .contains(field),
                "{response}"
            );
        }
    }
    for (name, subjects) in [
        ("KV_b", json!(["$KV.other.>"])),
        ("KV_b", json!([])),
        ("KV_b", json!(["$KV.b.>", "x"])),
        ("OBJ_b", json!(["$O.b.>"])),
        ("s", json!(["a b"])),
        ("s", json!(["$JS.EVENT.>"])),
        ("s!", json!(["a"])),
    ] {
        let config = json!({"name": name, "subjects": subjects});
        assert_eq!(
            client
                .refusal(&format!("STREAM.CREATE.{name}"), config)
                .await,
            [500, 10052]
        );
    }
    assert_eq!(
        client
            .refusal("STREAM.CREATE.s", json!({"name": "t"}))
            .await,
        [400, 10056]
    );

    let metadata = json!({"_nats.level": "9", "buslane.max_value": "1", "team": "a"});
    let zeros = json!({"name": "s", "mirror": null, "sources": [], "placement": {"cluster": ""}, "metadata": metadata});
    let info = client.api("STREAM.CREATE.s", zeros).await;
    assert_eq!(
        (&info["config"]["subjects"], &info["config"]["metadata"]),
        (&json!(["s"]), &json!({"team": "a"}))
    );
    assert!(
        ["cluster", "domain"]
            .iter()
            .all(|field| info[field].is_null()),
        "{info}"
    );
}

#[tokio::test]
async fn a_consumer_pushes_only_to_subscribers_and_its_settings_are_capped() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    add_stream(&mut client, "target", json!({})).await;
    add_bucket(&mut client, "b").await;
    store(&mut client, "s.a", &[], "pushed").await;
    for (config, code) in [
        (json!({"deliver_subject": "$KV.b.k"}), 10003),
        (json!({"deliver_subject": "$JS.API.STREAM.DELETE.s"}), 10003),
        (json!({"deliver_subject": "a.*"}), 10079),
        (json!({"deliver_subject": "a b"}), 10112),
        (
            json!({"deliver_subject": "a", "deliver_group": "a b"}),
            10052,
        ),
        (json!({"filter_subject": "s.a 1\r\nPUB"}), 10052),
        (json!({"direct": true}), 10052),
        (json!({"sourcing": true}), 10052),
        (json!({"sample_freq": "100"}), 10052),
        (json!({"max_waiting": 10_001}), 10052),
        (json!({"durable_name": "other"}), 10017),
    ] {
        let (operation, body) = consumer("s", "c", config);
        assert_eq!(
            client.refusal(&operation, body.clone()).await[1],
            code,
            "{body}"
        );
    }
    assert_eq!(
        client
            .refusal("CONSUMER.CREATE.target.c", consumer("s", "c", json!({})).1)
            .await,
        [400, 10056]
    );
    let (operation, body) = consumer("KV_b", "c", json!({"filter_subject": "$KV.other.>"}));
    assert_eq!(client.refusal(&operation, body).await, [500, 10052]);

    client.listen("target.>", 1).await;
    client.listen("target.x workers", 2).await;
    let config = json!({"deliver_subject": "target.x", "deliver_group": "workers", "filter_subject": "s.*", "ack_policy": "all", "max_ack_pending": -1});
    let shown = &add_consumer(&mut client, "s", "c", config).await["config"];
    assert_eq!(
        [
            &shown["deliver_subject"],
            &shown["deliver_group"],
            &shown["filter_subject"]
        ],
        ["target.x", "workers", "s.*"]
    );
    assert_eq!(shown["max_ack_pending"], 100_000);
    let pushed = client.hear().await;
    assert_eq!(
        (
            pushed.sid,
            &*pushed.subject,
            pushed.reply.split('.').count()
        ),
        (2, "s.a", 9)
    );
    assert_eq!(
        client.api("STREAM.INFO.target", json!(null)).await["state"]["messages"],
        0
    );
    client.publish(&pushed.reply, &[], "nonsense").await;
    assert_eq!(client.flush().await, [denied("Publish", &pushed.reply)]);
}

#[tokio::test]
async fn calls_that_span_the_account_or_move_whole_streams_are_not_offered() {
    let (_server, acme, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    publish(&acme, "topic", "").await.expect(200);
    for operation in [
        "STREAM.SNAPSHOT.s",
        "STREAM.RESTORE.s",
        "STREAM.LEADER.STEPDOWN.s",
        "STREAM.PEER.REMOVE.s",
        "META.LEADER.STEPDOWN",
        "SERVER.REMOVE",
        "ACCOUNT.PURGE.a",
        "CONSUMER.UNPIN.s.c",
        "BUSLANE.LIST.t-",
        "BUSLANE.READ.s",
        "STREAM.INFO.s.extra",
    ] {
        assert_eq!(
            client
                .refusal(operation, json!({"deliver_subject": "x"}))
                .await,
            BAD_REQUEST,
            "{operation}"
        );
    }
    for stream in ["*", ">"] {
        assert_eq!(
            client
                .refusal(&format!("STREAM.INFO.{stream}"), json!(null))
                .await,
            [404, 10059]
        );
    }
    for subject in [">", "*.>", "queue.>", "pub.>"] {
        let names = client
            .api("STREAM.NAMES", json!({"subject": subject}))
            .await;
        assert_eq!(
            names["total"],
            u64::from(subject.starts_with(['*', '>'])),
            "{names}"
        );
    }
}

#[tokio::test]
async fn what_the_platform_adds_to_an_orgs_message_is_not_shown() {
    let (server, acme, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    let mut headers = async_nats::HeaderMap::new();
    for name in [
        "Nats-Of-A-Later-Release",
        "Nats-Request-Info",
        "Nats-Stream",
        "Nats-Consumer-Stalled",
        "Description",
    ] {
        headers.insert(name, "t-globex-secret");
    }
    headers.insert("Kept", "yes");
    let platform = async_nats::jetstream::new(server.nats().await);
    let subject = format!("pub.{}.s.a", acme.org);
    until("the stream's interest to spread", async || {
        platform
            .publish_with_headers(subject.clone(), headers.clone(), "".into())
            .await
            .unwrap()
            .await
            .is_ok()
    })
    .await;
    add_worker(&mut client, "s").await;
    let delivery = client
        .request("$JS.API.CONSUMER.MSG.NEXT.s.worker", &[], "")
        .await;
    assert_eq!(delivery.headers, "NATS/1.0\r\nKept: yes\r\n\r\n");
}
