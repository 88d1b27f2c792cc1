//! Settings, TLS and stopping.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;

use super::*;

async fn broker(kafka: &mut Kafka) -> String {
    let answer = kafka.call(12, MetadataRequest::default()).await;
    format!("{}:{}", answer.brokers[0].host, answer.brokers[0].port)
}

#[tokio::test]
async fn it_is_off_by_default_and_a_wrong_setting_stops_start_up() {
    assert_eq!(Server::start().await.kafka_port, "");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (args, cause) in [
        (["--kafka-port", &port], "--kafka-port"),
        (["--kafka-advertise", "a.example:1"], "needs --kafka-port"),
        (["--kafka-advertise", "0.0.0.0:1"], "wildcard"),
        (["--kafka-partitions", "65"], "--kafka-partitions"),
    ] {
        let refusal = Server::builder().args(args).refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_settings_give_the_brokers_address_and_the_partitions_of_its_own_topics() {
    let builder = with_kafka_port().config("kafka_advertise = 'a.example:7'\nkafka_partitions = 3");
    let server = builder.start().await;
    let tenant = server.tenant();
    let mut kafka = Kafka::connect(&server, &tenant).await;
    assert_eq!(broker(&mut kafka).await, "a.example:7");
    assert_eq!(kafka.create(TOPIC, -1).await, 0);
    publish(&tenant, "other", "x").await.expect(200);
    for (topic, partitions) in [(TOPIC, 3), ("other", 1)] {
        let topic = tenant.get(&format!("/v1/queue/topic/{topic}")).await;
        assert_eq!(topic.expect(200)["partitions"], partitions);
    }
}

#[tokio::test]
async fn with_the_apis_certificate_it_needs_tls_and_advertises_the_name_that_was_asked_for() {
    let own = Certificates::new();
    let builder = with_kafka_port().trusting(&own);
    let builder = builder.args(["--tls-cert", &own.certificate, "--tls-key", &own.key]);
    let server = builder.start().await;
    let dial = async || TcpStream::connect(&server.kafka_port).await.unwrap();
    let mut roots = rustls::RootCertStore::empty();
    let authority = CertificateDer::from_pem_file(&own.authority).unwrap();
    roots.add(authority).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
    let socket = connector.connect("localhost".try_into().unwrap(), dial().await);
    let mut kafka = Kafka::log_in(socket.await.unwrap(), &server.tenant()).await;
    let by_name = server.kafka_port.replace("127.0.0.1", "localhost");
    assert_eq!(broker(&mut kafka).await, by_name);

    let (mut plain, mut heard) = (Kafka(Box::new(dial().await)), Vec::new());
    plain.send(0, &ApiVersionsRequest::default()).await;
    drop(within("the close", plain.0.read_to_end(&mut heard)).await);
    assert!(heard.len() <= 7, "more than a TLS alert: {heard:?}");
}

#[tokio::test]
async fn stopping_answers_a_waiting_fetch_and_then_closes() {
    let (mut server, tenant, mut kafka) = start_with("").await;
    kafka.send(12, &Kafka::fetching(0, 0, 30_000)).await;
    let is_parked = async || used(&tenant, "parked_requests").await == 1;
    until("the fetch to wait", is_parked).await;
    server.terminate().await;
    assert_eq!(kafka.fetched().await, []);
    assert!(kafka.answer::<FetchRequest>(12).await.is_none());
}

#[tokio::test]
async fn a_suspension_closes_the_orgs_connections_and_neither_it_nor_the_operator_logs_in() {
    let (server, tenant, mut kafka) = start_with("").await;
    let port: u16 = server
        .kafka_port
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let endpoints = json!({"natsWebsocket": false, "kafka": {"port": port, "tls": false}});
    assert_eq!(tenant.get("/v1/endpoints").await.expect(200), endpoints);

    server.set_suspended(&tenant.org, true).await;
    assert!(kafka.answer::<FetchRequest>(12).await.is_none());
    for token in [&tenant.token, &server.operator().token] {
        let mut kafka = Kafka(Box::new(
            TcpStream::connect(&server.kafka_port).await.unwrap(),
        ));
        kafka
            .call(
                1,
                SaslHandshakeRequest::default().with_mechanism("PLAIN".into()),
            )
            .await;
        let credential = format!("\0user\0{token}").into();
        let login = SaslAuthenticateRequest::default().with_auth_bytes(credential);
        assert_eq!(kafka.call(2, login).await.error_code, 58);
    }
}
