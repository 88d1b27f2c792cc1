//! How long the engine stands still while it writes checkpoints of a large state.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join;
use serde_json::json;

use super::Figures;
use crate::nats::{Connection, Message, Outbox};
use crate::rows::streams::{PRELOAD_WINDOW, Target, create_bucket, is_receipt, store, store_range};
use crate::rows::{Sample, Scale, payload};
use crate::server::Server;
use crate::socket::TIMEOUT;

const CHECKPOINTS: u64 = 3;
const FILLER_BYTES: usize = 64 << 10;

pub(super) async fn with_streams(server: &Server, scale: Scale) -> Result<Figures> {
    super::orgs::populate(server, scale.of(10_000), 0..10).await?;
    let title = "The longest wait of a read across checkpoints, with 100,000 streams";
    Ok(vec![(title.into(), longest_wait(server).await?)])
}

/// Every other key is put twice, which leaves as many gaps among the live messages as there can be.
pub(super) async fn with_keys(server: &Server, scale: Scale) -> Result<Figures> {
    let half = scale.of(500_000);
    let mut connection = Connection::requester(&server.bus).await?;
    let keys = create_bucket(&mut connection, 2 * half).await?;
    store(&mut connection, &keys, 2 * half, PRELOAD_WINDOW).await?;
    let again = Vec::from_iter(keys.into_iter().step_by(2));
    store_range(&mut connection, &again, 2 * half..3 * half, PRELOAD_WINDOW).await?;
    let title = "The longest wait of a read across checkpoints, with 1M KV keys";
    Ok(vec![(title.into(), longest_wait(server).await?)])
}

/// One connection writes until the checkpoints are done, while another reads a quiet stream.
async fn longest_wait(server: &Server) -> Result<Sample> {
    let mut writer = Connection::numbered_requester(&server.bus, 0).await?;
    let mut reader = Connection::numbered_requester(&server.bus, 1).await?;
    for name in ["filler", "probe"] {
        let config = json!({"name": name, "max_msgs": 16, "allow_direct": true});
        writer
            .api(&format!("STREAM.CREATE.{name}"), &config)
            .await?;
    }
    let (subject, stream) = ("probe".into(), "probe".into());
    store(&mut writer, &[Target { subject, stream }], 1, 1).await?;

    let (is_done, mut longest) = (Cell::new(false), Duration::ZERO);
    let write = async {
        let (last, begun) = (server.last_checkpoint()? + CHECKPOINTS, Instant::now());
        let (body, mut stored) = (vec![b'.'; FILLER_BYTES], 0);
        while server.last_checkpoint()? < last {
            ensure!(begun.elapsed() < TIMEOUT, "no checkpoint was written");
            let ask = |index, mut outbox: Outbox<'_>| outbox.request(b"filler", index, &body);
            let check = |_, reply: &Message<'_>| {
                stored += 1;
                is_receipt(reply, "filler", stored)
            };
            writer.pipeline(64, 1, ask, check).await?;
        }
        is_done.set(true);
        Ok(())
    };
    let read = async {
        while !is_done.get() {
            let ask = |index, mut outbox: Outbox<'_>| {
                outbox.request(b"$JS.API.DIRECT.GET.probe.probe", index, b"");
            };
            let begun = Instant::now();
            (reader.pipeline(1, 1, ask, |_, reply| reply.payload == payload(0))).await?;
            longest = longest.max(begun.elapsed());
            tokio::time::sleep(Duration::from_micros(500)).await;
        }
        anyhow::Ok(())
    };
    try_join(write, read).await?;
    Ok(Sample::Latency(longest))
}
