//! `work`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt as _;

use super::{Outcome, Shell};
use crate::harness::{Process, Signal, json, until};

/// Says that it has started, and ends when the test lets it, or removes its directory.
const BLOCKING_COMMAND: &str =
    r#"echo "$(cat)" >> started; while [ -e started ] && [ ! -e go ]; do sleep 0.05; done"#;

async fn started(shell: &Shell, count: usize) {
    let have_started = async || shell.read("started").lines().count() == count;
    until("the commands to start", have_started).await;
}

async fn interrupt(worker: &mut Process) {
    worker.signal(Signal::INT);
    let is_stopping = |worker: &Process| worker.stderr().contains("Stopping").then_some(());
    worker.watch("the stop", is_stopping).await;
}

#[tokio::test]
async fn the_command_gets_the_payload_and_success_acks() {
    let shell = Shell::start().await;
    shell
        .run_with("publish jobs -H Trace:7", &[r#"{"b": 1.0, "a": "$(id)"}"#])
        .ok();
    let script = r#"cat; echo " $BUSLANE_DELIVERY_COUNT $BUSLANE_HEADERS""#;
    let printed = shell.run_with("work jobs --drain -- sh -c", &[script]).ok();
    assert_eq!(
        printed,
        "{\"b\": 1.0, \"a\": \"$(id)\"} 1 {\"Trace\":\"7\"}\n"
    );
    assert_eq!(shell.unsettled("jobs").await, [0, 0]);

    shell.run_with("publish jobs", &["two\nlines"]).ok();
    assert_eq!(shell.run("work jobs --text -n 1 -- cat").ok(), "two\nlines");

    // More than a pipe holds, for a command that reads none of it.
    shell.feed("publish jobs --text", "x".repeat(1 << 20)).ok();
    shell.run("work jobs -n 1 -- true").ok();
    assert_eq!(shell.unsettled("jobs").await, [0, 0]);
}

#[tokio::test]
async fn failures_are_retried_until_they_are_dead_letters() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --max-deliveries 2").ok();
    shell.run("publish jobs 1").ok();
    shell
        .run("work jobs -- no-such-program")
        .fails(2, "no such executable");
    shell
        .run_with("work jobs -n 1 --backoff 0 -- sh -c", &["exit 3"])
        .fails(0, "delivery 1 failed (exit status: 3)");
    shell
        .run("work jobs -n 1 --timeout 50ms -- sleep 600")
        .fails(0, "--timeout");
    let dead = shell.run("dlq list jobs --json").json();
    assert_eq!(dead["messages"][0]["deadLetter"]["deliveryCount"], 2);
}

#[tokio::test]
async fn the_lease_is_extended_while_the_command_runs() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --lease 4s").ok();
    shell.run("publish jobs 1").ok();
    let mut worker = shell.spawn("work jobs -n 1 -- sh -c", &[BLOCKING_COMMAND]);
    started(&shell, 1).await;
    let rival = shell.tenant.post(
        "/v1/queue/consume",
        json!({"topic": "jobs", "waitMs": 9000}),
    );
    assert_eq!(rival.await.expect(200), json!({"messages": []}));
    shell.write("go", "");
    assert!(worker.exit().await.success());
    assert_eq!(shell.unsettled("jobs").await, [0, 0]);
}

#[tokio::test]
async fn it_leases_what_it_can_run_and_finishes_that_when_stopped() {
    let shell = Shell::start().await;
    shell.feed("publish jobs", "1\n2\n3\n4\n5\n").ok();
    let mut worker = shell.spawn("work jobs --concurrency 3 -- sh -c", &[BLOCKING_COMMAND]);
    started(&shell, 3).await;
    assert_eq!(shell.unsettled("jobs").await, [2, 3]);
    interrupt(&mut worker).await;
    shell.write("go", "");
    assert!(worker.exit().await.success());
    assert_eq!(shell.unsettled("jobs").await, [2, 0]);
}

