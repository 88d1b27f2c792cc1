//! Seeded schedules of changes, commits and maintenance, each cut short several times: by a crash or a
//! failed operation, during recovery too, with and without a loss of power. Whatever is recovered
//! must be exactly the last reported commit, or the one that was under way.
//!
//! `STORE_SEED=n` runs one schedule alone.

use std::sync::Arc;

use super::model::Model;
use super::small;
use crate::{Error, Fault, Finished, Job, MaintenanceStep, Pace, SimulatedDisk, Store};

const SCHEDULES: u64 = 1500;
const LIVES: usize = 6;

#[derive(Debug, Default)]
struct Seen {
    recovered_unreported_commit: u64,
    dropped_unreported_commit: u64,
    failed_opens: u64,
    copies: u64,
    checkpoints: u64,
    first_segment_removed: u64,
}

struct Schedule<'a> {
    rng: fastrand::Rng,
    disk: SimulatedDisk,
    reported: Model,
    under_way: Option<Model>,
    seen: &'a mut Seen,
}

impl Schedule<'_> {
    fn set_fault(&mut self, within: u64) {
        let fault = [Fault::Crash, Fault::Crash, Fault::Error][self.rng.usize(..3)];
        self.disk.fail_after(self.rng.u64(..within), fault);
    }

    fn interrupt(&mut self) {
        match self.rng.u8(..4) {
            0 => self.disk.restart(),
            _ => self.disk.lose_power(),
        }
    }

    fn recover(&mut self) -> Store {
        loop {
            let is_faulty = self.rng.u8(..3) == 0;
            if is_faulty {
                self.set_fault(16);
            }
            let mut notes = Vec::new();
            let options = small(self.rng.u64(..));
            let opened = Store::open(Arc::new(self.disk.clone()), options, |note| {
                notes.extend_from_slice(note);
                Ok(())
            });
            let mut store = match opened {
                Ok(store) => store,
                Err(Error::Io { .. }) if is_faulty => {
                    self.seen.failed_opens += 1;
                    self.interrupt();
                    continue;
                }
                Err(error) => panic!("{error}"),
            };
            self.disk.restart();
            match self.under_way.take() {
                Some(model) if model.notes == notes => {
                    self.seen.recovered_unreported_commit += 1;
                    self.reported = model;
                }
                Some(_) => self.seen.dropped_unreported_commit += 1,
                None => {}
            }
            assert_eq!(notes, self.reported.notes);
            self.reported.check(&mut store, &mut self.rng);
            return store;
        }
    }

    /// Jobs run and finish some commits after they were handed out, as on another thread.
    fn live(&mut self, mut store: Store) -> Result<(), Error> {
        let mut model = self.reported.clone();
        let (mut waiting, mut ran): (Option<Job>, Option<Finished>) = (None, None);
        for _ in 0..self.rng.usize(5..60) {
            for _ in 0..self.rng.usize(1..9) {
                model.change(&mut store, &mut self.rng)?;
            }
            if self.rng.u8(..25) == 0 {
                model.check(&mut store, &mut self.rng);
            }
            self.under_way = Some(model.durable());
            store.commit()?;
            self.reported = self.under_way.take().unwrap();
            for _ in 0..3 {
                let pace = [Pace::Busy, Pace::Idle][self.rng.usize(..2)];
                let snapshot = |out: &mut Vec<u8>| {
                    self.seen.checkpoints += 1;
                    out.extend_from_slice(&model.notes);
                };
                match store.maintain(pace, snapshot)? {
                    MaintenanceStep::Done => {}
                    MaintenanceStep::More => self.seen.copies += 1,
                    MaintenanceStep::Chore(job) => waiting = Some(job),
                }
                if self.rng.bool() {
                    store.commit()?;
                }
                match self.rng.bool() {
                    true => ran = ran.or_else(|| waiting.take().map(Job::run)),
                    false => ran.take().into_iter().for_each(|done| store.finish(done)),
                }
            }
        }
        if !store.segments.table.contains_key(&1) {
            self.seen.first_segment_removed += 1;
        }
        if waiting.is_none() && ran.is_none() && self.rng.bool() {
            store.close(|out| out.extend_from_slice(&model.notes))?;
        }
        Ok(())
    }
}

struct NameSeedOnFailure(u64);

impl Drop for NameSeedOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with STORE_SEED={}", self.0);
        }
    }
}

#[test]
fn every_reported_commit_survives_and_nothing_else_appears() {
    let only = std::env::var("STORE_SEED")
        .ok()
        .map(|seed| seed.parse().unwrap());
    let mut seen = Seen::default();
    for seed in only.map_or(0..SCHEDULES, |seed: u64| seed..seed + 1) {
        let _guard = NameSeedOnFailure(seed);
        let mut schedule = Schedule {
            rng: fastrand::Rng::with_seed(seed),
            disk: SimulatedDisk::new(!seed),
            reported: Model::default(),
            under_way: None,
            seen: &mut seen,
        };
        for _ in 0..LIVES {
            let store = schedule.recover();
            schedule.set_fault(200);
            match schedule.live(store) {
                Ok(()) | Err(Error::Io { .. }) => schedule.interrupt(),
                Err(error) => panic!("{error}"),
            }
        }
        schedule.disk.lose_power();
        schedule.recover();
    }
    // The schedules are worth only as much as the paths that they reach.
    let reached = [
        seen.recovered_unreported_commit,
        seen.dropped_unreported_commit,
        seen.failed_opens,
        seen.copies,
        seen.checkpoints,
        seen.first_segment_removed,
    ];
    assert!(
        only.is_some() || reached.iter().all(|count| *count >= 100),
        "{seen:?}"
    );
}

#[test]
fn two_interrupted_opens_and_then_a_power_loss_leave_no_gap_in_the_segments() {
    for (first, second) in (0..12).flat_map(|first| (0..16).map(move |second| (first, second))) {
        for seed in 0..16 {
            let disk = SimulatedDisk::new(seed);
            for operations in [first, second] {
                disk.restart();
                disk.fail_after(operations, Fault::Crash);
                drop(super::open(&disk, seed));
            }
            disk.lose_power();
            super::open(&disk, seed).unwrap();
        }
    }
}
