//! Load on the tenants' NATS port.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;

use super::run::Run;
use crate::nats::{Connection, Message, Outbox};
use crate::rows::payload;

const CONNECTIONS: u64 = 16;
const IN_FLIGHT: u64 = 1024;

/// Acknowledged publishes, as fast as the server takes them.
pub(super) async fn flood(run: &Run<'_>) -> Result<()> {
    let address = run.server.nats_address_for("noisy")?;
    let stream = json!({"name": "noisy", "max_bytes": 256 << 20});
    (Connection::requester(&address)
        .await?
        .api("STREAM.CREATE.noisy", &stream))
    .await?;
    let begun = Instant::now();
    let publish = async |_| {
        let (mut connection, mut stored) = (Connection::requester(&address).await?, 0);
        while begun.elapsed() < run.flood_time() {
            let ask =
                |index, mut outbox: Outbox<'_>| outbox.request(b"noisy", index, &payload(index));
            let is_stored =
                |_, reply: &Message<'_>| reply.payload.starts_with(br#"{"stream":"noisy""#);
            connection
                .pipeline(4 * IN_FLIGHT, IN_FLIGHT, ask, is_stored)
                .await?;
            stored += 4 * IN_FLIGHT;
        }
        anyhow::Ok(stored)
    };
    let stored = try_join_all((0..CONNECTIONS).map(publish)).await?;
    run.note(format!("{} accepted", stored.iter().sum::<u64>()));
    Ok(())
}

/// Two subscribers read nothing while 1 KiB messages flood them. They return after each 128 MiB,
/// by when they have been cut off.
pub(super) async fn stopped_readers(run: &Run<'_>) -> Result<()> {
    let address = run.server.nats_address_for("noisy")?;
    let (mut publisher, begun) = (Connection::requester(&address).await?, Instant::now());
    let mut sent = 0;
    while begun.elapsed() < run.flood_time() {
        let _readers =
            try_join_all([(); 2].map(|()| Connection::subscriber(&address, "noisy"))).await?;
        for _ in 0..run.count(512) {
            (0..256).for_each(|_| publisher.outbox().publish(b"noisy", &[b'.'; 1024]));
            publisher.flush().await?;
            sent += 256;
        }
    }
    run.note(format!("{sent} published"));
    Ok(())
}
