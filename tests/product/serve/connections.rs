//! The bounds on HTTP connections.

use std::process::Command;

use super::{read_to_close, send_raw};
use crate::harness::*;

const HEALTH: &str = "GET /v1/mq/health HTTP/1.1\r\nHost: bus\r\nConnection: close\r\n";

#[tokio::test]
async fn a_connection_that_sends_no_full_headers_is_closed() {
    let server = Server::builder()
        .args(["--header-timeout", "200ms"])
        .start()
        .await;
    for sent in ["", HEALTH] {
        assert!(
            !read_to_close(send_raw(&server, sent).await)
                .await
                .contains("200 OK")
        );
    }
}

#[tokio::test]
async fn garbage_and_oversized_headers_are_refused() {
    let server = Server::start().await;
    let oversized = format!("{HEALTH}Padding: {}\r\n\r\n", "x".repeat(65 * 1024));
    for (sent, status) in [("\0\0\0\r\n\r\n", "400"), (&oversized, "431")] {
        let answer = read_to_close(send_raw(&server, sent).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{answer}"
        );
    }
    server.anonymous().get("/v1/mq/health").await.expect(200);
}

#[tokio::test]
async fn a_connection_over_the_limit_gets_503() {
    let args = ["--max-connections", "2", "--header-timeout", "10m"];
    let server = Server::builder().args(args).start().await;
    let held = [send_raw(&server, "").await, send_raw(&server, "").await];
    let caller = server.anonymous();
    let from_a_page = caller.request(Method::GET, "/v1/mq/health");
    let refusal = Reply::of(from_a_page.header("Origin", "https://app.example.com")).await;
    assert_eq!(refusal.headers["access-control-allow-origin"], "*");
    let refusal = refusal.expect(503);
    assert_eq!(refusal["detail"], "the server has too many connections");
    server.ops_get("/readyz").await.expect(200);

    drop(held);
    until("a free seat", async || {
        caller.get("/v1/mq/health").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn the_open_file_limit_is_raised_and_the_api_gets_five_eighths() {
    let directory = tempfile::tempdir().unwrap();
    let script =
        r#"ulimit -Sn 100; ulimit -Hn 300; exec "$0" serve --port 0 --ops-port 0 --bus-port 0"#;
    let mut shell = Command::new("sh");
    shell
        .current_dir(&directory)
        .env_clear()
        .args(["-ec", script])
        .arg(buslane().get_program());
    let mut process = Process::spawn(&mut shell);
    let logged = |process: &Process| {
        process
            .stderr()
            .contains("max_connections=185")
            .then_some(())
    };
    process.watch("the connection limit", logged).await;
}
