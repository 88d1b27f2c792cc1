//! A bus that takes long to list streams, as a cluster does while one is being made or deleted.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

/// Longer than a message waits for a listing when there is an earlier one to go by.
const DELAY: Duration = Duration::from_millis(1500);

const ORG: &str = "unhurried";

/// Holds back each request that lists the org's streams.
async fn relay(near: TcpStream, bus: String) -> std::io::Result<()> {
    let far = TcpStream::connect(bus).await?;
    let ((mut requests, mut near), (mut replies, mut far)) = (near.into_split(), far.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut near).await });
    let mut bytes = Vec::with_capacity(64 << 10);
    while requests.read_buf(&mut bytes).await? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        if text.contains("STREAM.LIST") && text.contains(ORG) {
            tokio::time::sleep(DELAY).await;
        }
        far.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}

#[tokio::test]
async fn an_orgs_first_request_keeps_its_reply_subject() {
    let bus = Server::embedded().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let address = bus.bus.replace("nats://", "");
    let _relay = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(relay(near, address.clone()));
        }
    }));
    let server = Server::builder().on_bus(&url, 1).with_nats_port();
    let server = server.start().await;
    let mut client = RawNats::connect(&server, &server.tenant_named(ORG)).await;

    client.listen("echo", 1).await;
    client.ask("echo", &[], "").await;
    let request = client.hear().await;
    assert!(request.reply.starts_with("_R_."), "{request:?}");
}
