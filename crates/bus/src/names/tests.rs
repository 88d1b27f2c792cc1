//! Seeded properties of the encoding. The alphabets are tiny, so that near-collisions are common.

use std::collections::HashMap;

use buslane_wire::subject;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::org;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1060),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn any_org() -> impl Strategy<Value = Org> {
    "[abt_-]{1,3}".prop_map(|name| org(&name).unwrap())
}

/// Subjects of which about half are well-formed, and most of the rest try a way out.
fn any_subject() -> impl Strategy<Value = String> {
    let token = prop_oneof![
        8 => prop::sample::select(vec!["a", "b", "a-b", "pub", "$JS", "_INBOX", "*", ">"])
            .prop_map(String::from),
        1 => "[a*>. \t\r\n\0é]{0,3}",
        1 => ".{0,3}",
    ];
    prop::collection::vec(token, 1..5).prop_map(|tokens| tokens.join("."))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stream_name_decodes_for_its_owner_alone(
        owner in any_org(), other in any_org(), name in "[abt_-]{1,4}",
    ) {
        let physical: StreamName = qualify(&owner, &name).unwrap();
        prop_assert_eq!(StreamName::local(&owner, physical.as_str()), Some(name));
        prop_assert_eq!(StreamName::local(&other, physical.as_str()).is_some(), other == owner);
    }

    #[test]
    fn a_bucket_is_nobodys_stream(owner in any_org(), other in any_org(), name in "[abt_-]{1,4}") {
        let stream = qualify::<BucketName>(&owner, &name).unwrap().stream();
        let expected = (other == owner).then_some(name);
        prop_assert_eq!(BucketName::local(&other, stream.as_str()), expected);
        prop_assert_eq!(StreamName::local(&other, stream.as_str()), None);
    }

    #[test]
    fn no_subject_leaves_its_root(owner in any_org(), other in any_org(), name in any_subject()) {
        let literal = qualify::<Subject>(&owner, &name).map(Filter::from);
        if let Ok(literal) = &literal {
            prop_assert!(subject::is_literal(literal.as_str()));
        }
        for filter in [literal, qualify(&owner, &name)].into_iter().flatten() {
            let physical = filter.as_str();
            let root = format!("pub.{owner}.>");
            prop_assert!(subject::is_valid(physical) && subject::covers(&root, physical));
            prop_assert!(physical.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(Subject::local(&owner, physical), Some(&*name));
            prop_assert_eq!(Subject::local(&other, physical).is_some(), other == owner);
            prop_assert_eq!(filter.overlaps(&qualify(&other, ">").unwrap()), other == owner);
        }
    }

    #[test]
    fn no_platform_subject_enters_a_tenants(owner in any_org(), name in any_subject()) {
        if let Ok(filter) = qualify::<Filter>(Owner::Platform, &name) {
            prop_assert!(!filter.overlaps(&qualify(&owner, ">").unwrap()));
            prop_assert!(!subject::overlaps(filter.as_str(), "$KV.>"));
        }
    }

    #[test]
    fn no_key_leaves_its_bucket(owner in any_org(), key in any_subject()) {
        if let Ok(key) = Key::new(&key) {
            let bucket: BucketName = qualify(&owner, "b").unwrap();
            let physical = bucket.subject(&key);
            prop_assert!(subject::is_valid(physical.as_str()));
            prop_assert!(subject::is_literal(physical.as_str()));
            prop_assert!(subject::matches(bucket.filter().as_str(), physical.as_str()));
        }
    }
}

#[test]
fn the_encoding_is_injective_over_every_short_owner_kind_and_name() {
    let pieces = ["", "a", "t", "-", "~", "KV_"];
    let mut words = vec![String::new()];
    for _ in 0..4 {
        let longer = |word: &String| pieces.map(|piece| format!("{word}{piece}"));
        words = words.iter().flat_map(longer).collect();
        words.sort();
        words.dedup();
    }
    let orgs: Vec<Org> = words.iter().filter_map(|word| org(word).ok()).collect();
    let mut seen = HashMap::new();
    for owner in orgs.iter().map(Owner::Org).chain([Owner::Platform]) {
        for name in &words {
            let stream = qualify::<StreamName>(owner, name);
            let bucket = qualify::<BucketName>(owner, name).map(|bucket| bucket.stream());
            for (kind, physical) in [("stream", stream), ("bucket", bucket)] {
                if let Ok(physical) = physical {
                    let earlier = seen.insert(physical, (owner, kind, name));
                    assert_eq!(earlier, None, "collides with {owner:?} {kind} {name}");
                }
            }
        }
    }
    assert!(seen.len() > 100_000);
}

#[test]
fn physical_names_are_the_documented_ones() {
    let (a, a_b) = (org("a").unwrap(), org("a-b").unwrap());
    assert_eq!(
        qualify::<StreamName>(&a, "b-c").unwrap().as_str(),
        "t-a-b~c"
    );
    assert_eq!(
        qualify::<StreamName>(&a_b, "c").unwrap().as_str(),
        "t-a-b-c"
    );
    let subject: Subject = qualify(&a, "pub.a.x").unwrap();
    assert_eq!(subject.as_str(), "pub.a.pub.a.x");
    let bucket: BucketName = qualify(&a, "b").unwrap();
    assert_eq!(bucket.stream().as_str(), "KV_t-a-b");
    let dashed: BucketName = qualify(&a, "b-c").unwrap();
    assert_eq!(dashed.stream().as_str(), "KV_t-a-b~c");
    let key = Key::new("x/y.z").unwrap();
    assert_eq!(bucket.subject(&key).as_str(), "$KV.t-a-b.x/y.z");
}

#[test]
fn the_longest_stream_name_fits_jetstream() {
    let longest = org(&"o".repeat(64)).unwrap();
    let stream: StreamName = qualify(&longest, &"-".repeat(188)).unwrap();
    assert_eq!(stream.as_str().len(), 255);
    assert!(qualify::<StreamName>(&longest, &"s".repeat(189)).is_err());
}

#[test]
fn an_org_is_one_plain_token() {
    for name in ["", "a.b", "*", ">", "a b", "a~b", "é", &"o".repeat(65)] {
        assert!(org(name).is_err(), "{name:?}");
    }
}

#[test]
fn an_answer_goes_only_to_an_inbox_or_to_the_requests_owner() {
    let allows = |subject, reply| Subject::of_reply(subject, reply).is_ok();
    for reply in ["_INBOX.a.1", "_INBOX_billing.a", "pub.acme.answers"] {
        assert!(allows("pub.acme.ask", reply), "{reply}");
    }
    assert!(allows("event.ask", "event.answers"));
    for reply in [
        "pub.globex.orders",
        "pub.acme.*",
        "queue.acme.state.topic.jobs",
        "$JS.API.STREAM.DELETE.t-globex-ORDERS",
        "$KV.t-globex-b.k",
        "_INBOX.a b",
        "_INBOX.>",
    ] {
        assert!(!allows("pub.acme.ask", reply), "{reply}");
        assert!(!allows("event.ask", reply), "{reply}");
    }
    assert!(!allows("pub.acme.ask", "buslane.revoked.x"));
}
