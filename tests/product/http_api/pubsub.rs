//! Publish and request.

use async_nats::HeaderMap;

use super::*;

const REQUEST: &str = "/v1/pubsub/request";

/// Answers every request on a subject with the given bodies in turn, or with an echo.
async fn respond(server: &Server, tenant: &Tenant, subject: &str, bodies: &'static [&[u8]]) {
    let nats = server.nats().await;
    let mut requests = tenant.listen(&nats, subject).await;
    tokio::spawn(async move {
        let mut bodies = bodies.iter().cycle();
        while let Some(request) = requests.next().await {
            let body = bodies.next().map_or(request.payload, |body| (*body).into());
            if let Some(reply) = request.reply {
                let headers = request.headers.unwrap_or_default();
                (nats.publish_with_headers(reply, headers, body).await).unwrap();
            }
        }
    });
}

#[tokio::test]
async fn a_message_is_published_stored_and_consumed() {
    let (_server, acme) = start_with_orders().await;
    acme.consumer("billing", json!({})).await;
    let receipt = acme
        .publish_with("orders.created", "one", json!({"Trace-Id": "7"}))
        .await;
    assert_eq!(
        receipt.expect(200),
        json!({"ok": true, "stream": "ORDERS", "seq": 1})
    );

    let pulled = acme.pull("billing", json!({})).await.expect(200);
    let message = &pulled["messages"][0];
    assert_recent(&message["timestamp"]);
    let expected = json!({"messages": [{
        "subject": "orders.created", "data": "one", "headers": {"Trace-Id": ["7"]},
        "sequence": 1, "timestamp": message["timestamp"], "num_delivered": 1,
    }]});
    assert_eq!(pulled, expected);
}

#[tokio::test]
async fn without_a_stream_subscribers_get_it_and_nothing_is_kept() {
    let (server, acme) = start().await;
    assert_eq!(
        acme.publish("orders.a", "unheard").await,
        json!({"ok": true})
    );
    let nats = server.nats().await;
    let mut subscriber = acme.listen(&nats, "orders.>").await;
    let receipt = acme
        .publish_with(" orders.a\n", "heard", json!({"x-Mixed": "1"}))
        .await;
    assert_eq!(receipt.expect(200), json!({"ok": true}));

    let message = within("the message", subscriber.next()).await.unwrap();
    assert_eq!(message.subject.as_str(), acme.physical("orders.a"));
    assert_eq!((&*message.payload, message.reply), (&b"heard"[..], None));
    assert_eq!(
        message.headers.unwrap().get("x-Mixed").unwrap().as_str(),
        "1"
    );
    assert_eq!(acme.orders(json!({})).await["state"]["messages"], 0);
}

#[tokio::test]
async fn a_receipt_follows_the_stream_as_it_comes_and_goes() {
    let (server, acme) = start().await;
    let sibling = server.sibling().await;
    let elsewhere = Tenant(acme.0.via(&sibling));
    let nats = server.nats().await;
    let _silent = elsewhere.listen(&nats, "orders.>").await;
    assert_eq!(elsewhere.publish("orders.a", "").await, json!({"ok": true}));
    acme.orders(json!({})).await;
    assert_eq!(elsewhere.publish("orders.a", "").await["stream"], "ORDERS");
    acme.delete(STREAM).await.expect(204);
    acme.orders(json!({"name": "NEWER"})).await;
    assert_eq!(elsewhere.publish("orders.a", "").await["stream"], "NEWER");
    acme.delete("/v1/mq/stream/NEWER").await.expect(204);
    assert_eq!(elsewhere.publish("orders.a", "").await, json!({"ok": true}));
}

#[tokio::test]
async fn text_comes_back_exactly() {
    let (server, acme) = start_with_orders().await;
    acme.consumer("reader", json!({})).await;
    respond(&server, &acme, "echo", &[]).await;
    let largest = "é".repeat(MAX_PAYLOAD / 2);
    for (sequence, data) in (1..).zip([UNUSUAL_TEXT, "", &largest]) {
        acme.publish("orders.a", data).await;
        assert!(words(acme.read(&format!("seq={sequence}")).await) == data);
        assert!(words(acme.pull("reader", json!({})).await) == data);
        let body = json!({"subject": "echo", "data": data, "timeoutMs": 30_000});
        assert!(acme.post(REQUEST, body).await.expect(200)["data"] == data);
    }
}

#[tokio::test]
async fn max_payload_counts_headers_and_a_refusal_affects_no_other_publish() {
    let (_server, acme) = start_with_orders().await;
    let full = "x".repeat(MAX_PAYLOAD);
    for path in ["/v1/pubsub/publish", REQUEST] {
        let over = json!({"subject": "orders.a", "data": full.clone() + "x"});
        assert_refused(acme.post(path, over).await, 413, "8388608");
        let with_header = json!({"subject": "orders.a", "data": full, "headers": {"a": "b"}});
        acme.post(path, with_header).await.expect(413);
    }
    let huge_header = json!({"a": "x".repeat(70_000)});
    assert_refused(
        acme.publish_with("orders.a", "", huge_header).await,
        400,
        "64 KiB",
    );
    assert_eq!(acme.publish("orders.a", "").await["seq"], 1);
}

