//! Flags, the login, and every way in which a connection ends.

use super::*;

fn error(text: &str) -> [Frame; 1] {
    [Frame::Error(text.to_owned())]
}

async fn refused_login(server: &Server, token: &str) -> Vec<Frame> {
    let mut client = RawNats::dial(server).await;
    client.log_in(token, json!({})).await;
    client.send("PING\r\n").await;
    client.rest().await
}

#[tokio::test]
async fn the_port_is_off_unless_asked_for_and_a_wrong_setting_stops_start_up() {
    let server = Server::start().await;
    assert!(
        !server.process.stdout().contains(" nats=")
            && !server.process.stdout().contains(" websocket=")
    );
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let log = Server::builder()
        .args(["--nats-port", &port])
        .refusal()
        .await;
    assert!(log.contains("--nats-port") && log.contains(&port), "{log}");
    let log = Server::builder()
        .with_nats_port()
        .args(["--nats-tls-first"])
        .refusal()
        .await;
    assert!(log.contains("--tls-cert"), "{log}");

    let server = Server::builder()
        .config("nats_port = 0\nnats_websocket = true")
        .start()
        .await;
    let end = format!(
        " nats={} websocket={}\n",
        server.nats_port,
        server.api.replace("http", "ws")
    );
    assert!(
        server.process.stdout().ends_with(&end),
        "{}",
        server.process.stdout()
    );
}

#[tokio::test]
async fn the_greeting_shows_nothing_of_the_bus_or_of_other_clients() {
    let (server, _, client) = connected().await;
    let info = &client.info;
    assert_eq!(
        [&info["server_name"], &info["version"]],
        ["buslane", "2.11.0"]
    );
    assert_eq!(
        [&info["api_lvl"], &info["max_payload"]],
        [1, (8 << 20) - 256]
    );
    assert_eq!([&info["auth_required"], &info["jetstream"]], [true, true]);
    assert!(
        ["connect_urls", "cluster", "tls_required"]
            .iter()
            .all(|field| info[field].is_null())
    );
    let [own, next] =
        [info, &RawNats::dial(&server).await.info].map(|info| info["client_id"].as_u64().unwrap());
    assert!(own.abs_diff(next) > 1);
}

#[tokio::test]
async fn a_token_is_needed_and_may_be_a_password_or_long() {
    let (server, acme) = start_with("").await;
    let foreign = Server::embedded().await.tenant().token;
    for token in ["", "nonsense", &foreign] {
        assert_eq!(
            refused_login(&server, token).await,
            error("Authorization Violation")
        );
    }
    for sent in [
        "PING\r\n",
        "SUB > 1\r\n",
        "PUB a 0\r\n\r\n",
        "CONNECT nonsense\r\n",
        "GET / HTTP/1.1\r\n",
    ] {
        let mut client = RawNats::dial(&server).await;
        client.send(sent).await;
        assert_eq!(
            client.rest().await,
            error("Authorization Violation"),
            "{sent}"
        );
    }
    RawNats::connect_with(
        &server,
        &acme,
        json!({"auth_token": null, "user": "any", "pass": acme.token}),
    )
    .await;
    let mut client =
        RawNats::connect_with(&server, &acme, json!({"name": "n".repeat(39_000)})).await;
    client.log_in(&server.tenant().token, json!({})).await;
    assert_eq!(client.rest().await, error("Authorization Violation"));

    let mut client = RawNats::dial(&server).await;
    client
        .log_in(&acme.token, json!({"name": "n".repeat(41_000)}))
        .await;
    assert_eq!(client.rest().await, error("maximum control line exceeded"));
}

#[tokio::test]
async fn a_client_that_never_logs_in_is_closed() {
    let (server, _) = start_with("").await;
    let mut client = RawNats::dial(&server).await;
    client.send("CONNECT {").await;
    assert_eq!(client.rest().await, error("Authentication Timeout"));
}

