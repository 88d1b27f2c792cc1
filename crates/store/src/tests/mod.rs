//! The store against a model, on a disk that fails.

mod checkpoints;
mod damage;
mod erasure;
mod failed_reads;
mod full_disk;
mod locking;
mod model;
mod power_loss;
mod repair;
mod space;

use std::sync::Arc;

use crate::{Entry, Error, MaintenanceStep, Options, Pace, SimulatedDisk, Store};

/// Segments so small that a short test rolls, indexes, copies and removes many.
fn small(seed: u64) -> Options {
    Options {
        seed,
        smallest_segment: 512,
        largest_segment: 4096,
        headroom: 32 << 10,
        max_size: None,
        lanes_per_step: 1,
        compacts: true,
    }
}

fn open(disk: &SimulatedDisk, seed: u64) -> Result<Store, Error> {
    Store::open(Arc::new(disk.clone()), small(seed), |_| Ok(()))
}

fn entry<'a>(key: &'a str, body: &'a [u8]) -> Entry<'a> {
    Entry {
        time: 1,
        weight: 1,
        key,
        head: &[],
        body,
    }
}

/// Commits, and does all the maintenance that the store asks for.
fn settle(store: &mut Store, pace: Pace) -> Result<(), Error> {
    loop {
        store.commit()?;
        match store.maintain(pace, |_| {})? {
            MaintenanceStep::Done => return Ok(()),
            MaintenanceStep::More => {}
            MaintenanceStep::Chore(job) => store.finish(job.run()),
        }
    }
}
