//! Order, filters, urgent topics, single messages and chosen dead letters.

use super::Shell;
use crate::harness::json;

fn publish(shell: &Shell, words: &str) -> String {
    let receipt = shell.run(&format!("publish {words} --json")).json();
    receipt["messageId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_failure_is_explained_retried_and_redriven_alone() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --max-deliveries 2").ok();
    let ids = ["jobs 1e999", "jobs 2", "jobs 3"].map(|words| publish(&shell, words));
    let failing = ["seq 100000 >&2; echo card declined >&2; exit 3"];
    let work = || shell.run_with("work jobs --drain --backoff 1h -- sh -c", &failing);
    work().fails(0, "100000\ncard declined\n");
    let listed = shell.run("message failing jobs").ok();
    assert!(
        listed.contains(&ids[0]) && listed.contains("1e999"),
        "{listed}"
    );
    let shown = shell
        .run(&format!("message get jobs {} --json", ids[1]))
        .json();
    let reason = shown["groups"]["default"]["lastError"].as_str().unwrap();
    assert!(reason.starts_with("exit status: 3\n") && reason.ends_with("100000\ncard declined"));
    assert!(
        shell
            .run(&format!("message get jobs {}", ids[0]))
            .ok()
            .contains("retrying")
    );

    let one = shell.run(&format!("message retry jobs {}", ids[0]));
    assert_eq!(one.ok(), "Ended the backoff of 1 message\n");
    assert_eq!(
        shell.run("message retry jobs --json").json(),
        json!({"retried": 2})
    );
    shell.run("work jobs -n 3 -- false").ok();
    assert_eq!(
        shell.run("dlq reasons jobs --json").json()["reasons"][0]["count"],
        3
    );
    assert!(
        shell
            .run("dlq list jobs --errors")
            .ok()
            .contains("exit status: 1")
    );
    let one = shell.run(&format!("dlq redrive jobs --id {}", ids[1]));
    assert_eq!(one.ok(), "Redrove 1 message; 2 left\n");
    assert!(!shell.run("dlq list jobs").ok().contains(&ids[1]));
    shell
        .run("dlq discard jobs --id nonsense")
        .fails(3, "nonsense");
    let rest = shell.run("dlq discard jobs --reason max_deliveries");
    assert_eq!(rest.ok(), "Discarded 2 dead letters\n");
    assert_eq!(shell.drain("jobs"), "2\n");
}

#[tokio::test]
async fn a_delayed_message_is_found_and_cancelled() {
    let shell = Shell::start().await;
    let tomorrow = std::time::SystemTime::now() + std::time::Duration::from_secs(86_400);
    let tomorrow = buslane_bus::wire::Timestamp::from(tomorrow);
    let id = publish(&shell, &format!("jobs reminder --at {tomorrow}"));
    publish(&shell, "jobs other");
    assert!(
        shell
            .run("message find jobs --state delayed")
            .ok()
            .contains(&id)
    );
    let found = shell.run("message find jobs --contains oth --json").json();
    assert_eq!(found["messages"][0]["payload"], "other");
    shell.run(&format!("message cancel jobs {id}")).ok();
    shell.run(&format!("message get jobs {id}")).fails(3, &id);
}

#[tokio::test]
async fn order_filters_urgency_and_raw_bytes_reach_a_worker() {
    let shell = Shell::start().await;
    assert_eq!(
        shell.run("topic set --ordered bulk --json").json()["ordered"],
        true
    );
    let group = shell.run("group set bulk default --filter type:a* --filter type:b --json");
    assert_eq!(
        group.json()["filter"],
        json!({"headers": {"type": ["a*", "b"]}})
    );
    for words in ["1 -H type:ab", "2 -H type:c", "3 -H type:b"] {
        publish(&shell, &format!("bulk {words} --partition-key k"));
    }
    shell.feed("publish urgent --raw", b"\0\xff\n").ok();
    let worked = shell
        .run("work urgent,bulk --lease 1m -n 3 -- od -An -tx1")
        .ok();
    assert_eq!(worked, " 00 ff 0a\n 31\n 33\n");
    let group = shell
        .run("group set bulk default --no-filter --json")
        .json();
    assert_eq!(group.get("filter"), None);
}
