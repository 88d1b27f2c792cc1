//! The engine on a simulated disk, with a fake clock.

mod clock;
mod cost;
mod failed_reads;
mod faults;
mod full_disk;
mod memory;
mod model;
mod rules;
mod simulation;
mod timing;

use std::sync::Arc;

use buslane_store::{Error, MaintenanceStep, Options, Pace, SimulatedDisk};
use buslane_wire::jetstream::{AckSubject, ApiError, PubAck, ReplyError, parse_reply};
use buslane_wire::{Headers, Message};
use serde_json::{Value, json};

use super::Engine;
use super::context::{SECOND, Time};
use crate::batch::Batch;
use crate::intake::{Answer, Completion, Envelope, Intake, Submission};
use crate::routing::{Mailbox, Router, SenderId, Sink, Subscriber};

const START: Time = 1_800_000_000 * SECOND;

/// Segments so small that a short test rolls, checkpoints and reclaims many.
fn small(seed: u64) -> Options {
    let mut options = Options::new(seed);
    (options.smallest_segment, options.largest_segment) = (1024, 8192);
    options.headroom = 64 << 10;
    options.lanes_per_step = 2;
    options
}

/// The driver's steps for a single flow.
impl Engine {
    fn apply(&mut self, mut submission: Submission) {
        submission.messages.drain(|message, envelope| {
            assert!(
                self.apply_one(&message, envelope, submission.sender)
                    .is_none()
            );
            if self.is_full() {
                self.commit();
            }
        });
        self.context.output.complete(submission.completion);
    }

    /// Handles the alarms that are due, as far as one commit takes their output.
    fn tick(&mut self) {
        self.take_back_undelivered();
        while !self.is_full()
            && let Some(flow) = self.mark_alarm_due()
        {
            self.run_alarm(flow);
        }
    }

    fn set_time(&mut self, now: Time) {
        self.context.now = now;
    }
}

struct Rig {
    disk: SimulatedDisk,
    engine: Engine,
    router: Arc<Router>,
    /// Receives `inbox` and every advisory.
    mailbox: Arc<Mailbox>,
    inbox: Arc<Subscriber>,
}

impl Rig {
    fn new() -> Self {
        Self::open(SimulatedDisk::new(0), 0, START).unwrap()
    }

    fn open(disk: SimulatedDisk, seed: u64, now: Time) -> Result<Self, Error> {
        let (router, mailbox) = (
            Arc::new(Router::new(Intake::new().0)),
            Arc::<Mailbox>::default(),
        );
        let store = Arc::new(disk.clone());
        let engine = Engine::open(store, small(seed), Arc::clone(&router), 1 << 20, now)?;
        let sink = Sink::Mailbox(Arc::clone(&mailbox));
        let inbox = Subscriber::new("inbox", None, SenderId::LOCAL, sink);
        router.subscribe(Arc::clone(&inbox));
        Ok(Self {
            disk,
            engine,
            router,
            mailbox,
            inbox,
        })
    }

    fn now(&self) -> Time {
        self.engine.context.now
    }

    fn time_of_day(&self) -> Time {
        self.engine.context.output.timeline.time_of_day(self.now())
    }

    /// Loses power, and starts again after this long.
    fn crash(self, downtime: Time) -> Self {
        self.disk.lose_power();
        let now = self.time_of_day() + downtime;
        let mut rig = Self::open(self.disk, now as u64, now).unwrap();
        rig.wait(0);
        rig
    }

    /// Stops cleanly, and starts again from the checkpoint.
    fn restart(self) -> Self {
        let now = self.time_of_day();
        self.engine.close();
        let mut rig = Self::open(self.disk, !now as u64, now).unwrap();
        rig.wait(0);
        rig
    }

    fn listen(&self, subject: &str) -> Arc<Subscriber> {
        let sink = Sink::Mailbox(Arc::clone(&self.mailbox));
        let subscriber = Subscriber::new(subject, None, SenderId::LOCAL, sink);
        self.router.subscribe(Arc::clone(&subscriber));
        subscriber
    }

    /// Applies a message whose reply subject is `inbox`, without committing.
    fn submit(&mut self, message: Message) {
        let (message, mut messages) = (message.with_reply("inbox"), Batch::default());
        let envelope = Envelope {
            stream: self
                .router
                .capturing(&message.subject)
                .map(|found| found.id),
            answer: Answer::Reply {
                or_no_responders: true,
            },
        };
        messages.push(&message.borrowed(), envelope);
        self.engine.set_time(self.now() + 1000);
        self.engine.apply(Submission {
            sender: SenderId::LOCAL,
            messages,
            completion: Completion::default(),
        });
    }

