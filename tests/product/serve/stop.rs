//! SIGTERM and SIGINT.

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::{read_to_close, send_raw};
use crate::harness::*;

const BODY: &str = r#"{"subject": "jobs", "data": "late"}"#;
const DRAIN_TIMEOUT_WARNING: &str = "closing the connections that are still busy";

/// A publish whose handler is running and waits for [`BODY`].
async fn begin_publish(server: &Server, tenant: &Client) -> TcpStream {
    let head = format!(
        "POST /v1/pubsub/publish HTTP/1.1\r\nHost: bus\r\nAuthorization: Bearer {}\r\n\
         Expect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        tenant.token,
        BODY.len()
    );
    let mut socket = send_raw(server, &head).await;
    let mut interim = [0; 25];
    within("100 Continue", socket.read_exact(&mut interim))
        .await
        .unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    socket
}

#[tokio::test]
async fn a_request_in_flight_is_finished_and_kept() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start().await;
        let tenant = server.tenant();
        tenant
            .post("/v1/mq/stream", json!({"name": "jobs"}))
            .await
            .expect(201);
        let mut publish = begin_publish(&server, &tenant).await;

        server.process.signal(signal);
        until("readiness to end", async || {
            server.ops_get("/readyz").await.status == 503
        })
        .await;
        publish.write_all(BODY.as_bytes()).await.unwrap();
        let answer = read_to_close(publish).await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        assert!(server.process.exit().await.success());

        server.start_again().await;
        let read = tenant
            .get("/v1/mq/stream/jobs/message?seq=1")
            .await
            .expect(200);
        assert_eq!(read["messages"][0]["data"], "late");
    }
}

#[tokio::test]
async fn parked_polls_and_idle_connections_do_not_hold_it_up() {
    let mut server = Server::start().await;
    let tenant = server.tenant();
    tenant
        .post("/v1/mq/stream", json!({"name": "jobs"}))
        .await
        .expect(201);
    let consumer = "/v1/mq/stream/jobs/consumer";
    tenant
        .post(consumer, json!({"durable_name": "w"}))
        .await
        .expect(201);
    let poll = tenant.request(Method::POST, &format!("{consumer}/w/next"));
    let poll = tokio::spawn(Reply::of(poll.json(&json!({"expires": "60s"}))));
    let parked = async || tenant.get(&format!("{consumer}/w")).await.json["num_waiting"] == 1;
    until("the poll to park", parked).await;
    let _idle = (send_raw(&server, "").await, server.nats().await);

    server.terminate().await;
    assert!(!server.log().contains(DRAIN_TIMEOUT_WARNING));
    let answer = poll.await.unwrap();
    assert!(matches!(answer.status, 408 | 503), "{answer:?}");
}

#[tokio::test]
async fn a_stalled_sender_is_cut_off() {
    let mut server = Server::start().await;
    let stalled = begin_publish(&server, &server.tenant()).await;
    server.terminate().await;
    assert!(!read_to_close(stalled).await.contains("200"));
}