#[tokio::test]
async fn a_stream_refuses_a_message_above_its_own_limit() {
    let (_server, acme) = start().await;
    acme.orders(json!({"max_msg_size": 20})).await;
    acme.publish("orders.a", &"x".repeat(20)).await;
    let over = acme
        .publish_with("orders.a", &"x".repeat(21), Value::Null)
        .await;
    assert_refused(over, 400, "limit");
    let with_header = acme.publish_with("orders.a", "xxxxx", json!({"a": "b"}));
    assert_refused(with_header.await, 400, "limit");
}

#[tokio::test]
async fn a_repeated_id_stores_nothing() {
    let (_server, acme) = start_with_orders().await;
    let id = json!({"Nats-Msg-Id": "order-7"});
    acme.publish_with("orders.a", "first", id.clone())
        .await
        .expect(200);
    acme.publish("orders.a", "other").await;
    let repeat = acme
        .publish_with("orders.b", "again", id.clone())
        .await
        .expect(200);
    assert_eq!(
        repeat,
        json!({"ok": true, "stream": "ORDERS", "seq": 1, "duplicate": true})
    );
    assert_eq!(acme.stored().await, "first other");
    assert_eq!(
        acme.publish_with("loose", "", id).await.expect(200),
        json!({"ok": true})
    );
}

#[tokio::test]
async fn concurrent_repeats_of_an_id_store_one_message() {
    let (_server, acme) = start_with_orders().await;
    let publish = |_| acme.publish_with("orders.a", "once", json!({"Nats-Msg-Id": "same"}));
    for receipt in futures_util::future::join_all((0..16).map(publish)).await {
        assert_eq!(receipt.expect(200)["seq"], 1);
    }
    assert_eq!(acme.stored().await, "once");
}

#[tokio::test]
async fn expectations_are_enforced() {
    let (_server, acme) = start_with_orders().await;
    acme.publish("orders.a", "1").await;
    acme.publish_with("orders.b", "2", json!({"Nats-Msg-Id": "two"}))
        .await
        .expect(200);
    for (name, wrong, right) in [
        ("Nats-Expected-Last-Msg-Id", "one", "two"),
        ("Nats-Expected-Last-Sequence", "2", "3"),
        ("Nats-Expected-Last-Subject-Sequence", "1", "4"),
        ("Nats-Expected-Stream", "OTHER", "ORDERS"),
    ] {
        let failed = acme
            .publish_with("orders.a", "no", json!({name: wrong}))
            .await;
        assert_eq!(failed.expect(400)["code"], "expectation_failed", "{name}");
        acme.publish_with("loose", "no", json!({name: right}))
            .await
            .expect(400);
        acme.publish_with("orders.a", "yes", json!({name: right}))
            .await
            .expect(200);
    }
    let malformed = json!({"Nats-Expected-Last-Sequence": "six"});
    assert_refused(
        acme.publish_with("orders.a", "no", malformed).await,
        400,
        "sequence",
    );
    assert_eq!(acme.stored().await, "1 2 yes yes yes yes");
}

#[tokio::test]
async fn no_refused_message_stops_its_stream() {
    let (_server, acme) = start().await;
    acme.orders(json!({"max_bytes": 100_000})).await;
    for (sequence, wrong) in (1..).zip(["wrong", "\t", "\u{a0}", ""]) {
        let headers = json!({"Nats-Expected-Last-Msg-Id": wrong});
        let request = json!({"subject": "orders.a", "headers": headers, "timeoutMs": 300});
        let asked = acme.post("/v1/pubsub/request", request).await;
        assert!([400, 408].contains(&asked.status), "{asked:?}");
        acme.publish_with("orders.a", "", headers).await.expect(400);
        assert_eq!(acme.publish("orders.a", "").await["seq"], sequence);
    }
    let above_max_bytes = acme
        .publish_with("orders.a", &"x".repeat(200_000), Value::Null)
        .await;
    assert!(
        [200, 400].contains(&above_max_bytes.status),
        "{above_max_bytes:?}"
    );
    let filler = "x".repeat(usize::from(u16::MAX) - "NATS/1.0\r\na: \r\n\r\n".len());
    acme.publish_with("orders.a", "", json!({"a": filler}))
        .await
        .expect(200);
    acme.publish_with("orders.a", "", json!({"a": filler + "x"}))
        .await
        .expect(400);
    acme.publish("orders.a", "").await;
}

