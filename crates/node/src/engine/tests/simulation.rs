//! Seeded schedules of requests, commits and maintenance on a disk that fails: crashes at any write,
//! torn and reordered sectors, failed syncs, a disk that fills up, flipped bits, failed reads and
//! opens, and crashes during checkpoints, reclamation and recovery. About half of the commits have
//! the next one gathered while they are in flight.
//!
//! After each failure, the engine must hold exactly what the model held at the last acknowledged
//! commit, or at the one that was being written.
//!
//! `SEEDS=first..end` chooses the schedules; a failure names its seed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use buslane_store::{Error, Fault, Finished, Job, MaintenanceStep, Pace, SimulatedDisk};
use buslane_wire::headers::name;
use buslane_wire::jetstream::{AckSubject, GetResponse, PubAck};
use buslane_wire::{Headers, Message};
use serde_json::json;

use super::model::{KINDS, Kind, Model, StreamModel};
use super::{Rig, SECOND, START, Time, answer, metadata};

const LIVES: usize = 4;

/// How often the schedules reached the situations that they are for.
#[derive(Debug, Default)]
struct Reached {
    kept_unacknowledged_commit: u64,
    dropped_unacknowledged_commit: u64,
    failed_opens: u64,
    jobs: u64,
    refusals_for_space: u64,
    failed_reads: u64,
    flipped_bits: u64,
    duplicates: u64,
    emptied_streams: u64,
    crashes_with_the_next_gathered: u64,
    errors_with_the_next_gathered: u64,
    reads_during_a_sync: u64,
}

struct Schedule<'a> {
    random: fastrand::Rng,
    disk: SimulatedDisk,
    now: Time,
    acknowledged: Model,
    under_way: Option<Model>,
    /// Deliveries that a reader holds.
    held: Vec<(Kind, Message)>,
    payloads: u64,
    reached: &'a mut Reached,
}

/// What one commit holds: the model after it, and the receipts that it must give.
struct Turn {
    model: Model,
    receipts: Vec<u64>,
}

impl Turn {
    /// A zero among the receipts marks a turn in which a stream was deleted.
    fn has_deletion(&self) -> bool {
        self.receipts.contains(&0)
    }
}

fn last_sequence(rig: &mut Rig, stream: &str) -> Option<u64> {
    let id = rig.engine.streams.named(stream)?.id;
    Some(rig.engine.context.store.lane(id).last_sequence())
}

fn request(rig: &mut Rig, operation: String, body: serde_json::Value) {
    rig.submit(Message::new(
        format!("$JS.API.{operation}"),
        body.to_string(),
    ));
}

