//! Requests, their answers, and receipts.

use futures_util::StreamExt as _;

use super::*;

#[tokio::test]
async fn an_answer_reaches_only_the_connection_that_asked() {
    let (server, acme, mut asker) = connected().await;
    let mut service = RawNats::connect(&server, &acme).await;
    let mut spy = RawNats::connect(&server, &acme).await;
    service.listen("echo", 1).await;
    spy.listen("_INBOX.>", 1).await;
    spy.listen(&format!("{}.1", asker.inbox), 2).await;
    asker.ask("echo", &[], "question").await;
    let request = service.hear().await;
    assert!(request.reply.starts_with("_R_."), "{request:?}");

    // It looks like a receipt, and is passed on as it is.
    let text = r#"{"stream":"t-other-S","seq":1}"#;
    service
        .publish(&request.reply, &["Nats-Service-Error: no"], text)
        .await;
    let answer = asker.answer().await;
    assert_eq!(
        (&answer.subject, &*answer.text),
        (&format!("{}.1", asker.inbox), text)
    );
    assert_eq!(answer.header("Nats-Service-Error"), Some("no"));
    service
        .publish(&format!("{0} {0}", request.reply), &[], text)
        .await;
    let answer = asker.answer().await;
    assert_eq!((&*answer.text, &*answer.reply), (text, ""));
    asker.api("INFO", json!(null)).await;
    assert_eq!(spy.flush().await, []);
}

#[tokio::test]
async fn a_sealed_subject_serves_any_prefix_and_instance_of_its_org_and_nobody_else() {
    let (server, acme, mut asker) = connected().await;
    let mut service = RawNats::connect(&server, &acme).await;
    service.listen("echo", 1).await;
    asker.ask("echo", &[], "").await;
    let sealed = service.hear().await.reply;

    let mut stranger = RawNats::connect(&server, &server.tenant()).await;
    let mut reader = connect_narrowed(&server, &acme, json!({"scopes": ["consume"]})).await;
    let edited = format!("{}AAAA", &sealed[..sealed.len() - 4]);
    for (client, subject) in [
        (&mut stranger, &sealed),
        (&mut reader, &sealed),
        (&mut service, &edited),
    ] {
        client.publish(subject, &[], "forged").await;
        assert_eq!(client.flush().await, [denied("Publish", subject)]);
    }
    let sibling = server.sibling().await;
    let mut customer = connect_narrowed(&sibling, &acme, json!({"prefix": "a."})).await;
    customer.publish(&sealed, &[], "genuine").await;
    assert_eq!(asker.answer().await.text, "genuine");
}

#[tokio::test]
async fn a_plain_reply_subject_is_shown_as_it_is_and_is_no_more_private() {
    let (server, acme, mut asker) = connected().await;
    let mut service = connect_narrowed(&server, &acme, json!({"prefix": "svc."})).await;
    service.listen("svc.echo", 1).await;
    asker.listen("*.back", 1).await;
    for (reply, refusals) in [
        ("own.back", vec![denied("Publish", "own.back")]),
        ("svc.back", vec![]),
    ] {
        asker.publish(&format!("svc.echo {reply}"), &[], "").await;
        assert_eq!(service.hear().await.reply, reply);
        service.publish(reply, &[], "answer").await;
        assert_eq!(service.flush().await, refusals);
    }
    assert_eq!(asker.hear().await.subject, "svc.back");
}

#[tokio::test]
async fn no_responders_is_reported_by_the_clients_own_subject_unless_somebody_listens() {
    let (server, acme, mut client) = connected().await;
    for subject in [
        "nobody.home",
        "_INBOX.nobody",
        "$KV.no-bucket.k",
        "$JS.API.CONSUMER.MSG.NEXT.s.c",
        "$JS.API.DIRECT.GET.KV_b.$KV.b.k",
        "$JS.ACK.s.c.1.1.1.1.0",
    ] {
        let answer = client.request(subject, &[], "").await;
        assert_eq!(
            (answer.status(), answer.header("Nats-Subject")),
            ("503", Some(subject))
        );
    }
    assert_eq!(
        client
            .request("nobody", &["Nats-Expected-Stream: s"], "")
            .await
            .status(),
        "503"
    );
    let mut unasking = RawNats::connect_with(&server, &acme, json!({"no_responders": false})).await;
    unasking.ask("nobody.home", &[], "").await;
    assert_eq!(unasking.flush().await, []);

    // A mere listener makes it a time-out, as on any server.
    unasking.listen(">", 1).await;
    client.ask("nobody.home", &[], "").await;
    assert_eq!(
        (unasking.hear().await.sid, client.flush().await),
        (1, vec![])
    );
}

