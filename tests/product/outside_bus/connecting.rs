//! Seeds, credentials and TLS.

use super::assert_round_trip;
use super::operator_mode::OperatorMode;
use crate::harness::*;

fn on(seeds: &str) -> Builder {
    Server::builder().on_bus(seeds, 1).with_nats_port()
}

/// An address that refuses connections for as long as the socket lives.
fn unreachable_seed() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("nats://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn assert_start_refused(builder: Builder) {
    let log = builder.refusal().await;
    assert!(log.to_lowercase().contains("authorization"), "{log}");
    assert!(!log.contains("hunter"), "{log}");
}

#[tokio::test]
async fn an_unreachable_bus_stops_start_up() {
    let (_socket, seed) = unreachable_seed();
    let log = on(&seed).refusal().await;
    assert!(log.contains(&seed) && log.contains("refused"), "{log}");
}

#[tokio::test]
async fn another_instances_broker_port_is_a_bus() {
    let first = Server::embedded().await;
    let second = first.sibling().await;
    assert_eq!(second.bus, first.bus);
    assert_round_trip(&second).await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn one_live_seed_is_enough_and_no_store_opens() {
    let (_socket, dead) = unreachable_seed();
    let bus = NatsServer::start("").await;
    let server = on(&format!("{dead}, {}", bus.url)).start().await;
    assert_eq!(server.bus, format!("{dead},{}", bus.url));
    assert_round_trip(&server).await;
    assert!(!server.directory().join("buslane-data/store").exists());
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_bus_that_cannot_hold_the_streams_stops_start_up() {
    let bus = NatsServer::start("jetstream: false").await;
    let log = on(&bus.url).refusal().await;
    assert!(log.contains("JetStream"), "{log}");
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_token_is_presented() {
    let bus = NatsServer::start("authorization { token: hunter2 }").await;
    assert_start_refused(on(&bus.url)).await;
    assert_start_refused(on(&bus.url).args(["--bus-token", "hunter3"])).await;
    let in_url = bus.url.replace("//", "//hunter2@");
    for builder in [
        on(&bus.url).env("BUSLANE_BUS_TOKEN", "hunter2"),
        on(&in_url),
    ] {
        let server = builder.args(["--log-level", "trace"]).start().await;
        assert_round_trip(&server).await;
        assert_eq!(server.bus, bus.url);
        assert!(!server.log().contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_user_and_password_are_presented() {
    let bus = NatsServer::start("authorization { user: ops, password: 'hunter,@2' }").await;
    let with = |password| on(&bus.url).args(["--bus-user", "ops", "--bus-password", password]);
    assert_start_refused(with("hunter3")).await;
    for builder in [
        with("hunter,@2"),
        on(&bus.url.replace("//", "//ops:hunter%2C%402@")),
    ] {
        let server = builder.start().await;
        assert_round_trip(&server).await;
        assert_eq!(server.bus, bus.url);
    }
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_credentials_file_is_presented() {
    let [own, foreign] = [OperatorMode::new(), OperatorMode::new()];
    let bus = NatsServer::start(&own.server_config).await;
    let with = |text: &str| {
        on(&bus.url)
            .file("bus.creds", text)
            .args(["--bus-creds", "bus.creds"])
    };
    assert_start_refused(with(&foreign.credentials)).await;
    assert_round_trip(&with(&own.credentials.replace('\n', "\r\n")).start().await).await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn both_ends_of_tls_are_verified() {
    let [own, foreign] = [Certificates::new(), Certificates::new()];
    let bus = NatsServer::start(&format!(
        "tls {{ cert_file: {:?}, key_file: {:?}, ca_file: {:?}, verify: true, timeout: 30 }}",
        own.certificate, own.key, own.authority
    ))
    .await;
    let trusting = |them: &Certificates| on(&bus.url).args(["--bus-tls-ca", &them.authority]);
    let identity = [
        "--bus-tls-cert",
        &own.certificate,
        "--bus-tls-key",
        &own.key,
    ];
    for builder in [trusting(&foreign).args(identity), trusting(&own)] {
        let log = builder.refusal().await;
        assert!(log.to_lowercase().contains("certificate"), "{log}");
    }
    assert_round_trip(&trusting(&own).args(identity).start().await).await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn tls_is_never_downgraded() {
    let own = Certificates::new();
    let plain = NatsServer::start("").await;
    let by_flag = on(&plain.url).args(["--bus-tls-ca", &own.authority]);
    for builder in [by_flag, on(&plain.url.replace("nats:", "tls:"))] {
        let log = builder.refusal().await;
        assert!(log.contains("cannot reach the bus"), "{log}");
    }
}
