//! Changing settings without a restart, checking them, and the signals beyond SIGTERM.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpStream;

use crate::harness::*;

async fn topics_limit(tenant: &Client) -> Value {
    tenant.get("/v1/usage").await.expect(200)["limits"]["topics"].take()
}

#[tokio::test]
async fn sighup_takes_up_quotas_origins_and_the_log_level_and_names_the_rest() {
    let mut server = Server::builder()
        .config("[quotas]\ntopics = 1")
        .start()
        .await;
    let tenant = server.tenant();
    assert_eq!(topics_limit(&tenant).await, 1);
    server.write_config(
        "log_level = 'debug'\ncors_origins = ['https://a.example']\nheader_timeout = '40s'\n\
         kafka_partitions = 1\n[quotas]\ntopics = 2",
    );
    server.process.signal(Signal::HUP);
    let named = |process: &Process| process.stderr().contains("header_timeout").then_some(());
    server
        .process
        .watch("the setting that needs a restart", named)
        .await;
    assert_eq!(topics_limit(&tenant).await, 2);
    assert!(server.log().contains("answered"));
    for (origin, is_allowed) in [("https://a.example", true), ("https://b.example", false)] {
        let reply = Reply::of(
            tenant
                .request(Method::GET, "/v1/token")
                .header("origin", origin),
        )
        .await;
        assert_eq!(
            reply.headers.contains_key("access-control-allow-origin"),
            is_allowed
        );
    }
    assert_eq!(
        server.reload().await.expect(200),
        json!({"needsRestart": ["header_timeout"]})
    );
}

#[tokio::test]
async fn a_wrong_file_changes_nothing_and_the_check_finds_it_too() {
    let builder = Server::builder().config("[quotas]\ntopics = 1");
    let check = async || {
        let mut process = Process::spawn(builder.command().arg("--check"));
        (process.exit().await.success(), process.stderr())
    };
    assert_eq!(check().await, (true, String::new()));
    let directory = builder.command().get_current_dir().unwrap().to_owned();
    assert_eq!(
        fs::read_dir(directory).unwrap().count(),
        1,
        "the check wrote a file"
    );

    let server = builder.clone().start().await;
    for (wrong, line) in [
        ("[quotas]\ntopics = 2\nstreams = ", "line 3"),
        ("[quotas]\ntopics = 2\nstream = 1", "line 3"),
        (
            "tls_key = 'none'\ntls_cert = 'none'\n[quotas]\ntopics = 2",
            "line 2",
        ),
        (
            "[quotas]\ntopics = 2\n[[issuers]]\nissuer = 'a'\naudiences = ['b']\norgs = ['*']\njwks_file = 'none'",
            "line 7",
        ),
    ] {
        server.write_config(wrong);
        let problem = server.reload().await.expect(409);
        let detail = problem["detail"].as_str().unwrap();
        assert!(
            detail.contains(line) && server.log().contains(detail),
            "{detail}"
        );
        assert_eq!(topics_limit(&server.tenant()).await, 1);
        assert_eq!(check().await, (false, format!("error: {detail}\n")));
    }
}

#[tokio::test]
async fn a_certificate_is_replaced_under_load_with_no_failed_request() {
    let pairs = [Certificates::new(), Certificates::new()];
    let read = |path: &str| fs::read(path).unwrap();
    let builder = (Server::builder().trusting(&pairs[0]).trusting(&pairs[1]))
        .file("cert.pem", read(&pairs[0].certificate))
        .file("key.pem", read(&pairs[0].key));
    let server = builder
        .args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"])
        .start()
        .await;
    let shows = async |pair: &Certificates| {
        let authority = reqwest::Certificate::from_pem(&read(&pair.authority)).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([authority]);
        http.build().unwrap().get(&server.api).send().await.is_ok()
    };

    let (tenant, is_over, answered) = (server.tenant(), AtomicBool::new(false), AtomicU64::new(0));
    let load = async |connection| {
        while !is_over.load(Relaxed) {
            let request = tenant
                .request(Method::POST, "/v1/queue/publish")
                .header("connection", connection);
            Reply::of(request.json(&json!({"topic": "jobs", "payload": 1})))
                .await
                .expect(200);
            answered.fetch_add(1, Relaxed);
        }
    };
    let renew = async {
        for round in 0..4 {
            let (old, new) = (&pairs[round % 2], &pairs[1 - round % 2]);
            let install = |from: &str, name| fs::copy(from, server.directory().join(name)).unwrap();
            // Half of a renewal is refused.
            install(&new.certificate, "cert.pem");
            server.reload().await.expect(409);
            assert!(shows(old).await && !shows(new).await);
            install(&new.key, "key.pem");
            assert_eq!(
                server.reload().await.expect(200),
                json!({"needsRestart": []})
            );
            assert!(shows(new).await && !shows(old).await);
            let goal = answered.load(Relaxed) + 20;
            until("more requests", async || answered.load(Relaxed) >= goal).await;
        }
        is_over.store(true, Relaxed);
    };
    tokio::join!(
        join_all(["close", "close", "keep-alive", "keep-alive"].map(load)),
        renew
    );
}

#[tokio::test]
async fn sigusr2_and_sigquit_warn_nats_clients_and_stop_cleanly_and_sigusr1_is_ignored() {
    for signal in [Signal::USR2, Signal::QUIT] {
        let mut server = Server::builder().embedded().with_nats_port().start().await;
        server.process.signal(Signal::USR1);
        let ignored = |process: &Process| process.stderr().contains("SIGUSR1").then_some(());
        server
            .process
            .watch("the signal to be logged", ignored)
            .await;
        let tenant = RawNats::connect(&server, &server.tenant()).await;
        let mut broker = TcpStream::connect(server.bus.trim_start_matches("nats://"))
            .await
            .unwrap();
        broker
            .write_all(b"CONNECT {\"verbose\":false,\"protocol\":1}\r\nPING\r\n")
            .await
            .unwrap();
        let mut lines = BufReader::new(broker).lines();
        let mut next = async || within("a line", lines.next_line()).await.unwrap().unwrap();
        while next().await != "PONG" {}

        server.process.signal(signal);
        let info: Value =
            serde_json::from_str(next().await.strip_prefix("INFO ").unwrap()).unwrap();
        assert_eq!(info["ldm"], true);
        assert!(matches!(&tenant.rest().await[..], [Frame::Info(info), ..] if info["ldm"] == true));
        assert!(server.process.exit().await.success());
        assert!(server.log().contains("stopped"));
    }
}