impl Schedule<'_> {
    fn run(&mut self) {
        let mut rig = self.recover();
        rig.call(
            "STREAM.CREATE.Turns",
            json!({"name": "Turns", "max_msgs": 1}),
        );
        for _ in 0..LIVES {
            let fault = [Fault::Crash, Fault::Crash, Fault::Error][self.random.usize(..3)];
            self.disk.fail_after(self.random.u64(..220), fault);
            if self.random.u8(..5) == 0 {
                (self.disk).set_capacity(self.disk.used() + self.random.u64(1000..75_000));
            }
            self.live(rig, fault);
            self.interrupt();
            rig = self.recover();
            self.check(&mut rig);
            if self.random.u8(..4) == 0 {
                rig = self.flip_a_bit(rig);
            }
        }
    }

    fn interrupt(&mut self) {
        self.disk.set_capacity(u64::MAX);
        match self.random.u8(..4) {
            0 => self.disk.restart(),
            _ => self.disk.lose_power(),
        }
    }

    fn recover(&mut self) -> Rig {
        loop {
            let is_faulty = self.random.u8(..3) == 0;
            if is_faulty {
                self.disk.fail_after(self.random.u64(..16), Fault::Crash);
            }
            self.now += 60 * SECOND;
            match Rig::open(self.disk.clone(), self.random.u64(..), self.now) {
                Ok(rig) => {
                    self.disk.restart();
                    return rig;
                }
                Err(Error::Io { .. }) if is_faulty => self.reached.failed_opens += 1,
                Err(error) => panic!("{error}"),
            }
            self.interrupt();
        }
    }

    /// Jobs run and finish some commits after they were handed out, as on another thread.
    fn live(&mut self, mut rig: Rig, fault: Fault) {
        let (mut waiting, mut ran): (Option<Job>, Option<Finished>) = (None, None);
        let mut next = None;
        for _ in 0..self.random.usize(5..50) {
            let base = self.acknowledged.clone();
            let Some(turn) = next.take().or_else(|| self.gather(&mut rig, base)) else {
                rig.received();
                continue;
            };
            assert!(
                rig.mailbox.try_pop().is_none(),
                "sent output before the commit"
            );
            self.under_way = Some(turn.model.clone());
            if let Some(commit) = rig.engine.begin_commit() {
                if self.random.bool() {
                    next = self.gather(&mut rig, turn.model.clone());
                    self.read_during_sync(&mut rig);
                }
                rig.engine.finish_commit(commit.run());
            }
            let received = Vec::from_iter(std::iter::from_fn(|| rig.mailbox.try_pop()));
            self.now = rig.now();
            if rig.engine.failure.is_some() {
                let mut all = received.into_iter().chain(rig.received());
                assert!(all.all(|one| one.payload.is_empty() && one.reply.is_none()));
                match (&next, fault) {
                    (None, _) => {}
                    (_, Fault::Crash) => self.reached.crashes_with_the_next_gathered += 1,
                    (_, Fault::Error) => self.reached.errors_with_the_next_gathered += 1,
                }
                return;
            }
            self.acknowledged = self.under_way.take().unwrap();
            self.check_output(received, &turn, next.as_mut());
            if next.is_some() {
                // A checkpoint that is being gathered goes on, with changes that are not durable.
                if let MaintenanceStep::Chore(job) = rig.engine.maintain(Pace::Busy) {
                    waiting = Some(job);
                }
                ran = ran.or_else(|| waiting.take_if(|_| self.random.bool()).map(Job::run));
                continue;
            }
            // Only the refusals of a full disk, and answers to reads, can be left.
            rig.received();
            let failed_before = self.disk.failed_reads();
            if self.random.u8(..6) == 0 {
                self.read_while_failing(&mut rig);
            }
            for _ in 0..2 {
                match rig
                    .engine
                    .maintain([Pace::Busy, Pace::Idle][self.random.usize(..2)])
                {
                    MaintenanceStep::Chore(job) => waiting = Some(job),
                    MaintenanceStep::More | MaintenanceStep::Done => rig.engine.commit(),
                }
                if self.random.bool() {
                    ran = ran.or_else(|| waiting.take().map(Job::run));
                } else if let Some(finished) = ran.take() {
                    self.reached.jobs += 1;
                    rig.engine.finish(finished);
                }
            }
            self.disk.fail_reads(0, 0);
            self.disk.set_out_of_descriptors(false);
            self.reached.failed_reads += self.disk.failed_reads() - failed_before;
            if let Some(failure) = &rig.engine.failure {
                assert!(
                    !failure.contains("read failure") && !failure.contains("descriptors"),
                    "{failure}"
                );
                return;
            }
        }
        if next.is_none() && waiting.is_none() && ran.is_none() && self.random.bool() {
            rig.engine.close();
        }
    }

    /// Applies a turn's requests. Its number must be stored, so there is none if the disk is too full.
    fn gather(&mut self, rig: &mut Rig, mut model: Model) -> Option<Turn> {
        rig.submit(Message::new("Turns", ""));
        if last_sequence(rig, "Turns") == Some(model.turn) {
            self.reached.refusals_for_space += 1;
            self.disk.set_capacity(u64::MAX);
            return None;
        }
        model.turn += 1;
        let mut receipts = vec![model.turn];
        for _ in 0..self.random.usize(1..8) {
            self.act(rig, &mut model, &mut receipts);
        }
        Some(Turn { model, receipts })
    }

    /// An answer that comes before the sync must show what is acknowledged.
    fn read_during_sync(&mut self, rig: &mut Rig) {
        for kind in KINDS {
            let operation = format!("STREAM.MSG.GET.{kind:?}");
            request(rig, operation, json!({"last_by_subj": ">"}));
            rig.engine.context.output.send_durable();
            if let Some(reply) = rig.mailbox.try_pop() {
                self.reached.reads_during_a_sync += 1;
                let found = answer::<GetResponse>(&reply).map(|found| found.message.seq);
                let newest = self.acknowledged.streams[&kind].messages.last_key_value();
                assert_eq!(found.ok().as_ref(), newest.map(|(sequence, _)| sequence));
            }
        }
    }

    /// Makes reads or opens fail until the end of the turn's maintenance, and sends requests that
    /// need them. Each must be answered rightly or refused.
    fn read_while_failing(&mut self, rig: &mut Rig) {
        match self.random.bool() {
            true => self.disk.set_out_of_descriptors(true),
            false => self
                .disk
                .fail_reads(self.random.u64(..4), self.random.u64(1..6)),
        }
        let kind = KINDS[self.random.usize(..KINDS.len())];
        let Some(stream) = self.acknowledged.streams.get(&kind) else {
            return;
        };
        for (sequence, (_, payload)) in &stream.messages {
            let reply = rig.send(
                &format!("$JS.API.STREAM.MSG.GET.{kind:?}"),
                json!({"seq": sequence}),
            );
            match reply.first().map(answer::<GetResponse>) {
                Some(Ok(found)) => assert_eq!(found.message.data, payload.as_bytes()),
                Some(Err(refusal)) => assert_eq!(refusal.code, 503),
                None => assert!(rig.engine.failure.is_some()),
            }
        }
    }

    fn act(&mut self, rig: &mut Rig, model: &mut Model, receipts: &mut Vec<u64>) {
        let kind = KINDS[self.random.usize(..KINDS.len())];
        let Some(stream) = model.streams.get_mut(&kind) else {
            request(rig, format!("STREAM.CREATE.{kind:?}"), kind.config());
            let config =
                json!({"durable_name": "c", "ack_policy": "explicit", "max_ack_pending": -1});
            let body = json!({"stream_name": format!("{kind:?}"), "config": config});
            request(rig, format!("CONSUMER.CREATE.{kind:?}.c"), body);
            match (rig.engine.streams.named(&format!("{kind:?}"))).map(|one| one.consumers.len()) {
                None => {}
                // The disk had space for the stream alone.
                Some(0) => request(rig, format!("STREAM.DELETE.{kind:?}"), json!({})),
                Some(_) => drop(model.streams.insert(kind, StreamModel::default())),
            }
            return;
        };
        let recent = stream
            .last_sequence
            .saturating_sub(self.random.u64(..10))
            .max(1);
        match self.random.u8(..100) {
            0..45 => receipts.extend(self.publish(rig, kind, stream)),
            45..60 => {
                let pull = json!({"batch": self.random.u8(1..6), "no_wait": true});
                request(rig, format!("CONSUMER.MSG.NEXT.{kind:?}.c"), pull);
            }
            60..88 if !self.held.is_empty() => {
                let (kind, delivery) = self.held.swap_remove(self.random.usize(..self.held.len()));
                let verb =
                    ["+ACK", "+ACK", "+TERM", "-NAK", "-NAK 5s", "+WPI"][self.random.usize(..6)];
                if let (Some(stream), "+ACK" | "+TERM") = (model.streams.get_mut(&kind), verb) {
                    stream.acknowledge(kind, metadata(&delivery).stream_sequence);
                }
                rig.submit(Message::new(delivery.reply.unwrap(), verb));
            }
            88..94 => {
                stream.messages.remove(&recent);
                request(
                    rig,
                    format!("STREAM.MSG.DELETE.{kind:?}"),
                    json!({"seq": recent}),
                );
            }
            94..96 if recent <= stream.last_sequence => {
                stream.messages.retain(|sequence, _| *sequence >= recent);
                request(
                    rig,
                    format!("STREAM.PURGE.{kind:?}"),
                    json!({"seq": recent}),
                );
            }
            96..99 => {
                stream.messages.clear();
                request(rig, format!("STREAM.PURGE.{kind:?}"), json!({}));
            }
            99 => {
                model.streams.remove(&kind);
                request(rig, format!("STREAM.DELETE.{kind:?}"), json!({}));
                self.held.retain(|(other, _)| *other != kind);
                // What it delivered earlier in this turn is of no use to a reader.
                receipts.push(0);
            }
            _ => {}
        }
    }

    /// Returns the sequence that the receipt must name, unless the disk is too full.
    fn publish(&mut self, rig: &mut Rig, kind: Kind, stream: &mut StreamModel) -> Option<u64> {
        self.payloads += 1;
        let subject = format!("{kind:?}.{}", self.random.u8(..6));
        let payload = format!(
            "<{:08}>{}",
            self.payloads,
            "-".repeat(self.random.usize(..200))
        );
        let id = (self.random.u8(..4) == 0).then(|| format!("id{}", self.random.u8(..12)));
        let headers = Headers::from_pairs(id.iter().map(|id| (name::MESSAGE_ID, id))).unwrap();
        rig.submit(Message::new(&subject, payload.clone()).with_headers(headers));
        if let Some(first) = id.as_ref().and_then(|id| stream.ids.get(id)) {
            self.reached.duplicates += 1;
            return Some(*first);
        } else if last_sequence(rig, &format!("{kind:?}")) == Some(stream.last_sequence) {
            return None;
        }
        stream.store(kind, subject, payload);
        stream.ids.extend(id.map(|id| (id, stream.last_sequence)));
        Some(stream.last_sequence)
    }

    fn check_output(&mut self, received: Vec<Message>, turn: &Turn, mut next: Option<&mut Turn>) {
        let has_deletion = turn.has_deletion() || next.as_deref().is_some_and(Turn::has_deletion);
        let mut receipts = Vec::new();
        for message in received {
            if message.reply.is_some() && !has_deletion {
                let kind = KINDS
                    .into_iter()
                    .find(|kind| format!("{kind:?}") == metadata(&message).stream);
                let stream = self.acknowledged.streams.get_mut(&kind.unwrap()).unwrap();
                let delivery = metadata(&message).consumer_sequence;
                assert!(
                    delivery > stream.seen_deliveries,
                    "a consumer sequence went back"
                );
                stream.seen_deliveries = delivery;
                if let Some(next) = &mut next {
                    let stream = next.model.streams.get_mut(&kind.unwrap());
                    stream.unwrap().seen_deliveries = delivery;
                }
                self.held.push((kind.unwrap(), message));
            } else if message.payload.starts_with(b"{\"stream\":") {
                receipts.extend(answer::<PubAck>(&message).map(|receipt| receipt.seq));
            }
        }
        let expected = turn.receipts.iter().copied().filter(|one| *one > 0);
        assert_eq!(receipts, Vec::from_iter(expected));
    }

    fn check(&mut self, rig: &mut Rig) {
        let turn = last_sequence(rig, "Turns").expect("a stream is gone");
        match self.under_way.take() {
            Some(model) if model.turn == turn => {
                self.reached.kept_unacknowledged_commit += 1;
                self.acknowledged = model;
            }
            Some(_) => self.reached.dropped_unacknowledged_commit += 1,
            None => {}
        }
        assert_eq!(
            turn, self.acknowledged.turn,
            "an acknowledged commit is gone"
        );
        for kind in KINDS {
            let expected = self.acknowledged.streams.get_mut(&kind);
            let last = expected.as_ref().map(|stream| stream.last_sequence);
            assert_eq!(last_sequence(rig, &format!("{kind:?}")), last, "{kind:?}");
            if let Some(expected) = expected {
                check_messages(rig, kind, expected);
                check_consumer(rig, kind, expected);
                let is_emptied = expected.last_sequence > 0 && expected.messages.is_empty();
                self.reached.emptied_streams += u64::from(is_emptied);
            }
        }
        self.now = rig.now();
    }

    /// Damages a stored message while the engine is stopped. That one must go, and no other.
    fn flip_a_bit(&mut self, rig: Rig) -> Rig {
        let kind = KINDS[self.random.usize(..KINDS.len())];
        let stream = self.acknowledged.streams.get_mut(&kind);
        let victim = stream.and_then(|stream| stream.messages.pop_last());
        let Some((sequence, (_, payload))) = victim else {
            return rig;
        };
        rig.engine.close();
        for (file, offset) in self.disk.search(&payload.as_bytes()[..10]) {
            self.disk.flip_bit(&file, offset + 3);
        }
        self.reached.flipped_bits += 1;
        let mut rig = self.recover();
        let get = rig.try_call(
            &format!("STREAM.MSG.GET.{kind:?}"),
            json!({"seq": sequence}),
        );
        assert_eq!(get.unwrap_err().code, 404);
        assert_eq!(rig.engine.statistics().damaged_messages, 1);
        self.check(&mut rig);
        rig
    }
}