#[tokio::test]
async fn a_tenants_service_answers_http_and_the_platform_even_on_a_stored_subject() {
    let (server, acme, mut service) = connected().await;
    add_stream(&mut service, "stored", json!({})).await;
    service.listen("*.echo", 1).await;
    let mut answer = async || {
        let request = service.hear().await;
        service
            .publish(&request.reply, &["Kind: echo"], &request.text)
            .await;
    };
    for subject in ["plain.echo", "stored.echo"] {
        let asking = acme.post(
            "/v1/pubsub/request",
            json!({"subject": subject, "data": "hi"}),
        );
        let reply = tokio::join!(asking, answer()).0.expect(200);
        assert_eq!(
            (&reply["data"], &reply["headers"]["Kind"]),
            (&json!("hi"), &json!(["echo"]))
        );
    }
    let asking = platform_request(&server, format!("pub.{}.plain.echo", acme.org), "hello");
    assert_eq!(tokio::join!(asking, answer()).0.payload, "hello");
}

#[tokio::test]
async fn a_platform_responder_can_be_aimed_at_nothing_but_the_asker() {
    let (server, acme, mut client) = connected().await;
    let platform = server.nats().await;
    let mut requests = platform
        .subscribe(format!("pub.{}.billing", acme.org))
        .await
        .unwrap();
    for reply in [
        "$JS.API.STREAM.DELETE.x",
        "$KV.b.k",
        "$JS.ACK.s.c.1.1.1.1.0",
        "$SYS.REQ.x",
        "_R_.x",
        "a.*",
        "a..b",
    ] {
        client.publish(&format!("billing {reply}"), &[], "").await;
        assert_eq!(
            client.flush().await,
            [denied("Publish", "billing")],
            "{reply}"
        );
    }
    let request = eventually("interest to spread", async || {
        client.publish("billing pub.globex.x", &[], "").await;
        client.flush().await;
        tokio::time::timeout(std::time::Duration::from_millis(100), requests.next())
            .await
            .ok()?
    })
    .await;
    assert!(request.reply.unwrap().starts_with("_link."));
    client.ask("billing", &[], "real").await;
    let request = requests
        .filter(|request| std::future::ready(request.payload == "real"))
        .next()
        .await;
    platform
        .publish(request.unwrap().reply.unwrap(), "paid".into())
        .await
        .unwrap();
    assert_eq!(client.answer().await.text, "paid");
}

#[tokio::test]
async fn a_subscriber_is_never_given_the_subject_on_which_a_receipt_is_awaited() {
    let (server, acme, mut client) = connected().await;
    let sibling = server.sibling().await;
    let mut spy = RawNats::connect(&sibling, &acme).await;
    spy.listen("s.>", 1).await;
    spy.listen("$KV.b.>", 2).await;
    // The spy's instance has looked at the org's streams before they change.
    eventually("interest to spread", async || {
        client.publish("s.a _INBOX.early", &[], "early").await;
        spy.flush().await.pop()
    })
    .await;
    add_stream(&mut client, "s", json!({})).await;
    add_bucket(&mut client, "b").await;
    until("the other instance to know the stream", async || {
        store(&mut client, "s.a", &[], "client").await;
        loop {
            match spy.hear().await {
                heard if heard.text == "client" => return heard.reply.is_empty(),
                _ => {}
            }
        }
    })
    .await;
    client.publish("s.a plain.reply", &[], "plain").await;
    store(&mut client, "$KV.b.k", &[], "key").await;
    send(&acme, "s.a", 1).await.expect(200);
    acme.put("/v1/kv/b/k", json!({"value": "http"}))
        .await
        .expect(200);
    platform_request(&server, format!("pub.{}.s.a", acme.org), "platform").await;
    for _ in 0..5 {
        let heard = spy.hear().await;
        assert_eq!(heard.reply, "", "{heard:?}");
    }

    // Without receipts, a stream only records requests.
    client
        .api(
            "STREAM.UPDATE.s",
            stream_config("s", json!({"no_ack": true})),
        )
        .await;
    until("the other instance to know the change", async || {
        client.ask("s.a", &[], "").await;
        !spy.hear().await.reply.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_platform_stream_sends_the_tenant_no_receipt_and_obeys_none_of_its_headers() {
    let (server, acme) = start_with("").await;
    let (name, platform) = (
        unique("AUDIT"),
        async_nats::jetstream::new(server.nats().await),
    );
    let config = async_nats::jetstream::stream::Config {
        name: name.clone(),
        subjects: vec![format!("pub.{}.audited", acme.org)],
        allow_rollup: true,
        ..Default::default()
    };
    let mut audit = platform.create_stream(config).await.unwrap();
    let mut client = RawNats::connect(&server, &acme).await;
    for header in [
        "Nats-Msg-Id: 1",
        "Nats-Rollup: all",
        "Nats-TTL: 1",
        "Nats-Expected-Last-Sequence: 9",
        "Nats-Expected-Last-Msg-Id: x",
    ] {
        assert_eq!(
            not_stored(&mut client, "audited", &[header], "").await,
            BAD_REQUEST
        );
    }
    client.ask("audited", &[], "").await;
    until("the message to be stored", async || {
        audit.info().await.unwrap().state.messages == 1
    })
    .await;
    assert_eq!(client.api("STREAM.NAMES", json!(null)).await["total"], 0);
    assert_eq!(
        client
            .refusal(&format!("STREAM.INFO.{name}"), json!(null))
            .await,
        [404, 10059]
    );
    assert_eq!(client.flush().await, []);
}
