//! Random operations and restarts, checked against a model of what each group has done.
//!
//! Every acknowledged publish must end acked or dead-lettered in every group once the rest has been
//! drained, and no acked message may return. The topic frees messages as soon as it may, so a
//! sweep that takes one too early shows as a loss. `BUSLANE_TEST_SEEDS=7..20` plays other seeds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const STEPS: usize = 300;
const MAX_DELIVERIES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// It may be delivered, and has failed this often.
    Open(u64),
    Held,
    Acked,
    Dead,
}

struct Group {
    api: Topic,
    /// Whether its leases outlast the test, so that the model knows each message's exact state.
    /// In the other group leases run out unseen, and only an ack is certain.
    is_exact: bool,
    states: BTreeMap<u64, State>,
    held: Vec<Value>,
    /// Deliveries that have been settled, to be nacked again.
    spent: Vec<Value>,
}

fn number(message: &Value) -> u64 {
    message["payload"].as_u64().unwrap()
}

impl Group {
    async fn new(api: Topic, lease_ms: u64) -> Self {
        let settings = json!({"leaseMs": lease_ms, "maxDeliveries": MAX_DELIVERIES});
        api.set_group(settings).await;
        Self {
            api,
            is_exact: lease_ms == HOUR_MS,
            states: BTreeMap::new(),
            held: Vec::new(),
            spent: Vec::new(),
        }
    }

    async fn consume(&mut self, most: usize, wait_ms: u64) {
        for delivery in self.api.consume(most, wait_ms).await {
            let before = self.states.insert(number(&delivery), State::Held);
            let before = before.unwrap_or(State::Open(0));
            assert_ne!(before, State::Acked, "{delivery}");
            let count = delivery["deliveryCount"].as_u64().unwrap();
            assert!(count <= MAX_DELIVERIES, "{delivery}");
            assert!(
                !self.is_exact || before == State::Open(count - 1),
                "{before:?}: {delivery}"
            );
            self.held.push(delivery);
        }
    }

    async fn settle(&mut self, index: usize, operation: &str, more: Value) {
        let mut delivery = self.held.swap_remove(index);
        let reply = self.api.settle(operation, &delivery, more).await;
        if reply.status == 410 && !self.is_exact {
            return;
        }
        let answer = reply.expect(200);
        let count = delivery["deliveryCount"].as_u64().unwrap();
        let state = match operation {
            "extend" => {
                delivery["deliveryToken"] = answer["deliveryToken"].clone();
                return self.held.push(delivery);
            }
            "ack" => State::Acked,
            _ if !self.is_exact => return,
            "nack" if count < MAX_DELIVERIES => State::Open(count),
            _ => State::Dead,
        };
        self.states.insert(number(&delivery), state);
        self.spent.push(delivery);
    }

    async fn step(&mut self, rng: &mut Rng) {
        // Drawn whatever the group holds, so that a seed always gives the same run of choices.
        let (choice, pick, delay_ms) = (rng.u8(..20), rng.usize(..1 << 20), rng.u64(..3) * 20);
        let index = pick % self.held.len().max(1);
        match choice {
            0 if self.is_exact && !self.spent.is_empty() => {
                self.api.nack(&self.spent[pick % self.spent.len()]).await;
            }
            _ if choice < 5 || self.held.is_empty() => self.consume(1 + pick % 4, 0).await,
            5..=9 => self.settle(index, "ack", json!({})).await,
            10..=16 => {
                self.settle(index, "nack", json!({"delayMs": delay_ms}))
                    .await
            }
            17 => self.settle(index, "extend", json!({})).await,
            _ => self.settle(index, "dead-letter", json!({})).await,
        }
    }

    async fn drain(&mut self) {
        until("the group to be drained", async || {
            self.consume(100, 20).await;
            while !self.held.is_empty() {
                self.settle(0, "ack", json!({})).await;
            }
            // A delayed message is in the log before it stops counting as delayed.
            let is_log_whole = self.api.info().await["delayed"] == 0;
            self.consume(100, 0).await;
            let group = self.api.group_info().await;
            is_log_whole && group["backlog"] == 0 && group["inFlight"] == 0
        })
        .await;
    }
}