fn check_messages(rig: &mut Rig, kind: Kind, expected: &StreamModel) {
    let (mut found, mut next) = (std::collections::BTreeMap::new(), 1);
    loop {
        let request = json!({"seq": next, "next_by_subj": ">"});
        let reply = rig.send(&format!("$JS.API.STREAM.MSG.GET.{kind:?}"), request);
        let Ok(GetResponse { message }) = answer(&reply[0]) else {
            return assert_eq!(found, expected.messages, "{kind:?}");
        };
        next = message.seq + 1;
        let payload = String::from_utf8(message.data.to_vec()).unwrap();
        found.insert(message.seq, (message.subject, payload));
    }
}

/// Every deadline has passed by now, so one pull brings all that is owed and nothing that is not.
fn check_consumer(rig: &mut Rig, kind: Kind, expected: &mut StreamModel) {
    let pull = json!({"batch": 100_000, "no_wait": true});
    let received = rig.send(&format!("$JS.API.CONSUMER.MSG.NEXT.{kind:?}.c"), pull);
    let deliveries = received.iter().filter(|one| one.reply.is_some());
    let mut delivered: Vec<AckSubject> = deliveries.map(metadata).collect();
    for delivery in &delivered {
        assert!(delivery.consumer_sequence > expected.seen_deliveries);
        expected.seen_deliveries = delivery.consumer_sequence;
    }
    delivered.sort_by_key(|delivery| delivery.stream_sequence);
    let delivered: Vec<u64> = delivered.iter().map(|one| one.stream_sequence).collect();
    assert_eq!(delivered, expected.owed(), "{kind:?}");
    let info = rig.call(&format!("CONSUMER.INFO.{kind:?}.c"), json!({}));
    assert!(info["delivered"]["stream_seq"].as_u64().unwrap() <= expected.last_sequence);
    assert_eq!(info["num_ack_pending"], delivered.len());
}

