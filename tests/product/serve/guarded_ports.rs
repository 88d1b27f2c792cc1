//! Credentials on the broker port, and TLS on it and on the API.

use async_nats::{ConnectErrorKind, ConnectOptions};

use super::{read_to_close, send_raw};
use crate::harness::*;

async fn connect(server: &Server, options: ConnectOptions) -> Result<(), ConnectErrorKind> {
    let connected = options
        .connection_timeout(TIMEOUT)
        .connect(&server.bus)
        .await;
    round_trip(&connected.map_err(|error| error.kind())?).await;
    Ok(())
}

fn user(name: &str, password: &str) -> ConnectOptions {
    ConnectOptions::with_user_and_password(name.into(), password.into())
}

fn token(token: &str) -> ConnectOptions {
    ConnectOptions::with_token(token.into())
}

#[tokio::test]
async fn the_broker_port_admits_only_its_credentials() {
    let server = Server::builder()
        .embedded()
        .file("token.txt", "\u{feff}hunter2-token\r\n")
        .env("OPS_PASSWORD", "hunter2-password")
        .config("bus_token = 'file:token.txt'\nbus_user = 'ops'\nbus_password = 'env:OPS_PASSWORD'")
        .args(["--log-level", "trace"])
        .start()
        .await;
    for right in [token("hunter2-token"), user("ops", "hunter2-password")] {
        assert_eq!(connect(&server, right).await, Ok(()));
    }
    for wrong in [
        ConnectOptions::new(),
        token(""),
        token("file:token.txt"),
        token("hunter2-password"),
        token(&server.tenant().token),
        user("ops", "hunter2"),
        user("other", "hunter2-password"),
    ] {
        assert_eq!(
            connect(&server, wrong).await,
            Err(ConnectErrorKind::AuthorizationViolation)
        );
    }
    server.tenant().get("/v1/mq/info").await.expect(200);
    assert!(!(server.log() + &server.process.stdout()).contains("hunter2"));
}

/// The port is taken, so a start that passes the guard fails there and never really listens.
/// Other systems would let the wildcard address share the port with loopback.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn beyond_loopback_the_broker_port_needs_a_credential_or_consent() {
    let (_listener, port) = super::taken_port().await;
    let everywhere =
        Server::builder()
            .embedded()
            .args(["--bus-host", "0.0.0.0", "--bus-port", &port]);
    let log = everywhere.clone().refusal().await;
    assert!(log.contains("--bus-allow-anonymous"), "{log}");
    for allowed in [
        everywhere.clone().args(["--bus-token", "secret"]),
        everywhere.clone().args(["--bus-allow-anonymous"]),
        everywhere.env("BUSLANE_BUS_ALLOW_ANONYMOUS", "1"),
    ] {
        let log = allowed.refusal().await;
        assert!(
            log.contains(&format!("cannot listen on 0.0.0.0:{port}")),
            "{log}"
        );
    }
}

#[tokio::test]
async fn the_broker_port_speaks_tls() {
    let [own, foreign] = [Certificates::new(), Certificates::new()];
    let args = [
        "--bus-tls-cert",
        &own.certificate,
        "--bus-tls-key",
        &own.key,
        "--bus-token",
        "t",
    ];
    let server = Server::builder().embedded().args(args).start().await;
    assert!(server.bus.starts_with("tls://"), "{}", server.bus);
    let trusting = |them: &Certificates| token("t").add_root_certificates((&them.authority).into());
    assert!(connect(&server, trusting(&foreign)).await.is_err());
    assert_eq!(connect(&server, trusting(&own)).await, Ok(()));
}

#[tokio::test]
async fn the_api_speaks_tls_and_nothing_else() {
    let own = Certificates::new();
    let args = ["--tls-cert", &own.certificate, "--tls-key", &own.key];
    let mut server = Server::builder().args(args).trusting(&own).start().await;
    assert!(server.api.starts_with("https://"), "{}", server.api);
    let _silent = send_raw(&server, "").await;
    let plain = send_raw(&server, "GET /v1/mq/health HTTP/1.1\r\nHost: bus\r\n\r\n").await;
    assert!(!read_to_close(plain).await.contains("HTTP"));
    server.tenant().get("/v1/mq/info").await.expect(200);
    server.terminate().await;
}

#[tokio::test]
async fn a_wrong_certificate_or_key_stops_start_up() {
    let [own, foreign] = [Certificates::new(), Certificates::new()];
    for (certificate, key, cause) in [
        (&own.certificate, &foreign.key, "not a usable pair"),
        (&own.key, &own.key, "no PEM certificate"),
        (
            &own.certificate,
            &own.certificate,
            "no unencrypted PEM private key",
        ),
    ] {
        let log = Server::builder()
            .args(["--tls-cert", certificate, "--tls-key", key])
            .refusal()
            .await;
        assert!(log.contains(cause), "{log}");
    }
}
