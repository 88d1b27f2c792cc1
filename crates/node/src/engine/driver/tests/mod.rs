//! Turns are taken by hand on a clock that stands still, so cost is bytes and steps alone.

mod calls;
mod fairness;
mod overlap;
mod pauses;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use buslane_store::{Options, SimulatedDisk};
use buslane_wire::{Message, MessageRef};
use serde_json::{Value, json};

use super::*;
use crate::{Config, Handle, PendingPull, PendingReceipt, PendingReply, Pull, Pulled};

const KIB: usize = 1024;

#[derive(Default)]
struct ManualHost(Time, Option<Job>, Vec<Wanted>);

impl Host for ManualHost {
    fn now(&mut self) -> Time {
        1_800_000_000 * SECOND + self.0
    }

    fn elapsed(&self) -> Time {
        self.0
    }

    fn start_job(&mut self, job: Job) -> bool {
        self.1.replace(job).is_none()
    }

    fn finish_job(&mut self) -> Option<Finished> {
        self.1.take().map(Job::run)
    }

    fn prefetch(&mut self, wanted: Wanted) {
        self.2.push(wanted);
    }
}

/// The streams `flood` and `quiet` capture the subject of their name, and are a flow each.
struct Rig {
    driver: Driver<ManualHost>,
    handle: Handle,
    disk: SimulatedDisk,
}

fn flow_name<'a>(message: &MessageRef<'a>) -> Option<&'a str> {
    let mut tokens = message.subject.split('.');
    tokens.find(|token| token.starts_with("flood") || *token == "quiet")
}

fn poll<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

fn json_of(reply: impl Future<Output = Result<Message, crate::Error>>) -> Option<Value> {
    Some(serde_json::from_slice(&poll(reply)?.unwrap().payload).unwrap())
}

/// Each delivery's stream sequence and delivery count.
fn deliveries(pulled: Option<Result<Pulled, crate::Error>>) -> Vec<(u64, u64)> {
    let numbers = pulled.unwrap().unwrap().messages.into_iter();
    Vec::from_iter(numbers.map(|(_, ack)| (ack.stream_sequence, ack.deliveries)))
}

impl Rig {
    fn new() -> Self {
        let (shared, inputs) = Shared::new(&Config::new("")).unwrap();
        let (disk, router) = (SimulatedDisk::new(0), Arc::clone(&shared.router));
        let mut host = ManualHost::default();
        let engine = Engine::open(
            Arc::new(disk.clone()),
            Options::new(0),
            router,
            0,
            host.now(),
        )
        .unwrap();
        let mut rig = Self {
            handle: Handle::new(Arc::clone(&shared)).with_flows(flow_name),
            driver: Driver::new(engine, host, inputs, shared),
            disk,
        };
        for name in ["flood", "quiet"] {
            let config = json!({"name": name, "subjects": [name, format!("{name}.>")], "allow_direct": true});
            rig.call(&format!("STREAM.CREATE.{name}"), config);
        }
        rig
    }

    fn turn(&mut self) {
        if let Some(commit) = self.driver.turn(None) {
            self.driver.finish_commit(commit.run());
        }
    }

    fn ask(&self, operation: &str, body: Value) -> PendingReply {
        let request = Message::new(format!("$JS.API.{operation}"), body.to_string());
        poll(self.handle.request(request)).unwrap().unwrap()
    }

    fn call(&mut self, operation: &str, body: Value) -> Value {
        let reply = self.ask(operation, body);
        self.turn();
        let reply = json_of(reply).unwrap();
        assert_eq!(reply["error"], Value::Null);
        reply
    }

    fn get(&self, stream: &str, sequence: u64) -> PendingReply {
        self.ask(&format!("DIRECT.GET.{stream}"), json!({"seq": sequence}))
    }

    /// Makes the consumer `c` of `flood`.
    fn add_consumer(&mut self, mut config: Value) {
        (config["durable_name"], config["ack_policy"]) = (json!("c"), json!("explicit"));
        let request = json!({"stream_name": "flood", "config": config});
        self.call("CONSUMER.CREATE.flood.c", request);
    }

    fn pull(&self, batch: usize, wait_seconds: u64) -> PendingPull {
        let pull = Pull::new(batch, usize::MAX, Duration::from_secs(wait_seconds));
        poll(self.handle.pull("flood", "c", pull)).unwrap().unwrap()
    }

    /// `None` if the intake makes it wait.
    fn try_store(&self, subject: &str, size: usize) -> Option<PendingReceipt> {
        poll(self.handle.store(Message::new(subject, vec![0; size]))).map(Result::unwrap)
    }

    fn store(&self, subject: &str, size: usize) -> PendingReceipt {
        self.try_store(subject, size).unwrap()
    }

    fn flood(&self, count: usize, size: usize) -> Vec<PendingReceipt> {
        (0..count).map(|_| self.store("flood", size)).collect()
    }

    fn stored(&self) -> u64 {
        self.driver.engine.context.statistics.messages_stored
    }

    fn commits(&self) -> u64 {
        self.driver.engine.context.statistics.commits.count()
    }

    fn run_until_idle(&mut self) {
        self.turn();
        while !self.driver.scheduler.is_empty() {
            self.turn();
        }
    }
}