#[tokio::test]
async fn a_live_responder_answers() {
    let (server, acme) = start().await;
    respond(&server, &acme, "echo.*", &[]).await;
    let body = json!({"subject": " echo.a ", "data": "ping", "headers": {"Lang": "fr: é"}});
    let expected = json!({"subject": "echo.a", "data": "ping", "headers": {"Lang": ["fr: é"]}});
    assert_eq!(acme.post(REQUEST, body).await.expect(200), expected);
    let bare = acme
        .post(REQUEST, json!({"subject": "echo.b", "timeoutMs": -1}))
        .await;
    assert_eq!(bare.expect(200), json!({"subject": "echo.b", "data": ""}));
}

#[tokio::test]
async fn a_reply_is_lossy_text_with_filtered_headers() {
    let (server, acme) = start().await;
    let nats = server.nats().await;
    let mut requests = acme.listen(&nats, "ask").await;
    let answering = async {
        let request = requests.next().await.unwrap();
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("Tag", "a"),
            ("Tag", "b"),
            ("Nats-Service-Error", "sold out"),
            ("Nats-Service-Error-Code", "409"),
            ("Nats-Subject", request.subject.as_str()),
            ("nats-stream", request.subject.as_str()),
        ] {
            headers.append(name, value);
        }
        let body = (&b"a\xffb"[..]).into();
        (nats
            .publish_with_headers(request.reply.unwrap(), headers, body)
            .await)
            .unwrap();
    };
    let asking = acme.post(REQUEST, json!({"subject": "ask", "timeoutMs": 30_000}));
    let (reply, ()) = tokio::join!(asking, within("the request", answering));
    let headers = json!({
        "Tag": ["a", "b"], "Nats-Service-Error": ["sold out"], "Nats-Service-Error-Code": ["409"],
    });
    let expected = json!({"subject": "ask", "data": "a\u{fffd}b", "headers": headers});
    assert_eq!(reply.expect(200), expected);
}

#[tokio::test]
async fn no_responder_is_404_and_no_reply_is_408() {
    let (server, acme) = start().await;
    acme.post(REQUEST, json!({"subject": "ask"}))
        .await
        .expect(404);
    let nats = server.nats().await;
    let _silent = acme.listen(&nats, "ask").await;
    acme.post(REQUEST, json!({"subject": "ask", "timeoutMs": 300}))
        .await
        .expect(408);
}

#[tokio::test]
async fn a_stream_stores_a_request_but_is_no_responder() {
    let (server, acme) = start_with_orders().await;
    let unanswered = json!({"subject": "orders.a", "data": "unanswered", "timeoutMs": 1000});
    acme.post(REQUEST, unanswered).await.expect(408);

    // This responder waits for the store, so the stream's receipt is always ahead of it.
    let nats = server.nats().await;
    let mut requests = acme.listen(&nats, "orders.b").await;
    let answering = async {
        let reply = requests.next().await.unwrap().reply.unwrap();
        until("the store", async || {
            acme.stored().await == "unanswered answered"
        })
        .await;
        nats.publish(reply, r#"{"stream":"ORDERS","seq":2}"#.into())
            .await
            .unwrap();
    };
    let body = json!({"subject": "orders.b", "data": "answered", "timeoutMs": 30_000});
    let (reply, ()) = tokio::join!(acme.post(REQUEST, body), within("the request", answering));
    assert_eq!(reply.expect(200)["data"], r#"{"stream":"ORDERS","seq":2}"#);
}

#[tokio::test]
async fn a_subscriber_is_never_taken_for_the_receipt() {
    let (server, acme) = start_with_orders().await;
    let fakes: &[&[u8]] = &[
        br#"{"stream":"ORDERS","seq":99}"#,
        br#"{"error":{"code":400,"err_code":10054},"stream":"t-other-X","seq":0}"#,
        b"thanks",
    ];
    respond(&server, &acme, "*.a", fakes).await;
    for sequence in 1..=6 {
        let expected = json!({"ok": true, "stream": "ORDERS", "seq": sequence});
        assert_eq!(acme.publish("orders.a", "").await, expected);
    }
    for _ in fakes {
        assert_eq!(acme.publish("loose.a", "").await, json!({"ok": true}));
    }
}

#[tokio::test]
async fn a_malformed_subject_is_refused_and_changes_nothing() {
    let (_server, acme) = start().await;
    acme.orders(json!({"subjects": [">"]})).await;
    let too_long = "s".repeat(257);
    for subject in [
        "",
        " ",
        ".",
        "a.",
        ".a",
        "a..b",
        "*",
        ">",
        "a.*",
        "a.>",
        "a*b",
        "a>b",
        "a b",
        "a\tb",
        "a\r\nPUB b 0",
        "a\0",
        "é",
        "a\u{7f}",
        &too_long,
    ] {
        for path in ["/v1/pubsub/publish", REQUEST] {
            assert_refused(
                acme.post(path, json!({"subject": subject})).await,
                400,
                "subject",
            );
        }
    }
    assert_refused(
        acme.post("/v1/pubsub/publish", json!({})).await,
        400,
        "subject",
    );
    assert_eq!(acme.publish(&"s".repeat(256), "").await["seq"], 1);
}
