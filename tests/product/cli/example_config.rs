//! The example configuration in `packaging/`.

use crate::harness::{Certificates, Server};

const EXAMPLE: &str = include_str!("../../../packaging/buslane.toml");

fn with(config: &str) -> crate::harness::Builder {
    let builder = Server::builder().embedded().config(config);
    builder.env("BUSLANE_DATA_DIR", "buslane-data")
}

#[tokio::test]
async fn it_starts_a_server_as_it_is_and_with_every_line_switched_on() {
    let plain = with(EXAMPLE).start().await;
    let usage = plain.tenant().get("/v1/usage").await.expect(200);
    assert_eq!(usage["limits"]["disk_bytes"], 10_u64 << 30);

    let certificates = Certificates::new();
    let everything = (EXAMPLE.replace("\n# ", "\n"))
        .replace("/etc/buslane/cert.pem", &certificates.certificate)
        .replace("/etc/buslane/key.pem", &certificates.key)
        .replace("/etc/buslane/", "")
        .replace("https://login.example.com", &plain.ops);
    let builder = with(&everything).file("bus-token", "secret\n");
    let builder = builder.with_nats_port().env("BUSLANE_KAFKA_PORT", "0");
    let full = builder.trusting(&certificates).start().await;
    let usage = full.tenant_named("acme").get("/v1/usage").await.expect(200);
    assert_eq!(usage["limits"]["disk_bytes"], 100_u64 << 30);
}