    /// Commits, and returns everything that was sent.
    fn received(&mut self) -> Vec<Message> {
        self.engine.commit();
        std::iter::from_fn(|| self.mailbox.try_pop()).collect()
    }

    fn send(&mut self, subject: &str, body: impl ToString) -> Vec<Message> {
        self.submit(Message::new(subject, body.to_string()));
        self.received()
    }

    /// Lets time pass, with each alarm going off at its own moment.
    fn wait(&mut self, time: Time) -> Vec<Message> {
        let (end, mut received) = (self.now() + time, Vec::new());
        while self.engine.next_alarm() <= end {
            self.engine
                .set_time(self.engine.next_alarm().max(self.now()));
            self.engine.tick();
            received.extend(self.received());
        }
        self.engine.set_time(end);
        received
    }

    fn maintain(&mut self) {
        loop {
            self.engine.commit();
            match self.engine.maintain(Pace::Idle) {
                MaintenanceStep::Done => return,
                MaintenanceStep::More => {}
                MaintenanceStep::Chore(job) => self.engine.finish(job.run()),
            }
        }
    }

    fn try_call(&mut self, operation: &str, body: Value) -> Result<Value, ApiError> {
        answer(&self.send(&format!("$JS.API.{operation}"), body)[0])
    }

    fn call(&mut self, operation: &str, body: Value) -> Value {
        self.try_call(operation, body).unwrap()
    }

    /// Makes or updates the stream `S` on `s.>`.
    fn stream(&mut self, verb: &str, mut config: Value) {
        (config["name"], config["subjects"]) = (json!("S"), json!(["s.>"]));
        self.call(&format!("STREAM.{verb}.S"), config);
    }

    fn consumer(&mut self, name: &str, config: Value) -> Value {
        let request = json!({"stream_name": "S", "config": config});
        self.call(&format!("CONSUMER.CREATE.S.{name}"), request)
    }

    fn try_publish(
        &mut self,
        subject: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<PubAck, ApiError> {
        let headers = Headers::from_pairs(headers.iter().copied()).unwrap();
        self.submit(Message::new(subject, body.to_owned()).with_headers(headers));
        self.engine.commit();
        // Deliveries that the message causes follow its receipt, and stay in the mailbox.
        answer(&self.mailbox.try_pop().unwrap())
    }

    fn publish(&mut self, subject: &str, headers: &[(&str, &str)]) -> PubAck {
        self.try_publish(subject, headers, "body").unwrap()
    }

    /// What the consumer of `S` has ready.
    fn fetch(&mut self, consumer: &str) -> Vec<Message> {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.S.{consumer}");
        let mut received = self.send(&subject, json!({"batch": 1000, "no_wait": true}));
        received.retain(|message| message.reply.is_some());
        received
    }

    fn settle(&mut self, delivery: &Message, verb: &str) -> Vec<Message> {
        self.send(delivery.reply.as_ref().unwrap(), verb)
    }

    /// The live sequences of `S`.
    fn live(&mut self) -> Vec<u64> {
        let id = self.engine.streams.named("S").unwrap().id;
        let runs = self.engine.context.store.lane(id).runs();
        runs.flat_map(|(first, last)| first..=last).collect()
    }
}

fn answer<T: serde::de::DeserializeOwned>(message: &Message) -> Result<T, ApiError> {
    parse_reply(&message.payload).map_err(|error| match error {
        ReplyError::Refused(refusal) => refusal,
        malformed => panic!("{malformed}: {message:?}"),
    })
}

fn metadata(delivery: &Message) -> AckSubject<'_> {
    AckSubject::parse(delivery.reply.as_ref().unwrap()).unwrap()
}

/// Each delivery's stream sequence and delivery count.
fn deliveries(messages: &[Message]) -> Vec<(u64, u64)> {
    let acks = messages
        .iter()
        .filter_map(|one| AckSubject::parse(one.reply.as_ref()?));
    acks.map(|ack| (ack.stream_sequence, ack.deliveries))
        .collect()
}

fn statuses(messages: &[Message]) -> Vec<u16> {
    let statuses = messages.iter().filter_map(|one| one.headers.status());
    statuses.map(|(code, _)| code).collect()
}
