//! Rounds of `kill -9` under mixed load. Nothing acknowledged may be lost, and nothing that was
//! acked or deleted may come back.
//!
//! `BUSLANE_TEST_KILL_ROUNDS` sets the number of rounds. A write that was in flight at a kill may
//! or may not have happened, so each load notes what it is about to send before it sends it.

mod jobs;
mod keys;
mod queue;
mod streams;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::RequestBuilder;
use tokio::task::JoinSet;

use self::keys::Keys;
use self::queue::Queue;
use self::streams::{LargeWrites, WorkQueue};
use crate::harness::*;

const DEFAULT_ROUNDS: u64 = 12;
/// The most steps of one task in one round. It bounds the load if the test stalls.
const MAX_STEPS: usize = 5000;

/// The tasks of one round. Each ends with `None` when it finds the server gone.
type Tasks = JoinSet<Option<()>>;

/// Counts confirmed operations.
#[derive(Clone, Default)]
struct Progress(Arc<AtomicU64>);

impl Progress {
    fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn total(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    async fn advance(&self, what: &str, count: u64) {
        let goal = self.total() + count;
        until(what, async || self.total() >= goal).await;
    }
}

/// `None` if it is unknown whether the request took effect.
async fn attempt(request: RequestBuilder) -> Option<Reply> {
    let reply = Reply::try_of(request).await.ok()?;
    (reply.status != 503).then_some(reply)
}

async fn stop(mut tasks: Tasks) {
    tasks.abort_all();
    while let Some(ended) = tasks.join_next().await {
        assert!(!ended.is_err_and(|error| error.is_panic()), "a load failed");
    }
}

#[tokio::test]
async fn kills_under_mixed_load_lose_nothing_and_bring_nothing_back() {
    let rounds = std::env::var("BUSLANE_TEST_KILL_ROUNDS");
    let rounds = rounds.map_or(DEFAULT_ROUNDS, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(rounds);
    let builder = Server::builder().embedded();
    let mut server = builder.clone().start().await;
    let tenant = server.tenant();
    let mut ledger = Ledger::create(&tenant).await;
    let (keys, queue) = (Keys::create(&tenant).await, Queue::create(&tenant).await);
    let work_queue = WorkQueue::create(&server).await;
    let large_writes = LargeWrites::create(&server).await;

    for round in 1..=rounds {
        let (mut tasks, nats) = (Tasks::new(), server.nats().await);
        ledger.publish_over_http(&tenant, 1);
        ledger.publish_over_nats(nats.clone(), &tenant.org, 4);
        keys.run(&mut tasks, &mut random);
        queue.run(&mut tasks);
        work_queue.run(&mut tasks, &nats);
        large_writes.run(&mut tasks, &nats);
        tokio::join!(
            ledger.advance(random.usize(1..100)),
            keys.written.advance("KV writes", random.u64(1..30)),
            queue.jobs.acks.advance("queue acks", random.u64(1..20)),
            work_queue
                .jobs
                .acks
                .advance("stream acks", random.u64(1..30)),
            large_writes
                .written
                .advance("large writes", random.u64(1..25)),
        );
        server.kill().await;
        tokio::join!(ledger.stop(), stop(tasks));
        drop(nats);

        if round % 3 == 0 {
            // Once more, at some point of the start-up.
            let mut process = Process::spawn(&mut builder.command());
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
            process.kill().await;
        }
        server.start_again().await;
        keys.audit().await;
        large_writes.audit(&server).await;
    }

    ledger.audit(&tenant).await;
    queue.drain_and_audit().await;
    work_queue.drain_and_audit(&server).await;
    server.kill().await;
    let mut check = buslane();
    check
        .current_dir(server.directory())
        .args(["store", "check"]);
    let check = check.output().unwrap();
    assert!(check.status.success(), "{check:?}");
    println!(
        "{rounds} rounds: {} KV writes, {} queue acks, {} stream acks, {} large writes. {}",
        keys.written.total(),
        queue.jobs.acks.total(),
        work_queue.jobs.acks.total(),
        large_writes.written.total(),
        String::from_utf8_lossy(&check.stdout),
    );
}
