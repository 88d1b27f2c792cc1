//! The cycle of a job, on `/v1/queue` and on Redis Streams: publishers and workers run at once, and
//! the clock stops at the last ack.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::select_all;
use futures_util::{FutureExt as _, StreamExt as _, TryFutureExt as _};

use super::queue::{self, BATCH, CONNECTIONS, index_of, payload};
use super::{Sample, rate};
use crate::server::{Server, ServerKind};
use crate::socket::TIMEOUT;
use crate::{http, redis};

/// How the load is divided.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Messages in one call.
    pub(super) batch: u64,
    /// Publishers, and workers.
    pub(super) connections: usize,
}

pub(super) const BATCHED: Shape = Shape {
    batch: BATCH,
    connections: CONNECTIONS,
};
pub(super) const BY_TEN: Shape = Shape {
    batch: 10,
    connections: 16,
};
pub(super) const SINGLY: Shape = Shape {
    batch: 1,
    connections: 64,
};

/// Which messages have been delivered.
pub(super) struct Seen(RefCell<Vec<bool>>);

impl Seen {
    pub(super) fn none_of(count: u64) -> Self {
        Self(RefCell::new(vec![false; count as usize]))
    }

    pub(super) fn add(&self, index: usize) -> Result<()> {
        let mut seen = self.0.borrow_mut();
        let was_seen = seen
            .get_mut(index)
            .context("a message was never published")?;
        ensure!(
            !std::mem::replace(was_seen, true),
            "message {index} came twice"
        );
        Ok(())
    }
}

/// Hands out the indexes below `count` in batches, each to the publisher that is free.
pub(super) async fn publish_all<Connection>(
    connections: &mut [Connection],
    count: u64,
    batch: u64,
    publish: impl AsyncFn(&mut Connection, Range<u64>) -> Result<()>,
) -> Result<()> {
    let next = Cell::new(0);
    let publisher = async |connection: &mut Connection| {
        while let first = next.replace(next.get() + batch)
            && first < count
        {
            publish(connection, first..count.min(first + batch)).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(connections.iter_mut().map(publisher)).await?;
    Ok(())
}

/// `work` takes and acks some messages, and says how many. This returns at the last ack, which
/// leaves the other workers' connections in a long poll.
pub(super) async fn work_all<Connection>(
    connections: Vec<Connection>,
    count: u64,
    work: impl AsyncFn(&mut Connection, &Seen) -> Result<usize>,
) -> Result<()> {
    let seen = Seen::none_of(count);
    let (left, last_progress) = (Cell::new(count), Cell::new(Instant::now()));
    let worker = async |mut connection: Connection| loop {
        let acked = work(&mut connection, &seen).await?;
        left.set(left.get() - acked as u64);
        if acked > 0 {
            last_progress.set(Instant::now());
            if left.get() == 0 {
                return anyhow::Ok(());
            }
        }
        let is_moving = last_progress.get().elapsed() < TIMEOUT;
        ensure!(is_moving, "{} messages never came", left.get());
    };
    // Unlike `select_all` on futures, this polls only the workers that were woken.
    let workers = connections
        .into_iter()
        .map(|one| Box::pin(worker(one)).into_stream());
    select_all(workers).next().await.context("no workers")?
}

pub(super) async fn run(server: &Server, count: u64, shape: Shape) -> Result<Sample> {
    match server.kind() {
        ServerKind::Redis => on_redis(server, count, shape).await,
        _ => on_buslane(server, count, shape).await,
    }
}

async fn on_buslane(server: &Server, count: u64, shape: Shape) -> Result<Sample> {
    let connect = || queue::connect_many(server, shape.connections);
    let (mut publishers, workers) = (connect().await?, connect().await?);
    let publish = async |connection: &mut http::Connection, indexes: Range<u64>| match shape.batch {
        1 => queue::publish_one(connection, indexes.start).await,
        _ => queue::publish_batch(connection, indexes, |_| None).await,
    };
    let work = async |connection: &mut http::Connection, seen: &Seen| match shape.batch {
        1 => queue::work_one(connection, seen).await,
        _ => queue::work_up_to(shape.batch, connection, seen).await,
    };
    let publishing = publish_all(&mut publishers, count, shape.batch, publish);
    let both = try_join(publishing, work_all(workers, count, work)).map_ok(drop);
    let sample = rate(server, count, both).await?;
    queue::ensure_settled(&mut publishers[0]).await?;
    Ok(sample)
}

async fn on_redis(server: &Server, count: u64, shape: Shape) -> Result<Sample> {
    let connect = || (0..shape.connections).map(|_| redis::Connection::open(&server.bus));
    let mut publishers = try_join_all(connect()).await?;
    let names = (0..).map(|number| format!("worker{number}"));
    let workers = Vec::from_iter(try_join_all(connect()).await?.into_iter().zip(names));
    publishers[0].queue(&[
        b"XGROUP",
        b"CREATE",
        b"bench",
        b"default",
        b"0",
        b"MKSTREAM",
    ]);
    publishers[0].replies().await?;

    let publish = async |connection: &mut redis::Connection, indexes: Range<u64>| {
        for index in indexes.clone() {
            connection.queue(&[b"XADD", b"bench", b"*", b"p", payload(index).as_bytes()]);
        }
        ensure!(
            connection.replies().await?.len() == indexes.count(),
            "not stored"
        );
        Ok(())
    };
    let batch = shape.batch.to_string();
    let work = async |(connection, name): &mut (redis::Connection, String), seen: &Seen| {
        work_on_redis(connection, name, &batch, seen).await
    };
    let publishing = publish_all(&mut publishers, count, shape.batch, publish);
    let both = try_join(publishing, work_all(workers, count, work)).map_ok(drop);
    let sample = rate(server, count, both).await?;
    publishers[0].queue(&[b"XPENDING", b"bench", b"default"]);
    ensure!(
        publishers[0].replies().await? == [b"0"],
        "not everything is settled"
    );
    Ok(sample)
}

async fn work_on_redis(
    connection: &mut redis::Connection,
    name: &str,
    batch: &str,
    seen: &Seen,
) -> Result<usize> {
    let group = ["XREADGROUP", "GROUP", "default", name, "COUNT", batch];
    let stream = ["BLOCK", "100", "STREAMS", "bench", ">"];
    connection.queue(&Vec::from_iter(
        group.into_iter().chain(stream).map(str::as_bytes),
    ));
    let reply = connection.replies().await?;
    let mut ids = Vec::new();
    // The stream's name, then an id, a field's name and its value for each entry.
    for [id, _, value] in reply.get(1..).unwrap_or_default().as_chunks().0 {
        seen.add(index_of(str::from_utf8(value)?.trim_matches('"'))?)?;
        ids.push(id.to_vec());
    }
    if !ids.is_empty() {
        let command = ["XACK", "bench", "default"].map(str::as_bytes).into_iter();
        connection.queue(&Vec::from_iter(
            command.chain(ids.iter().map(Vec::as_slice)),
        ));
        let count = ids.len().to_string();
        ensure!(
            connection.replies().await? == [count.as_bytes()],
            "not acked"
        );
    }
    Ok(ids.len())
}
