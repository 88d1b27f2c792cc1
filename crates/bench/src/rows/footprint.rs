//! What many small, idle streams cost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Sample;
use super::streams::{create_consumer, create_streams, store};
use crate::nats::Connection;
use crate::server::Server;

/// Lets a server finish the background work that the set-up caused.
pub(super) const SETTLE_TIME: Duration = Duration::from_secs(2);

/// Gives each stream one message and one consumer.
async fn populate(server: &Server, streams: u64) -> Result<()> {
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, streams).await?;
    for target in &targets {
        create_consumer(&mut connection, target).await?;
    }
    store(&mut connection, &targets, streams, 64).await?;
    tokio::time::sleep(SETTLE_TIME).await;
    Ok(())
}

pub(super) async fn memory(server: &Server, streams: u64) -> Result<Sample> {
    populate(server, streams).await?;
    Ok(Sample::Memory(server.resident_bytes()?))
}

/// The clock stops at the first consumer's answer. The others are checked afterwards.
pub(super) async fn restart(server: &mut Server, streams: u64) -> Result<Sample> {
    populate(server, streams).await?;
    server.kill()?;
    let begun = Instant::now();
    server.start_again().await?;
    let mut connection = Connection::requester(&server.bus).await?;
    let mut check = async |index: u64| {
        let operation = format!("CONSUMER.INFO.S{index}.worker");
        let info = connection.api(&operation, &Value::Null).await?;
        ensure!(info["num_pending"] == 1, "a message was lost: {info}");
        Ok(())
    };
    check(0).await?;
    let elapsed = begun.elapsed();
    for index in 1..streams {
        check(index).await?;
    }
    Ok(Sample::Time(elapsed))
}
