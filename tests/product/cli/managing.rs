//! `topic`, `group`, `dlq`, `schedule`, `trigger`, `stream`, `kv` and `usage`.

use super::Shell;
use crate::harness::{Server, json};

fn rows(table: &str) -> Vec<Vec<&str>> {
    table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect()
}

#[tokio::test]
async fn topics_and_groups() {
    let shell = Shell::start().await;
    shell.run("topic").fails(0, "buslane publish");
    shell
        .run("topic create jobs --retention 2d --max-bytes 1MiB")
        .ok();
    let topic = shell.run("topic set jobs --dedup-window 0 --json").json();
    let settings = ["retentionMs", "maxBytes", "dedupWindowMs"].map(|name| topic[name].as_u64());
    assert_eq!(settings, [172_800_000, 1 << 20, 0].map(Some));

    shell
        .run("group set jobs mail --lease 90s --max-deliveries 3")
        .ok();
    shell.feed("publish jobs", "1\n2\n").ok();
    let listed = shell.run("topic list").ok();
    assert_eq!(
        listed.lines().next(),
        Some("TOPIC  MESSAGES  SIZE   GROUPS  BACKLOG  IN-FLIGHT")
    );
    assert_eq!(rows(&listed)[1][..2], ["jobs", "2"]);
    assert_eq!(rows(&listed)[1][4..], ["1", "2", "0"]);
    assert!(shell.run("topic get jobs").ok().contains("1m30s"));

    shell.run("group seek jobs mail end").ok();
    let listed = shell.run("group list jobs").ok();
    assert_eq!(
        rows(&listed)[1],
        ["mail", "0", "0", "0", "1m30s", "3", "jobs.dlq"]
    );
    shell.run("group delete jobs mail").ok();
    shell.run("group get jobs mail").fails(3, "404");
    shell.run("topic delete jobs").ok();
    assert_eq!(
        shell.run("topic --json").json(),
        json!({"topics": [], "total": 0})
    );
}

#[tokio::test]
async fn dead_letters_are_found_redriven_and_discarded() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --max-deliveries 1").ok();
    shell.run("dlq list jobs").fails(0, "No dead letters");
    shell.run("dlq list absent").fails(3, "topic not found");
    shell.feed("publish jobs", "1\n2\n3\n").ok();
    shell.run("work jobs -n 3 -- false").ok();
    assert_eq!(rows(&shell.run("dlq").ok())[1][..2], ["jobs.dlq", "3"]);

    assert_eq!(
        shell.run("dlq redrive jobs -n 1 --json").json(),
        json!({"moved": 1, "remaining": 2})
    );
    let listed = shell.run("dlq list jobs.dlq").ok();
    let facts: Vec<_> = rows(&listed)
        .iter()
        .skip(1)
        .map(|row| row[2..].join(" "))
        .collect();
    assert_eq!(
        facts,
        ["default 1 max_deliveries 2", "default 1 max_deliveries 3"]
    );
    assert_eq!(
        shell.run("dlq discard jobs").ok(),
        "Discarded 2 dead letters\n"
    );
    assert_eq!(
        shell.run("dlq redrive jobs").ok(),
        "Redrove 0 messages; 0 left\n"
    );
    assert_eq!(shell.drain("jobs"), "1\n");
}

#[tokio::test]
async fn one_of_several_dead_letter_topics_must_be_named() {
    let shell = Shell::start().await;
    shell.run("publish jobs 1").ok();
    for group in ["a", "b"] {
        let settings = format!("--max-deliveries 1 --dead-letter-topic failed-{group}");
        shell
            .run(&format!("group set jobs {group} {settings}"))
            .ok();
        shell
            .run(&format!("work jobs -g {group} -n 1 -- false"))
            .ok();
    }
    shell.run("dlq redrive jobs").fails(2, "failed-a, failed-b");
    assert_eq!(
        shell.run("dlq redrive failed-a").ok(),
        "Redrove 1 message; 0 left\n"
    );
    shell.run("group delete jobs b").ok();
    shell
        .run("dlq redrive failed-b")
        .fails(1, "their group is gone");
}

