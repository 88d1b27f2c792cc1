//! What one caller can make the server hold.

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::*;

const MEBIBYTE: usize = 1 << 20;

/// Sends a request's head, and then neither sends nor reads.
async fn stall(server: &Server, client: &Client, line: &str, length: usize) -> TcpStream {
    let mut socket = TcpStream::connect(server.api.strip_prefix("http://").unwrap())
        .await
        .unwrap();
    let head = format!(
        "{line} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {}\r\ncontent-length: {length}\r\n\r\n",
        client.token
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_payload_nests_only_so_deep() {
    let server = Server::start().await;
    let tenant = server.tenant();
    for (depth, status) in [(511, 200), (512, 400), (1_000_000, 400)] {
        let body = format!(
            r#"{{"topic": "t", "payload": {}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        );
        let reply = Reply::of(tenant.request(Method::POST, "/v1/queue/publish").body(body)).await;
        assert_eq!(reply.text.contains("512 levels"), status == 400);
        reply.expect(status);
    }
}

#[tokio::test]
async fn slow_senders_hold_up_only_their_own_orgs_large_bodies() {
    let server = Server::start().await;
    let (slow, other, large) = (server.tenant(), server.tenant(), "x".repeat(MEBIBYTE));
    let mut senders = Vec::new();
    for _ in 0..40 {
        senders.push(stall(&server, &slow, "POST /v1/queue/publish", 16 * MEBIBYTE).await);
    }
    // Together they announce more than the whole server has memory for.
    publish(&slow, "t", "small").await.expect(200);
    publish(&other, "t", &large).await.expect(200);
    drop(senders);
    publish(&slow, "t", &large).await.expect(200);
}

#[tokio::test]
#[ignore = "moves 300 MiB; run by scripts/interop"]
async fn unread_answers_are_bounded_and_come_free_with_their_connections() {
    let server = Server::builder()
        .embedded()
        .args(["--header-timeout", "10m"])
        .start()
        .await;
    let (slow, other) = (server.tenant(), server.tenant());
    for _ in 0..2 {
        publish(&slow, "t", &"x".repeat(7 * MEBIBYTE))
            .await
            .expect(200);
    }
    let mut readers = Vec::new();
    while slow.get("/v1/queue/topic").await.status == 200 {
        assert!(readers.len() < 64, "nothing refused the reads");
        let socket = stall(&server, &slow, "GET /v1/queue/topic/t/message", 0).await;
        within("the answer to begin", socket.readable())
            .await
            .unwrap();
        readers.push(socket);
    }
    assert!(
        slow.get("/v1/queue/topic").await.expect(429)["detail"]
            .to_string()
            .contains("yet to read")
    );
    other.get("/v1/queue/topic").await.expect(200);
    drop(readers);
    until("reads to work again", async || {
        slow.get("/v1/queue/topic").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_caller_that_stops_reading_is_cut_off() {
    let args = ["--header-timeout", "3s", "--log-level", "debug"];
    let server = Server::builder().embedded().args(args).start().await;
    let tenant = server.tenant();
    for _ in 0..2 {
        // On a slow machine, a kept connection could time out while the next body is made.
        let request = tenant.request(Method::POST, "/v1/queue/publish");
        let message = json!({"topic": "t", "payload": "x".repeat(7 * MEBIBYTE)});
        let request = request.header("connection", "close").json(&message);
        Reply::of(request).await.expect(200);
    }
    let _socket = stall(&server, &tenant, "GET /v1/queue/topic/t/message", 0).await;
    until("the server to give up", async || {
        server.log().contains("error writing a body")
    })
    .await;
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_reads_only_after_sending() {
    let server = Server::start().await;
    let reader = narrowed(&server.tenant(), json!({"scopes": ["consume"]})).await;
    let mut socket = stall(&server, &reader, "POST /v1/queue/publish", 8 * MEBIBYTE).await;
    socket.write_all(&vec![b' '; 8 * MEBIBYTE]).await.unwrap();
    let next = "GET /v1/kv/health HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n";
    socket.write_all(next.as_bytes()).await.unwrap();
    let mut answers = String::new();
    within("both answers", socket.read_to_string(&mut answers))
        .await
        .unwrap();
    assert!(
        answers.starts_with("HTTP/1.1 403") && answers.contains("HTTP/1.1 200"),
        "{answers}"
    );
}
