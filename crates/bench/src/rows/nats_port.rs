//! A tenant on the NATS port, beside a plain client of nats-server.

use anyhow::Result;
use tokio::time::sleep;

use super::Sample;
use super::footprint::SETTLE_TIME;
use crate::nats::{Connection, Message, Outbox};
use crate::server::Server;

/// Runs a workload of the broker port as the org `bench`.
pub(super) async fn as_tenant(
    server: &mut Server,
    workload: impl AsyncFnOnce(&Server) -> Result<Sample>,
) -> Result<Sample> {
    server.bus = server.nats_address_for("bench")?;
    workload(server).await
}

/// Each client is of an org of its own, has one subscription, and has received a message on it.
pub(super) async fn connected(server: &Server, count: u64) -> Result<Sample> {
    let mut connections = Vec::new();
    for index in 0..count {
        let address = server.nats_address_for(&format!("org{index}"))?;
        let subject = format!("events.{index}");
        let mut connection = Connection::subscriber(&address, &subject).await?;
        connection.outbox().publish(subject.as_bytes(), b"hello");
        let mut has_heard = false;
        while !has_heard {
            let hear = |message: Message<'_>, _: Outbox<'_>| {
                has_heard = message.payload == b"hello";
                Ok(())
            };
            connection.receive(hear).await?;
        }
        connections.push(connection);
    }
    sleep(SETTLE_TIME).await;
    Ok(Sample::Memory(server.resident_bytes()?))
}