#[tokio::test]
async fn a_revoked_token_ends_its_watch_and_its_childrens_without_an_error() {
    let (server, acme, mut owner) = connected().await;
    add_bucket(&mut owner, "b").await;
    let parent = narrowed(&acme, json!({})).await;
    let mut watcher = connect_narrowed(&server, &parent, json!({"scopes": ["consume"]})).await;
    watcher.listen("_INBOX.watch", 1).await;
    add_consumer(
        &mut watcher,
        "KV_b",
        "w",
        json!({"deliver_subject": "_INBOX.watch"}),
    )
    .await;
    store(&mut owner, "$KV.b.k", &[], "before").await;
    assert_eq!(watcher.hear().await.text, "before");

    run(&server, &["token", "revoke", &parent.token]).await;
    assert_eq!(watcher.rest().await, []);
    assert_eq!(
        refused_login(&server, &parent.token).await,
        error("Authorization Violation")
    );
    store(&mut owner, "$KV.b.k", &[], "after").await;
}

#[tokio::test]
async fn an_expired_token_is_closed_without_an_error_and_gets_no_leeway() {
    let (server, acme) = start_with("").await;
    let (brief, client) = eventually("a login before the expiry", async || {
        let (brief, mut client) = (
            narrowed(&acme, json!({"ttl": "3s"})).await,
            RawNats::dial(&server).await,
        );
        client.log_in(&brief.token, json!({})).await;
        client.send("PING\r\n").await;
        (client.next().await == Some(Frame::Pong)).then_some((brief, client))
    })
    .await;
    assert_eq!(client.rest().await, []);
    assert_eq!(
        refused_login(&server, &brief.token).await,
        error("Authorization Violation")
    );
}

#[tokio::test]
async fn retiring_a_key_ends_its_tokens_connections_and_rotating_ends_none() {
    let (server, acme, mut old) = connected().await;
    run(&server, &["key", "rotate"]).await;
    let mut new = RawNats::connect(&server, &server.tenant_named(&acme.org)).await;
    assert_eq!(old.flush().await, []);
    run(&server, &["key", "retire"]).await;
    assert_eq!(old.rest().await, []);
    assert_eq!(new.flush().await, []);
}

#[tokio::test]
async fn a_stopping_server_announces_it_and_what_it_acknowledged_is_there_again() {
    let (mut server, acme, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    store(&mut client, "s.a", &[], "kept").await;
    server.terminate().await;
    let rest = client.rest().await;
    assert!(
        matches!(&rest[..], [Frame::Info(info)] if info["ldm"] == true),
        "{rest:?}"
    );
    assert!(!server.log().contains("still busy"));

    server.start_again().await;
    let mut client = RawNats::connect(&server, &acme).await;
    assert_eq!(store(&mut client, "s.a", &[], "kept too").await, 2);
    server.kill().await;
    server.start_again().await;
    let mut client = RawNats::connect(&server, &acme).await;
    assert_eq!(
        client.api("STREAM.INFO.s", json!(null)).await["state"]["messages"],
        2
    );
}

#[tokio::test]
async fn a_lost_bus_closes_its_clients_and_admits_none_without_an_error() {
    let mut bus = Server::builder().embedded().with_nats_port().start().await;
    let (front, acme) = (bus.sibling().await, bus.tenant());
    let client = RawNats::connect(&front, &acme).await;
    bus.kill().await;
    assert_eq!(client.rest().await, []);
    assert_eq!(refused_login(&front, &acme.token).await, []);
}

#[tokio::test]
async fn with_the_apis_certificate_every_client_needs_tls() {
    let own = Certificates::new();
    for is_first in [false, true] {
        let builder = Server::builder().with_nats_port().trusting(&own);
        let builder = builder.args(["--tls-cert", &own.certificate, "--tls-key", &own.key]);
        let server = builder
            .args(is_first.then_some("--nats-tls-first"))
            .start()
            .await;
        assert!(
            server.nats_port.starts_with("tls://"),
            "{}",
            server.nats_port
        );
        let options = async_nats::ConnectOptions::with_token(server.tenant().token)
            .add_root_certificates((&own.authority).into())
            .connection_timeout(TIMEOUT);
        let options = if is_first {
            options.tls_first()
        } else {
            options
        };
        round_trip(&options.connect(&server.nats_port).await.unwrap()).await;
        if !is_first {
            let mut server = server;
            server.nats_port = server.nats_port.replace("tls:", "nats:");
            let mut plain = RawNats::dial(&server).await;
            assert_eq!(plain.info["tls_required"], true);
            plain.log_in(&server.tenant().token, json!({})).await;
            plain.send("PING\r\n").await;
            assert_eq!(plain.rest().await, []);
        }
    }
}
