//! Reading and deleting stored messages.

use super::*;

#[tokio::test]
async fn the_first_selector_that_is_given_decides() {
    let (_server, acme) = start_with_orders().await;
    acme.consumer("c", json!({})).await;
    acme.publish_words("a1 b1 a2 b2 a3").await;
    for (query, expected) in [
        ("seq=2", "b1"),
        ("last_by_subject=orders.b", "b2"),
        ("last_by_subject=orders.*&seq=1", "a3"),
        ("next_by_subject=orders.a", "a1 a2 a3"),
        ("next_by_subject=orders.a&seq=2", "a2 a3"),
        (
            "next_by_subject=orders.%3E&limit=2&last_by_subject=orders.a",
            "a1 b1",
        ),
        ("next_by_subject=orders.a&seq=many&limit=0", "a1 a2 a3"),
        ("next_by_subject=orders.a&seq=18446744073709551615", ""),
        ("next_by_subject=elsewhere", ""),
        ("next_by_subject=&last_by_subject=&seq=1", "a1"),
    ] {
        assert_eq!(words(acme.read(query).await), expected, "{query}");
    }
    for query in [
        "seq=6",
        "seq=18446744073709551615",
        "last_by_subject=orders.z",
    ] {
        assert_refused(acme.read(query).await, 404, "message not found");
    }
    for query in [
        "",
        "seq=0",
        "seq=-1",
        "seq=x",
        "last_by_subject=a+b",
        "next_by_subject=%3E.a",
    ] {
        acme.read(query).await.expect(400);
    }
    let message = &acme.read("seq=1").await.expect(200)["messages"][0];
    assert_fields(message, "subject data sequence timestamp");
    assert_recent(&message["timestamp"]);
    acme.await_pending("c", 5).await;
    assert_eq!(acme.drain("c").await, "a1 b1 a2 b2 a3");
}

#[tokio::test]
async fn a_deleted_message_leaves_a_gap() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1 b1 c1").await;
    acme.delete(&format!("{STREAM}/message/2"))
        .await
        .expect(204);
    for missing in ["2", "4", "18446744073709551615"] {
        let reply = acme.delete(&format!("{STREAM}/message/{missing}")).await;
        assert_refused(reply, 404, "message not found");
    }
    for malformed in ["0", "-1", "x", "1.0", "18446744073709551616"] {
        assert_refused(
            acme.delete(&format!("{STREAM}/message/{malformed}")).await,
            400,
            "seq",
        );
    }
    assert_eq!(acme.stored().await, "a1 c1");
    let state = &acme.get(STREAM).await.expect(200)["state"];
    assert_has(state, json!({"messages": 2, "first_seq": 1, "last_seq": 3}));
    assert_has(state, json!({"num_subjects": 2, "num_deleted": 1}));
    assert_recent(&state["first_ts"]);
    assert_recent(&state["last_ts"]);
}

#[tokio::test]
async fn bytes_from_the_broker_port_read_as_lossy_text() {
    let (server, acme) = start_with_orders().await;
    acme.consumer("c", json!({})).await;
    let nats = server.nats().await;
    let binary = (&b"\xff\0ok"[..]).into();
    nats.publish(acme.physical("orders.a"), binary)
        .await
        .unwrap();
    assert_eq!(words(acme.pull("c", json!({})).await), "\u{fffd}\0ok");
    assert_eq!(acme.stored().await, "\u{fffd}\0ok");
}

#[tokio::test]
async fn a_read_and_a_pull_are_limited_to_16_mib() {
    let (_server, acme) = start_with_orders().await;
    for _ in 0..3 {
        acme.publish("orders.a", &"x".repeat(6 << 20)).await;
    }
    acme.consumer("c", json!({})).await;
    let sequences = |reply: Reply| column(&reply.expect(200)["messages"], "sequence");
    assert_eq!(
        sequences(acme.read("next_by_subject=orders.a").await),
        json!([1, 2])
    );
    assert_eq!(
        sequences(acme.pull("c", json!({"batch": 3})).await),
        json!([1, 2])
    );
    let last = acme.pull("c", json!({"batch": 3})).await.expect(200);
    assert_has(
        &last["messages"][0],
        json!({"sequence": 3, "num_delivered": 1}),
    );
}
