//! Flows take turns.

use super::*;

#[test]
fn a_quiet_flow_waits_for_one_short_commit_and_the_flood_keeps_its_order() {
    let mut rig = Rig::new();
    let flood = rig.flood(5000, KIB);
    for _ in 0..10 {
        let (before, quiet) = (rig.stored(), rig.store("quiet", 10));
        rig.turn();
        assert!(poll(quiet).unwrap().unwrap().is_some());
        assert!((100..=257).contains(&(rig.stored() - before)));
    }
    rig.run_until_idle();
    let receipts = flood.into_iter().map(|receipt| poll(receipt).unwrap());
    let sequences = receipts.map(|receipt| receipt.unwrap().unwrap().seq);
    assert!(sequences.eq(1..=5000));
}

#[test]
fn a_flow_that_is_alone_gets_full_commits() {
    let mut rig = Rig::new();
    rig.driver.host.0 += 3 * SECOND;
    let (_receipts, before) = (rig.flood(3000, KIB), rig.commits());
    rig.turn();
    assert_eq!((rig.stored(), rig.commits() - before), (3000, 1));
}

#[test]
fn a_quiet_flows_commit_does_not_take_in_a_large_message() {
    let mut rig = Rig::new();
    let _receipts = rig.flood(3, 2048 * KIB);
    rig.turn();
    let (before, quiet) = (rig.commits(), rig.store("quiet", 10));
    rig.turn();
    assert!(poll(quiet).is_some());
    rig.driver.serve_flows();
    // The second large message is applied but not yet committed.
    assert_eq!((rig.stored(), rig.commits() - before), (3, 1));
    assert!(rig.driver.engine.is_full());
}

#[test]
fn floods_cannot_make_a_quiet_flow_wait_for_the_intake() {
    let mut rig = Rig::new();
    let mut admitted = Vec::new();
    for name in ["flood1", "flood2", "flood3", "flood4", "flood5"] {
        let subject = format!("$JS.API.STREAM.INFO.{name}");
        let request = Message::new(subject, vec![b' '; 1024 * KIB - 256]);
        let sent = std::iter::from_fn(|| poll(rig.handle.request(request.clone())));
        admitted.push(sent.count());
    }
    assert_eq!(admitted, [32, 32, 32, 32, 0]);
    assert!(rig.try_store("quiet", 100 * KIB).is_none());
    let quiet = rig.store("quiet", 10 * KIB);
    rig.run_until_idle();
    assert!(poll(quiet).is_some() && rig.try_store("quiet", 100 * KIB).is_some());
}

#[test]
fn deliveries_to_many_consumers_take_turns_with_other_flows() {
    let mut rig = Rig::new();
    let mut inboxes = Vec::new();
    for index in 0..200 {
        let inbox = format!("inbox.{index}");
        inboxes.push(rig.handle.subscribe(&inbox, None).unwrap());
        let request = json!({"stream_name": "flood", "config": {"deliver_subject": inbox}});
        rig.call(&format!("CONSUMER.CREATE.flood.c{index}"), request);
    }
    let _receipt = rig.store("flood", 100 * KIB);
    let mut delivered = 0;
    for _ in 0..200 {
        rig.driver.host.0 += 1000;
        let quiet = rig.store("quiet", 10);
        rig.turn();
        rig.turn();
        assert!(poll(quiet).is_some());
        let count = (inboxes.iter_mut().filter_map(|inbox| inbox.try_recv())).count();
        assert!(count <= 6, "{count} deliveries in two turns");
        delivered += count;
    }
    assert_eq!(delivered, 200);
}

#[test]
fn a_flush_waits_for_every_flow_and_draining_a_subscription_for_none() {
    let mut rig = Rig::new();
    let (_receipts, handle) = (rig.flood(2000, KIB), rig.handle.clone());
    let mut subscription = handle.subscribe("inbox", None).unwrap();
    let (mut flush, mut drain) = (pin!(handle.flush()), pin!(subscription.drain()));
    assert!(poll(&mut flush).is_none() && poll(&mut drain).is_none());
    rig.turn();
    assert!(poll(&mut drain).is_some());
    while rig.stored() < 2000 {
        assert!(poll(&mut flush).is_none());
        rig.turn();
    }
    rig.run_until_idle();
    assert_eq!(poll(flush), Some(Ok(())));
}

#[test]
fn stopping_serves_what_every_flow_had_queued() {
    let mut rig = Rig::new();
    let (flood, quiet) = (rig.flood(2000, KIB), rig.store("quiet", 10));
    rig.driver.shared.intake.signal(Input::Stop);
    while !rig.driver.is_finished() {
        rig.turn();
    }
    rig.driver.close();
    let mut receipts = flood.into_iter().chain([quiet]);
    assert!(receipts.all(|receipt| matches!(poll(receipt), Some(Ok(Some(_))))));
}
