//! Cold reads and long purges do not hold the engine.

use buslane_store::Prefetch;

use super::*;
use crate::engine::attempt::MAX_PREFETCHES;

impl Rig {
    /// Fills `flood` with messages that lie far apart, and drops them from the page cache.
    fn with_cold_messages(count: usize) -> Self {
        let mut rig = Self::new();
        rig.add_consumer(json!({}));
        for _ in 0..count {
            let _stored = (rig.store("flood", 10), rig.store("quiet", 5 * KIB));
            rig.turn();
        }
        // This opens the segment, whose header is read whatever it takes.
        let _opened = rig.get("quiet", 1);
        rig.turn();
        rig.disk.evict();
        rig
    }

    /// Reports the prefetches that were asked for as done. Returns how many there were.
    fn finish_prefetches(&mut self, run: fn(Prefetch)) -> usize {
        let wanted = std::mem::take(&mut self.driver.host.2);
        let count = wanted.len();
        for one in wanted {
            one.parts.into_iter().for_each(run);
            (self.driver.shared.intake).signal(Input::Prefetched(one.flow, one.consumer));
        }
        self.run_until_idle();
        count
    }
}

#[test]
fn a_cold_read_holds_up_its_own_flow_and_no_other() {
    let mut rig = Rig::with_cold_messages(20);
    let mut read = rig.get("flood", 10);
    let mut delete = rig.ask("STREAM.MSG.DELETE.flood", json!({"seq": 10}));
    let quiet = rig.store("quiet", 1);
    rig.run_until_idle();
    assert!(poll(quiet).is_some() && poll(&mut read).is_none() && poll(&mut delete).is_none());

    assert_eq!(rig.finish_prefetches(Prefetch::run), 1);
    assert_eq!(poll(read).unwrap().unwrap().payload.len(), 10);
    assert_eq!(json_of(delete).unwrap()["success"], true);
    assert_eq!(rig.disk.cold_reads(), 0);
}

#[test]
fn a_cold_pull_and_a_cold_batch_read_ahead_with_one_prefetch() {
    let mut rig = Rig::with_cold_messages(40);
    let mut pull = rig.pull(40, 0);
    rig.run_until_idle();
    assert!(poll(&mut pull).is_none());
    assert_eq!(rig.finish_prefetches(Prefetch::run), 1);
    assert_eq!(deliveries(poll(pull)).len(), 40);

    rig.disk.evict();
    let read = rig.ask(
        "BUSLANE.READ.flood",
        json!({"get": {"seq": 1, "batch": 40}}),
    );
    rig.run_until_idle();
    assert_eq!(rig.finish_prefetches(Prefetch::run), 1);
    let reply = crate::extension::ReadReply::decode(&poll(read).unwrap().unwrap().payload);
    assert_eq!(
        (reply.unwrap().messages.len(), rig.disk.cold_reads()),
        (40, 0)
    );
}

#[test]
fn a_read_whose_prefetches_do_not_help_waits_for_the_disk_in_the_end() {
    let mut rig = Rig::with_cold_messages(20);
    let (pull, read) = (rig.pull(1, 0), rig.get("quiet", 15));
    rig.run_until_idle();
    for _ in 0..MAX_PREFETCHES {
        assert_eq!(rig.finish_prefetches(drop), 2);
    }
    assert!(deliveries(poll(pull)) == [(1, 1)] && poll(read).is_some());
}

#[test]
fn a_flush_and_a_stop_wait_for_a_cold_read() {
    let mut rig = Rig::with_cold_messages(20);
    let (read, handle) = (rig.get("flood", 10), rig.handle.clone());
    rig.run_until_idle();
    let mut flush = pin!(handle.flush());
    assert!(poll(&mut flush).is_none());
    rig.driver.shared.intake.signal(Input::Stop);
    rig.run_until_idle();
    assert!(poll(&mut flush).is_none() && !rig.driver.is_finished());

    rig.finish_prefetches(Prefetch::run);
    let input = rig.driver.inputs.try_recv().ok();
    assert!(rig.driver.turn(input).is_none());
    assert!(poll(read).is_some() && poll(flush).is_some() && rig.driver.is_finished());
}

#[test]
fn a_long_purge_takes_turns_with_other_flows_and_keeps_its_place_in_its_own() {
    let mut rig = Rig::new();
    let subjects = ["flood.a", "flood.b"].iter().cycle().take(60_000);
    let _stored = Vec::from_iter(subjects.map(|subject| rig.store(subject, 0)));
    rig.run_until_idle();
    let mut purge = rig.ask("STREAM.PURGE.flood", json!({"filter": "flood.a"}));
    let (info, mut turns) = (rig.ask("STREAM.INFO.flood", json!({})), 0);
    let reply = loop {
        let quiet = rig.store("quiet", 1);
        rig.turn();
        assert!(poll(quiet).is_some());
        turns += 1;
        if let Some(reply) = json_of(&mut purge) {
            break reply;
        }
    };
    rig.run_until_idle();
    assert!(turns > 1, "{turns}");
    assert_eq!(reply["purged"], 30_000);
    assert_eq!(json_of(info).unwrap()["state"]["messages"], 30_000);
}
