//! Arbitrary operations of one org, on a real node beside a neighbour with the same names.
//!
//! `fuzz/targets/tenant.rs` runs [`check`] on libFuzzer's inputs, and the test here on seeded ones.

mod operations;
mod traffic;
mod world;

use self::operations::{Choices, Operations, check_names_are_reversible};
use self::world::{ACCESSES, World};

/// How much of the port an input has used.
#[derive(Default)]
pub(crate) struct Reached {
    pub(crate) receipts: usize,
    pub(crate) deliveries: usize,
    pub(crate) sealed_replies: usize,
    pub(crate) refusals: usize,
}

/// Panics if the operations that `input` stands for touch or show anything outside their token's reach.
pub(crate) fn check(input: &[u8], reached: &mut Reached) {
    // A client that spells its org's name may be sent it back.
    if traffic::holds_org_name(input) {
        return;
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime");
    runtime.block_on(async {
        let mut choices = Choices(input);
        let (access, is_watched) = (choices.below(ACCESSES.len()), choices.below(4) > 0);
        let mut world = World::start(access, is_watched).await;
        let mut operations = Operations::default();
        while !choices.0.is_empty() {
            check_names_are_reversible(&mut choices);
            let answers = world.exchange(&operations.next(&mut choices)).await;
            operations.learn(&answers, reached);
        }
        world.check_neighbours().await;
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arbitrary_operations_touch_and_show_nothing_outside_their_names() {
        let mut reached = Reached::default();
        for seed in 0..120 {
            let mut input = vec![0; 2000];
            fastrand::Rng::with_seed(seed).fill(&mut input);
            println!("seed {seed}");
            check(&input, &mut reached);
        }
        let counts = [
            reached.receipts,
            reached.deliveries,
            reached.sealed_replies,
            reached.refusals,
        ];
        assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
    }
}