#[tokio::test]
async fn a_second_signal_kills_the_command_and_returns_its_message() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --lease 1h").ok();
    shell.run("publish jobs 1").ok();
    let mut worker = shell.spawn("work jobs -- sh -c", &[BLOCKING_COMMAND]);
    started(&shell, 1).await;
    interrupt(&mut worker).await;
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit().await.code(), Some(1));
    assert_eq!(shell.run("consume jobs --wait 50s").ok(), "1\n");
}

#[tokio::test]
async fn a_worker_and_a_tail_outlive_a_restart_of_the_server() {
    let mut shell = Shell::start().await;
    shell.write("go", "");
    shell.run("publish jobs 1").ok();
    let mut worker = shell.spawn("work jobs -n 2 -- sh -c", &[BLOCKING_COMMAND]);
    let mut tail = shell.spawn("tail jobs -n 2 --from-beginning", &[]);
    started(&shell, 1).await;
    until("the ack", async || shell.unsettled("jobs").await == [0, 0]).await;
    until("the tail", async || tail.stdout() == "1\n").await;

    shell.server.terminate().await;
    let has_noticed = |process: &Process| process.stderr().contains("trying again").then_some(());
    worker.watch("the outage", has_noticed).await;
    shell.server.start_again_on_its_port().await;
    shell.run("publish jobs 2").ok();
    assert!(worker.exit().await.success() && tail.exit().await.success());
    assert_eq!([shell.read("started"), tail.stdout()], ["1\n2\n", "1\n2\n"]);
}

#[tokio::test]
async fn only_a_retry_that_will_come_is_announced() {
    let shell = Shell::start().await;
    shell.run("group set jobs default --max-deliveries 2").ok();
    shell.run("publish jobs 1").ok();
    let fail = "work jobs -n 1 --backoff 0 -- false";
    shell.run(fail).fails(0, "retry comes in");
    let last = shell.run(fail);
    assert!(!last.stderr.contains("retry"), "{last:?}");
    last.fails(0, "it is dead-lettered to jobs.dlq");
}

#[tokio::test]
async fn the_partition_key_is_the_messages_own_or_unset() {
    let shell = Shell::start().await;
    for key in [json!("a b"), json!(null), json!("a\0b")] {
        let message = json!({"topic": "jobs", "payload": 1, "partitionKey": key});
        let published = shell.tenant.post("/v1/queue/publish", message).await;
        published.expect(200);
    }
    let script = r#"echo "$BUSLANE_TOPIC ${BUSLANE_PARTITION_KEY-unset}""#;
    let mut work = shell.command("work jobs -n 3 -- sh -c", &[script]);
    let printed = Outcome::of(work.env("BUSLANE_PARTITION_KEY", "inherited")).fails(0, "NUL");
    assert_eq!(printed, "jobs a b\njobs unset\njobs unset\n");
    assert_eq!(shell.unsettled("jobs").await, [0, 0]);
}

#[tokio::test]
async fn a_message_without_a_value_is_told_from_an_empty_one() {
    let shell = Shell::start().await;
    for (payload, encoding) in [(json!(null), "none"), (json!(""), "text")] {
        let message = json!({"topic": "jobs", "payload": payload, "encoding": encoding});
        (shell.tenant.post("/v1/queue/publish", message).await).expect(200);
    }
    let script = r#"echo "$BUSLANE_ENCODING:$(cat)""#;
    let mut work = shell.command("work jobs -n 2 -- sh -c", &[script]);
    assert_eq!(Outcome::of(&mut work).ok(), "none:\ntext:\n");
}

#[tokio::test]
async fn a_program_that_cannot_start_ends_the_worker() {
    let shell = Shell::start().await;
    shell.feed("publish jobs", "1\n2\n").ok();
    shell.write("script", "#!/no/such/interpreter\n");
    let path = shell.server.directory().join("script");
    std::fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    shell
        .run("work jobs -- ./script")
        .fails(1, "cannot run the command");
    assert_eq!(shell.run("consume jobs -n 2 --wait 50s").ok().len(), 4);
}
