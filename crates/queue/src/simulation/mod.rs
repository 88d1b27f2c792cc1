//! The queue against a model, on the real node with a simulated disk and a paused clock.
//!
//! Two orgs work through two instances. Each seed is a schedule of calls, waits, power losses and
//! a disk that fills and is freed. No acknowledged publish may be lost, nothing may come early,
//! twice or to two holders, counts must be right, and in the end everything must drain. Only a
//! power loss excuses an error, and a full disk only that of a publish or a redrive.
//!
//! `SEEDS=first..end` chooses the schedules. A failure names its seed and shows its last steps.

mod machine;
mod model;
mod order;
mod schedule;
mod ticks;
mod workers;

use std::ops::Range;

use schedule::{Reached, Run};

use crate::delivery::CLAIM_CHECK_IS_OFF;

const QUICK_SEEDS: Range<u64> = 0..40;
const STEPS_SHOWN: usize = 60;

/// The error says which promise was broken.
type Checked = Result<(), String>;

fn ensure(holds: bool, broken: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(broken()) }
}

pub(crate) fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return QUICK_SEEDS;
    };
    let (first, end) = seeds.split_once("..").expect("SEEDS=first..end");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_through_power_losses_and_a_full_disk() {
    let (mut reached, mut failures) = (Reached::new(), Vec::new());
    for seed in seeds() {
        let mut run = Run::new(seed);
        if let Err(broken) = run.play() {
            let steps = run.trace[run.trace.len().saturating_sub(STEPS_SHOWN)..].join("\n");
            println!("seed {seed}:\n{steps}\n{broken}\n");
            failures.push(format!("SEEDS={seed}..{}: {broken}", seed + 1));
        }
        for (situation, count) in run.reached {
            *reached.entry(situation).or_default() += count;
        }
    }
    println!("{:?}: {reached:#?}", seeds());
    assert!(failures.is_empty(), "replay with\n{}", failures.join("\n"));
    let least = (seeds().end - seeds().start) / 20;
    for situation in schedule::SITUATIONS {
        let count = reached.get(situation).copied().unwrap_or(0);
        assert!(count >= least, "too few of: {situation}");
    }
}

#[test]
fn it_fails_without_the_claim_check() {
    let failing = QUICK_SEEDS.into_iter().find(|seed| {
        CLAIM_CHECK_IS_OFF.set(true);
        let outcome = Run::new(*seed).play();
        CLAIM_CHECK_IS_OFF.set(false);
        outcome.is_err()
    });
    let seed = failing.expect("no schedule notices that stale tokens work");
    assert_eq!(Run::new(seed).play(), Ok(()), "the check is not the cause");
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| {
        let mut run = Run::new(seed);
        (run.play(), run.trace)
    };
    for seed in 0..3 {
        let (first, second) = (trace(seed), trace(seed));
        let difference = (first.1.iter().zip(&second.1)).find(|(one, other)| one != other);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!(first, second);
    }
}