#[tokio::test]
async fn schedules() {
    let shell = Shell::start().await;
    shell.run("schedule").fails(0, "no schedules");
    let set =
        r#"schedule set report --topic jobs --payload {"b":1.0,"a":2} -H kind:x --paused --cron"#;
    shell.run_with(set, &["0 0 30 2 *"]).fails(1, "never fires");
    shell.run_with(set, &["@yearly"]).ok();
    assert_eq!(
        rows(&shell.run("schedule").ok())[1],
        ["report", "@yearly", "UTC", "jobs", "true", "-", "-"]
    );
    shell.run("schedule set report --timezone Asia/Tokyo").ok();
    assert!(shell.run("schedule run report").ok().contains("Published"));
    assert_eq!(shell.drain("jobs"), "{\"b\":1.0,\"a\":2}\n");

    let resumed = shell.run("schedule resume report --json").json();
    assert!(
        resumed["nextRunAt"]
            .to_string()
            .contains("-12-31T15:00:00Z")
    );
    assert_eq!(
        shell.run("schedule pause report --json").json()["paused"],
        true
    );
    shell.write("bytes", "/w==\n");
    let bytes = shell.run("schedule set report -f bytes --encoding base64 --json");
    assert_eq!(bytes.json()["payload"], "/w==");
    shell.run("schedule delete report").ok();
    shell.run("schedule pause report").fails(3, "404");
}

#[tokio::test]
async fn triggers() {
    let shell = Shell::on(
        Server::builder()
            .args(["--allow-target", "127.0.0.1"])
            .start()
            .await,
    );
    let target = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", target.local_addr().unwrap());
    let made = shell.run_with(
        "trigger create hook --topic jobs -H Key:1 --start-at new --paused --webhook",
        &[&url],
    );
    assert!(made.fails(0, "Save the secret").contains("whsec_"));
    assert_eq!(
        rows(&shell.run("trigger").ok())[1],
        ["hook", "jobs", "paused", &url, "-"]
    );
    assert_eq!(
        shell.run("trigger resume hook --json").json()["paused"],
        false
    );
    assert_eq!(
        shell.run("trigger pause hook --json").json()["paused"],
        true
    );
    let changed = shell.run("trigger set hook --timeout 2s --json").json();
    assert_eq!(
        [&changed["timeoutMs"], &changed["paused"]],
        [&json!(2000), &json!(true)]
    );

    assert_eq!(changed["startAt"], "new");
    let rotated = shell.run("trigger rotate-secret hook --overlap 1h");
    assert!(rotated.fails(0, "Save the secret").starts_with("whsec_"));
    shell.run("trigger attempts hook").fails(0, "no calls");

    let set = "trigger set run --topic jobs --paused --workflow w --api-key k --json --openwop";
    assert_eq!(
        shell.run_with(set, &[&url]).json()["target"]["workflowId"],
        "w"
    );
    shell.run("trigger delete hook").ok();
    shell.run("trigger pause hook").fails(3, "404");
}

#[tokio::test]
async fn streams_and_consumers() {
    let shell = Shell::start().await;
    shell
        .run("stream create ORDERS --subjects orders.>,refunds --max-age 1h")
        .ok();
    let config = &shell
        .run("stream set ORDERS --max-messages 9 --json")
        .json()["config"];
    assert_eq!(config["subjects"], json!(["orders.>", "refunds"]));
    assert_eq!(config["max_msgs"], 9);
    assert_eq!(
        shell.run("stream publish orders.new a").ok(),
        "Stored in ORDERS as 1\n"
    );
    shell.feed("stream publish refunds", "b").ok();
    assert!(
        shell
            .run("stream publish other c")
            .ok()
            .contains("No stream")
    );
    assert_eq!(rows(&shell.run("stream").ok())[1][..2], ["ORDERS", "2"]);
    assert_eq!(shell.run("stream read ORDERS --json").json()["total"], 2);
    assert_eq!(
        rows(&shell.run("stream read ORDERS --filter refunds").ok())[1][2..],
        ["refunds", "b"]
    );

    shell
        .run("stream consumer create ORDERS billing --filter orders.*")
        .ok();
    assert_eq!(
        rows(&shell.run("stream consumer list ORDERS").ok())[1],
        ["billing", "1", "0", "orders.*"]
    );
    let pulled = shell.run("stream pull ORDERS billing -n 5 --json").json();
    assert_eq!(
        [&pulled["total"], &pulled["messages"][0]["data"]],
        [&json!(1), &json!("a")]
    );
    shell
        .run("stream pull ORDERS billing --wait 50ms")
        .fails(0, "no messages");
    shell.run("stream consumer delete ORDERS billing").ok();
    assert_eq!(
        shell.run("stream purge ORDERS --keep 1").ok(),
        "Removed 1 message\n"
    );
    shell.run("stream delete ORDERS").ok();
    shell.run("stream get ORDERS").fails(3, "404");
}

