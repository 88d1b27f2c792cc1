//! A real server whose files cannot be opened, or whose log cannot be written.

use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpStream;

use super::*;

/// More than the first segment holds.
const LARGE: usize = 300 << 10;

/// Sends `PING`, and returns the line that answers it.
async fn ping(socket: &mut BufReader<TcpStream>) -> String {
    socket.write_all(b"PING\r\n").await.unwrap();
    let mut line = String::new();
    while line.is_empty() || line.starts_with("INFO") {
        line.clear();
        assert!(
            within("an answer", socket.read_line(&mut line))
                .await
                .unwrap()
                > 0
        );
    }
    line
}

#[tokio::test]
async fn after_a_failed_write_the_liveness_probe_fails_and_no_pong_is_sent() {
    let mut server = Server::embedded().await;
    let tenant = server.tenant();
    Ledger::create(&tenant).await;
    let address = server.bus.trim_start_matches("nats://");
    let mut socket = BufReader::new(TcpStream::connect(address).await.unwrap());
    assert_eq!(ping(&mut socket).await, "PONG\r\n");

    // The second segment cannot get its name.
    let obstacle = server.directory().join(STORE).join("000000000002.log");
    fs::create_dir(&obstacle).unwrap();
    let data = "-".repeat(LARGE);
    publish(&tenant, "ledger", &data).await;
    until("the probe to fail", async || {
        server.ops_get("/healthz").await.status == 503
    })
    .await;
    let detail = server.ops_get("/healthz").await.expect(503)["detail"].to_string();
    assert_says(&detail, "cannot rename");
    assert_eq!(ping(&mut socket).await, "-ERR 'Store Failed'\r\n");

    server.kill().await;
    fs::remove_dir(&obstacle).unwrap();
    server.start_again().await;
    server.ops_get("/healthz").await.expect(200);
    assert_eq!(contents(&tenant, "ledger").await, json!([data]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_moment_without_descriptors_fails_only_the_reads_that_need_one() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let mut server = Server::embedded().await;
    let client = server.nats().await;
    let create = client.request("$JS.API.STREAM.CREATE.S", r#"{"name": "S"}"#.into());
    create.await.unwrap();
    client.request("S", "old".into()).await.unwrap();
    server.restart().await;
    let client = server.nats().await;
    let ask = async |subject: &'static str, body: String| -> Value {
        let reply = client.request(subject, body.into()).await.unwrap();
        serde_json::from_slice(&reply.payload).unwrap()
    };
    let get = async |sequence: u64| {
        ask(
            "$JS.API.STREAM.MSG.GET.S",
            json!({"seq": sequence}).to_string(),
        )
        .await
    };
    // The last message lands in a new segment, which nothing has opened for reading.
    assert_eq!(ask("S", "-".repeat(LARGE)).await["seq"], 2);
    assert_eq!(ask("S", "new".to_owned()).await["seq"], 3);

    let pid = Pid::from_raw(server.process.id() as i32);
    let none = Rlimit {
        current: Some(0),
        ..getrlimit(Resource::Nofile)
    };
    let usual = prlimit(pid, Resource::Nofile, none).unwrap();
    let refusal = get(3).await["error"].take();
    assert_eq!(refusal["err_code"], 10008, "{refusal}");
    assert_says(&refusal.to_string(), "Too many open files");
    // More than a segment holds, although the next cannot be opened.
    for sequence in 4..20 {
        assert_eq!(ask("S", "-".repeat(LARGE)).await["seq"], sequence);
    }
    prlimit(pid, Resource::Nofile, usual).unwrap();

    for sequence in [1, 3, 19] {
        assert_eq!(get(sequence).await["message"]["seq"], sequence);
    }
    server.ops_get("/healthz").await.expect(200);
}
