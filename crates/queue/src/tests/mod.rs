//! The engine on the real node, with a simulated disk and a paused clock. Costs are counted in
//! requests and bytes on the bus, so a test of an idle hour takes no time.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cost;
mod jobs;
mod maintenance;
mod schedules;
mod timers;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use buslane_bus::wire::Message;
use buslane_bus::{Bus, Org, dial};
use buslane_node::simulation::{Options, SimulatedDisk, Simulation};
use buslane_node::{Config, Node, Subscription};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::topics::Topic;
use crate::{GroupName, GroupSettings, NewMessage, Queue, TopicInfo, TopicName, TopicSettings};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const SECRET: &[u8; 32] = &[7; 32];
/// The time of day at which a test begins, since 1970.
const START: Duration = Duration::from_secs(1_800_000_000);

/// A node, an engine on it, and the names of one org's topic.
struct Fixture {
    node: Node,
    bus: Bus,
    queue: Queue,
    org: Org,
    jobs: TopicName,
}

/// Sees every message on some subjects.
struct Traffic(Subscription);

impl Traffic {
    fn take(&mut self) -> Vec<Message> {
        std::iter::from_fn(|| self.0.try_recv()).collect()
    }
}

fn group(number: usize) -> GroupName {
    GroupName::new(&format!("g{number}")).unwrap()
}

impl Fixture {
    async fn start() -> Self {
        Self::start_with(Config::new(""), SimulatedDisk::new(1), START).await
    }

    async fn start_with(config: Config, disk: SimulatedDisk, time_of_day: Duration) -> Self {
        let start = SystemTime::UNIX_EPOCH + time_of_day;
        let node = Node::simulate(config, Simulation::new(disk, Options::new(1), start)).unwrap();
        let bus = dial(node.handle()).await.unwrap();
        Self {
            queue: Queue::start(bus.clone(), SECRET, CancellationToken::new()),
            node,
            bus,
            org: buslane_bus::org("acme").unwrap(),
            jobs: TopicName::new("jobs").unwrap(),
        }
    }

    fn traffic(&self, subjects: &str) -> Traffic {
        Traffic(self.node.handle().subscribe(subjects, None).unwrap())
    }

    async fn set_retention(&self, retention: Duration) {
        let settings = TopicSettings {
            retention: Some(retention),
            ..TopicSettings::default()
        };
        let put = self.queue.put_topic(&self.org, &self.jobs, settings);
        put.await.unwrap();
    }

    async fn put_group(&self, name: &GroupName) -> Result<(), crate::Error> {
        let settings = GroupSettings::default();
        let put = self.queue.put_group(&self.org, &self.jobs, name, settings);
        put.await.map(drop)
    }

    async fn add_groups(&self, numbers: std::ops::Range<usize>) {
        for number in numbers {
            self.put_group(&group(number)).await.unwrap();
        }
    }

    async fn publish(&self, count: usize, bytes: usize) {
        let messages = vec![NewMessage::new(vec![b'1'; bytes]); count];
        let receipts = self.queue.publish_batch(&self.org, &self.jobs, messages);
        assert!(receipts.await.unwrap().iter().all(Result::is_ok));
    }

    async fn describe(&self) -> TopicInfo {
        self.queue.topic(&self.org, &self.jobs).await.unwrap()
    }

    async fn topic(&self) -> Arc<Topic> {
        let topic = self.queue.load(&self.org, &self.jobs).await;
        topic.unwrap().unwrap()
    }

    async fn consumers(&self) -> u64 {
        let contents = self.queue.contents(&*self.topic().await).await;
        contents.unwrap().state.consumer_count
    }
}