struct Model {
    server: Server,
    jobs: Topic,
    groups: [Group; 2],
    next_number: u64,
    acknowledged: BTreeSet<u64>,
}

impl Model {
    async fn publish(&mut self, rng: &mut Rng) {
        for _ in 0..rng.u8(1..4) {
            self.next_number += 1;
            let delay = json!({"delayMs": rng.u64(..4).saturating_sub(2) * 100});
            self.jobs.publish_with(self.next_number, delay).await;
            self.acknowledged.insert(self.next_number);
        }
    }

    async fn redrive(&mut self) {
        assert_eq!(self.jobs.dlq().redrive().await["remaining"], 0);
        let states = self.groups.iter_mut().flat_map(|g| g.states.values_mut());
        for state in states.filter(|state| **state == State::Dead) {
            *state = State::Open(0);
        }
    }

    /// Stops the server as soon as the first of several publishes is answered.
    async fn restart(&mut self, is_crash: bool) {
        let mut publishes = tokio::task::JoinSet::new();
        for number in self.next_number + 1..=self.next_number + 8 {
            let request = self
                .jobs
                .tenant
                .0
                .request(Method::POST, "/v1/queue/publish");
            let reply = Reply::try_of(request.json(&json!({"topic": "jobs", "payload": number})));
            publishes.spawn(async move { (reply.await.ok()?.status == 200).then_some(number) });
        }
        self.next_number += 8;
        let first = publishes.join_next().await.unwrap().unwrap();
        match is_crash {
            true => self.server.kill().await,
            false => drop(self.server.terminate().await),
        }
        let answers = publishes.join_all().await.into_iter().chain([first]);
        self.acknowledged.extend(answers.flatten());
        self.server.start_again().await;
    }

    async fn audit(&mut self) {
        for group in &mut self.groups {
            group.drain().await;
        }
        let mut dead = BTreeSet::new();
        while let letters @ [_, ..] = &self.jobs.dlq().consume(1000, 0).await[..] {
            for letter in letters {
                let group = text(&letter["deadLetter"]["consumerGroup"]).to_owned();
                assert!(dead.insert((group, number(letter))), "twice: {letter}");
            }
        }
        for group in &self.groups {
            for &number in &self.acknowledged {
                let state = group.states.get(&number).copied();
                let is_dead = dead.contains(&(group.api.group.clone(), number));
                let what = format!("{number} in {} is {state:?}", group.api.group);
                assert_ne!(state == Some(State::Acked), is_dead, "{what}");
                assert!(
                    !group.is_exact || (state == Some(State::Dead)) == is_dead,
                    "{what}"
                );
            }
        }
        self.jobs.await_stored(0).await;
    }
}

async fn play(storage: &str, seed: u64) {
    eprintln!("seed {seed}");
    let (server, jobs) = start_with(storage).await;
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.dlq().set(json!({})).await;
    let patient = Group::new(jobs.in_group("patient"), HOUR_MS).await;
    let hasty = Group::new(jobs.in_group("hasty"), 200).await;
    let mut model = Model {
        server,
        jobs,
        groups: [patient, hasty],
        next_number: 0,
        acknowledged: BTreeSet::new(),
    };
    let mut rng = Rng::with_seed(seed);
    for step in 1..=STEPS {
        match rng.u8(..50) {
            _ if storage == "file" && step % 60 == 0 => model.restart(rng.u8(..3) > 0).await,
            0 => model.redrive().await,
            1..=5 => model.publish(&mut rng).await,
            _ => model.groups[rng.usize(..2)].step(&mut rng).await,
        }
    }
    model.audit().await;
}

fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("BUSLANE_TEST_SEEDS").unwrap_or_else(|_| "0..2".to_owned());
    let (first, end) = range.split_once("..").expect("seeds such as 7..20");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn a_file_topic_loses_and_repeats_nothing_across_restarts() {
    for seed in seeds() {
        play("file", seed).await;
    }
}

#[tokio::test]
async fn a_memory_topic_loses_and_repeats_nothing() {
    for seed in seeds() {
        play("memory", seed).await;
    }
}
