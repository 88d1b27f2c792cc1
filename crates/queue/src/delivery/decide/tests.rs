use super::ClaimState::{DeadLettered, DeadLettering, Held, Leased, Parked, Returned};
use super::*;
use crate::names::Id;
use crate::topics::Record;

const NOW: u64 = 1000;
const NACK: Settlement = Settlement::Nack(Duration::ZERO, None);

fn claim(deliveries: u64, credits: u64, state: ClaimState) -> Claim {
    Claim {
        sequence: 7,
        deliveries,
        credits,
        state,
        is_acked: false,
        error: None,
    }
}

/// Decides on JetStream's delivery number `deliveries`, in a group that allows three.
fn decide<T>(deliveries: u64, claim: Option<Claim>, how: impl Fn(&Situation<'_>) -> T) -> T {
    let topic = TopicName::new("jobs").expect("valid");
    let group = Record::new(&topic, 0).and_then(|record| record.new_group(&topic));
    let group = Group {
        max_deliveries: 3,
        ..group.expect("a group")
    };
    let ticket = Ticket {
        topic,
        consumer: Id(1),
        sequence: 7,
        consumer_sequence: 9,
        deliveries,
        credits: 0,
        stored_at: 0,
        expires_at: 2 * NOW,
        lease_ms: None,
        key: None,
    };
    how(&Situation {
        ticket: &ticket,
        claim: claim.as_ref(),
        group_name: &GroupName::default(),
        group: &group,
        now: NOW,
    })
}

fn reason_and_count(action: Action) -> (String, u64) {
    match action {
        Action::BeginDeadLetter(Claim {
            state: DeadLettering(_, letter),
            ..
        }) => (letter.reason, letter.delivery_count),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_redelivery_waits_out_its_delay_and_counts_only_failures() {
    let redeliver = |number, claim| decide(number, claim, |it| it.on_delivery(Turn::Next, true));
    assert_eq!(redeliver(2, None), Action::Deliver(claim(2, 0, Held)));
    assert_eq!(redeliver(2, Some(claim(3, 0, Held))), Action::Nothing);
    assert_eq!(
        redeliver(2, Some(claim(1, 0, Returned(NOW + 1)))),
        Action::Return(claim(2, 1, Returned(NOW + 1)), NOW + 1)
    );
    assert_eq!(
        redeliver(4, Some(claim(3, 1, Returned(NOW)))),
        Action::Deliver(claim(4, 1, Held))
    );
    let exhausted = redeliver(4, Some(claim(3, 0, Held)));
    assert_eq!(reason_and_count(exhausted), (MAX_DELIVERIES.to_owned(), 3));
}

#[test]
fn the_last_nack_dead_letters_and_a_release_never_does() {
    let settle = |how: Settlement| decide(3, None, |it| it.on_settlement(&how, false));
    let last = settle(NACK).expect("accepted");
    assert_eq!(reason_and_count(last), (MAX_DELIVERIES.to_owned(), 3));
    assert_eq!(
        settle(Settlement::Release(Duration::from_millis(9))),
        Ok(Action::Return(claim(3, 1, Returned(NOW + 10)), NOW + 10))
    );
}

#[test]
fn a_delivery_that_has_ended_never_touches_the_message_again() {
    let give_up = Settlement::DeadLetter("why".to_owned(), None);
    let settle = |claim: &Option<Claim>, how: &Settlement, is_acked| {
        decide(1, claim.clone(), |it| it.on_settlement(how, is_acked))
    };
    for (claim, is_acked) in [
        (None, true),
        (Some(claim(1, 0, Returned(0))), false),
        (Some(claim(2, 0, Held)), false),
    ] {
        assert_eq!(settle(&claim, &NACK, is_acked), Ok(Action::Nothing));
        assert_eq!(settle(&claim, &give_up, is_acked), Err(ENDED));
    }
    let target = TopicName::new("jobs.dlq").expect("valid");
    let dead = Some(claim(1, 0, DeadLettered(target)));
    assert_eq!(settle(&dead, &NACK, false), Ok(Action::Nothing));
    assert_eq!(settle(&dead, &give_up, false), Ok(Action::FinishDeadLetter));
}

#[test]
fn claims_are_stored_as_the_first_release_stored_them() {
    let letter = r#"{"reason":"r","topic":"jobs","consumerGroup":"g","deliveryCount":1,"at":"2026-01-01T00:00:00Z"}"#;
    let copying = format!(r#"{{"dying":["jobs.dlq",{letter}]}}"#);
    for state in [
        r#""held""#,
        r#"{"returned":5}"#,
        &copying,
        r#"{"dead":"x"}"#,
    ] {
        let stored = format!(r#"{{"sequence":7,"deliveries":2,"credits":1,"fate":{state}}}"#);
        let claim: Claim = serde_json::from_str(&stored).expect("readable");
        assert_eq!(serde_json::to_string(&claim).expect("writable"), stored);
    }
}

#[test]
fn waiting_behind_a_key_costs_no_delivery() {
    let deliver = |number, claim, turn| decide(number, claim, |it| it.on_delivery(turn, true));
    let parked = |number| claim(number, number, Parked);
    assert_eq!(deliver(9, None, Turn::Blocked), Action::Park(parked(9)));
    let woken = deliver(11, Some(parked(9)), Turn::Next);
    assert_eq!(woken, Action::Deliver(claim(11, 10, Held)));
    assert_eq!(deliver(2, None, Turn::Cleared), Action::PassOver);
}

#[test]
fn an_early_delivery_of_a_leased_message_leaves_its_holder_and_its_count() {
    let leased = |until| Leased { holder: 1, until };
    let deliver = |claim| decide(2, Some(claim), |it| it.on_delivery(Turn::Next, true));
    let put_back = claim(2, 1, leased(NOW + 5));
    let early = deliver(claim(1, 0, leased(NOW + 5)));
    assert_eq!(early, Action::Return(put_back.clone(), NOW + 5));
    let nacked = decide(1, Some(put_back), |it| it.on_settlement(&NACK, false));
    assert_eq!(nacked, Ok(Action::Return(claim(2, 1, Returned(0)), 0)));
    let lapsed = deliver(claim(1, 0, leased(NOW)));
    assert_eq!(lapsed, Action::Deliver(claim(2, 0, Held)));
}

#[test]
fn a_handle_hides_its_message_until_another_worker_has_had_it() {
    let (minute, until) = (Duration::from_secs(60), NOW + 60_001);
    let hide = |time, claim| decide(1, claim, |it| it.on_hiding(time, false));
    let leased = Leased { holder: 1, until };
    assert_eq!(
        hide(minute, None),
        Ok(Action::Return(claim(1, 0, leased.clone()), until))
    );
    // Two early deliveries were put back meanwhile.
    for state in [Returned(0), leased.clone()] {
        assert_eq!(
            hide(minute, Some(claim(3, 2, state))),
            Ok(Action::Return(claim(3, 2, leased.clone()), until))
        );
    }
    for state in [Held, Returned(0), Leased { holder: 2, until }] {
        assert_eq!(hide(minute, Some(claim(2, 0, state))), Err(NOT_HELD));
    }
    // The group allows three deliveries, and showing the last again does not dead-letter it.
    let shown = decide(3, None, |it| it.on_hiding(Duration::ZERO, false));
    assert_eq!(shown, Ok(Action::Return(claim(3, 0, Returned(0)), 0)));
}
