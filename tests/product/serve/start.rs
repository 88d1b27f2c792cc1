//! Start-up: ready, or refused with the cause.

use std::process::Command;

use super::taken_port;
use crate::harness::*;

#[tokio::test]
async fn the_ready_line_is_all_that_stdout_ever_gets() {
    let mut server = Server::embedded().await;
    server.tenant().get("/v1/mq/info").await.expect(200);
    server.terminate().await;
    let port = |url: &str| {
        url.rsplit(':')
            .next()
            .unwrap()
            .parse::<std::num::NonZeroU16>()
            .unwrap()
    };
    let [api, ops, bus] = [&server.api, &server.ops, &server.bus].map(|url| port(url));
    assert_eq!(
        server.process.stdout(),
        format!(
            "ready api=http://127.0.0.1:{api} ops=http://127.0.0.1:{ops} bus=nats://127.0.0.1:{bus}\n"
        )
    );
}

#[tokio::test]
async fn the_probes_are_on_the_ops_port_only() {
    let server = Server::start().await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(server.ops_get(probe).await.expect(200)["status"], "ok");
        server.anonymous().get(probe).await.expect(404);
    }
    server.ops_get("/v1/mq/health").await.expect(404);
}

#[tokio::test]
async fn the_hints_of_a_first_start_work_when_pasted() {
    let builder = Server::builder()
        .embedded()
        .args(["--data-dir", "Ada's $data"]);
    let mut server = builder.start().await;
    let log = server.log();
    let commands: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with("    "))
        .collect();

    let elsewhere = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .current_dir(&elsewhere)
        .env("no_proxy", "*")
        .arg("-ec")
        .arg(commands.join("\n"));
    let mut shell = Process::spawn(&mut shell);
    assert!(shell.exit().await.success());
    let last: Value = serde_json::from_str(shell.stdout().lines().last().unwrap()).unwrap();
    assert_eq!(
        last["messages"][0]["payload"],
        "Hello, bus",
        "{}",
        shell.stdout()
    );

    server.restart().await;
    assert!(!server.log().contains("curl"));
}

#[tokio::test]
async fn a_taken_port_stops_start_up() {
    let (_listener, port) = taken_port().await;
    for flag in ["--port", "--ops-port", "--bus-port"] {
        let log = Server::builder()
            .embedded()
            .args([flag, &port])
            .refusal()
            .await;
        assert!(
            [flag, &port, "in use"]
                .iter()
                .all(|part| log.contains(part)),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_data_directory_serves_one_process() {
    let builder = Server::builder().embedded();
    let first = builder.clone().start().await;
    let log = builder.refusal().await;
    assert!(
        log.contains("buslane-data") && log.contains("another process"),
        "{log}"
    );
    first
        .tenant()
        .post("/v1/mq/stream", json!({"name": "still"}))
        .await
        .expect(201);
}

#[tokio::test]
async fn unusable_files_stop_start_up() {
    for (args, cause) in [
        ("--data-dir plain/data", "plain/data"),
        ("--data-dir plain/data --signing-key key", "plain/data"),
        ("--signing-key plain", "not a buslane key file"),
    ] {
        let builder = Server::builder().embedded().file("plain", "text");
        let log = builder.args(args.split(' ')).refusal().await;
        assert!(log.contains(cause), "{args}: {log}");
    }
}