/// Returns whether the schedule kept every promise.
fn holds(seed: u64, disk: SimulatedDisk, reached: &mut Reached) -> bool {
    let mut schedule = Schedule {
        random: fastrand::Rng::with_seed(seed),
        disk,
        now: START,
        acknowledged: Model::default(),
        under_way: None,
        held: Vec::new(),
        payloads: 0,
        reached,
    };
    catch_unwind(AssertUnwindSafe(|| schedule.run())).is_ok()
}

#[test]
fn every_promise_holds_on_a_failing_disk() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    let (seeds, mut reached) = (
        first.parse().unwrap()..end.parse().unwrap(),
        Reached::default(),
    );
    for seed in seeds.clone() {
        let is_kept = holds(seed, SimulatedDisk::new(!seed), &mut reached);
        assert!(is_kept, "replay with SEEDS={seed}..{}", seed + 1);
    }
    println!("{seeds:?}: {reached:?}");
    let counts = [
        reached.kept_unacknowledged_commit,
        reached.dropped_unacknowledged_commit,
        reached.failed_opens,
        reached.jobs,
        reached.refusals_for_space,
        reached.failed_reads,
        reached.flipped_bits,
        reached.duplicates,
        reached.emptied_streams,
        reached.crashes_with_the_next_gathered,
        reached.errors_with_the_next_gathered,
        reached.reads_during_a_sync,
    ];
    let least = (seeds.end - seeds.start) / 30;
    assert!(counts.iter().all(|count| *count >= least), "{reached:?}");
}

#[test]
fn the_simulation_fails_without_the_sync() {
    let survivors = (0..20).filter(|seed| {
        let disk = SimulatedDisk::new(!seed);
        disk.ignore_syncs();
        holds(*seed, disk, &mut Reached::default())
    });
    assert!(survivors.count() <= 2);
}
