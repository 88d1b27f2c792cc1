//! JetStream on the broker port: a work queue, and large messages that make the log roll over.

use std::time::Instant;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Context, stream};
use futures_util::StreamExt as _;

use super::jobs::Jobs;
use super::*;

async fn publish(context: &Context, subject: &'static str, data: Vec<u8>) -> Option<u64> {
    let receipt = context.publish(subject, data.into()).await.ok()?;
    Some(receipt.await.ok()?.sequence)
}

async fn connect(server: &Server) -> Context {
    jetstream_context(&server.nats().await)
}

fn jetstream_context(nats: &async_nats::Client) -> Context {
    let mut context = jetstream::new(nats.clone());
    context.set_timeout(TIMEOUT);
    context
}

pub(super) struct WorkQueue {
    pub(super) jobs: Jobs,
}

impl WorkQueue {
    pub(super) async fn create(server: &Server) -> Self {
        let config = stream::Config {
            name: "work".to_owned(),
            retention: stream::RetentionPolicy::WorkQueue,
            ..Default::default()
        };
        let stream = connect(server).await.create_stream(config).await.unwrap();
        let worker = pull::Config {
            durable_name: Some("worker".to_owned()),
            ack_wait: Duration::from_secs(1),
            ..Default::default()
        };
        stream.create_consumer(worker).await.unwrap();
        Self {
            jobs: Jobs::default(),
        }
    }

    pub(super) fn run(&self, tasks: &mut Tasks, nats: &async_nats::Client) {
        let (jobs, context) = (self.jobs.clone(), jetstream_context(nats));
        tasks.spawn(async move {
            for _ in 0..MAX_STEPS {
                let number = jobs.add();
                publish(&context, "work", number.to_string().into()).await?;
                jobs.published(number);
            }
            Some(())
        });
        for _ in 0..2 {
            let (jobs, context) = (self.jobs.clone(), jetstream_context(nats));
            tasks.spawn(async move {
                let consumer = context
                    .get_consumer_from_stream("worker", "work")
                    .await
                    .ok()?;
                for _ in 0..MAX_STEPS {
                    work(&consumer, &jobs).await?;
                }
                Some(())
            });
        }
    }

    pub(super) async fn drain_and_audit(&self, server: &Server) {
        let mut stream = connect(server).await.get_stream("work").await.unwrap();
        let consumer = stream.get_consumer("worker").await.unwrap();
        until("the stream to be drained", async || {
            work(&consumer, &self.jobs).await.unwrap();
            stream.info().await.unwrap().state.messages == 0
        })
        .await;
        self.jobs.assert_none_lost();
    }
}

/// Leaves every tenth first delivery unanswered, so that acks are confirmed out of order.
async fn work(consumer: &PullConsumer, jobs: &Jobs) -> Option<()> {
    let asked_at = Instant::now();
    let mut batch = consumer.fetch().max_messages(5).messages().await.ok()?;
    while let Some(message) = batch.next().await {
        let message = message.ok()?;
        let number = str::from_utf8(&message.payload).unwrap().parse().unwrap();
        jobs.delivered(number, asked_at);
        if number % 10 != 1 || message.info().unwrap().delivered > 1 {
            let ack = async { message.double_ack().await.ok().map(|()| true) };
            jobs.settle(number, ack).await?;
        }
    }
    Some(())
}

/// Writes enough that kills also meet rolls, checkpoints and the reclaiming of space.
#[derive(Clone, Default)]
pub(super) struct LargeWrites {
    last_confirmed: Arc<AtomicU64>,
    pub(super) written: Progress,
}

impl LargeWrites {
    const SIZE: usize = 512 << 10;

    pub(super) async fn create(server: &Server) -> Self {
        let config = stream::Config {
            name: "large_writes".to_owned(),
            max_messages: 1,
            ..Default::default()
        };
        connect(server).await.create_stream(config).await.unwrap();
        Self::default()
    }

    pub(super) fn run(&self, tasks: &mut Tasks, nats: &async_nats::Client) {
        let (large_writes, context) = (self.clone(), jetstream_context(nats));
        tasks.spawn(async move {
            for _ in 0..100 {
                let next = large_writes.last_confirmed.load(Ordering::Relaxed) + 1;
                let sequence =
                    publish(&context, "large_writes", vec![next as u8; Self::SIZE]).await?;
                assert_eq!(sequence, next);
                large_writes
                    .last_confirmed
                    .store(sequence, Ordering::Relaxed);
                large_writes.written.add();
            }
            Some(())
        });
    }

    /// Only the last message is there, whole, and none that the limit had pushed out.
    pub(super) async fn audit(&self, server: &Server) {
        let stream = connect(server)
            .await
            .get_stream("large_writes")
            .await
            .unwrap();
        let state = &stream.cached_info().state;
        let confirmed = self
            .last_confirmed
            .swap(state.last_sequence, Ordering::Relaxed);
        assert!((confirmed..=confirmed + 1).contains(&state.last_sequence));
        assert_eq!(state.messages, 1);
        let message = stream.get_raw_message(state.last_sequence).await.unwrap();
        assert!(message.payload == vec![state.last_sequence as u8; Self::SIZE]);
    }
}