#[tokio::test]
async fn keys_and_values() {
    let shell = Shell::start().await;
    shell.run("kv create settings --history 5").ok();
    assert_eq!(
        shell.run("kv put settings a/b dark").ok(),
        "Stored as revision 1\n"
    );
    let exact = "\u{feff}one\r\n\0two\n";
    shell.feed("kv put settings a/b", exact).ok();
    assert_eq!(shell.run("kv get settings a/b").ok(), exact);
    shell
        .feed("kv put settings a/b", b"\xff")
        .fails(1, "not UTF-8");

    // A URL would drop these names, and the request would reach the bucket.
    for key in ["", ".", "..", ".\n"] {
        shell
            .run_with("kv delete settings", &[key])
            .fails(2, "not a valid name");
    }
    shell.run("kv delete settings a/b").ok();
    shell.run("kv get settings a/b").fails(3, "key not found");
    let history = shell.run("kv history settings a/b").ok();
    let operations: Vec<_> = rows(&history).iter().map(|row| row[2]).collect();
    assert_eq!(operations, ["OPERATION", "put", "put", "del"]);
    shell.run("kv delete-bucket settings").ok();
    shell
        .run("kv history settings a/b")
        .fails(3, "bucket not found");
}

#[tokio::test]
async fn buckets_and_keys_are_listed_and_written_on_a_condition() {
    let shell = Shell::start().await;
    shell.run("kv list").fails(0, "buslane kv create");
    shell.run("kv create health --ttl 1h").ok();
    for key in ["b", "a.2", "a.1"] {
        shell
            .run(&format!("kv put health {key} x --revision 0"))
            .ok();
    }
    let table = shell.run("kv list").ok();
    let row = &rows(&table)[1];
    assert_eq!(
        (&row[..2], &row[4..]),
        (&["health", "3"][..], &["1", "1h", "-"][..])
    );
    assert_eq!(shell.run("kv keys health").ok(), "a.1\na.2\nb\n");
    assert_eq!(
        shell.run("kv keys health --prefix a --after a.1").ok(),
        "a.2\n"
    );
    assert_eq!(shell.run("kv keys health --count 1 --json").json(), "a.1");
    shell.run("kv keys none").fails(3, "bucket not found");

    for stale in [
        "kv put health b y --revision 2",
        "kv delete health b --revision 2",
    ] {
        shell.run(stale).fails(1, "412 revision_mismatch");
    }
    shell.run("kv put health b y --revision 1").ok();
    shell.run("kv delete health b --revision 4").ok();
    shell.run("kv get health b").fails(3, "key not found");
}

#[tokio::test]
async fn a_token_is_shown() {
    let shell = Shell::start().await;
    let own = shell.run("token show --json").json();
    assert_eq!(own["org"], shell.tenant.org);
    let token = shell.run("token --org acme --scope read --prefix a.").ok();
    let shown = shell.run_with("token show --token", &[token.trim()]).ok();
    let expected = [["org", "acme"], ["scopes", "read"], ["prefix", "a."]];
    assert_eq!(rows(&shown)[..3], expected);
    shell.run("token show --token a.b.c").fails(4, "401");
}

#[tokio::test]
async fn usage_is_shown_with_the_limits() {
    let shell = Shell::start().await;
    shell.run("publish jobs 1").ok();
    assert_eq!(shell.run("usage --json").json()["usage"]["topics"], 1);
    let table = shell.run("usage").ok();
    assert!(
        rows(&table).iter().any(|row| row[..2] == ["topics", "1"]),
        "{table}"
    );
}
