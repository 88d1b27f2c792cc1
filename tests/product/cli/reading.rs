//! `consume`, `tail` and `request`.

use futures_util::StreamExt as _;

use super::{Outcome, Shell};
use crate::harness::{Process, json, round_trip};

fn is_watching(process: &Process) -> Option<()> {
    process.stderr().contains("Watching").then_some(())
}

#[tokio::test]
async fn consume_acks_what_it_printed_and_nothing_else() {
    let shell = Shell::start().await;
    shell.feed("publish jobs", "1\n2\n3\n4\n").ok();
    shell.run("group set jobs default --lease 1h").ok();
    assert_eq!(shell.run("consume jobs -n 2").ok(), "1\n2\n");
    assert_eq!(shell.run("consume jobs --no-ack").ok(), "3\n");
    assert_eq!(shell.run("consume jobs --group other").ok(), "1\n");
    assert_eq!(shell.unsettled("jobs").await, [1, 1]);

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    Outcome::of(shell.command("consume jobs", &[]).stdout(closed)).ok();
    assert_eq!(shell.run("consume jobs --wait 50s").ok(), "4\n");
    shell
        .run("consume jobs --wait 10ms")
        .fails(0, "No message is ready");
}

#[tokio::test]
async fn tail_starts_where_it_is_told_and_takes_nothing() {
    let shell = Shell::start().await;
    let mut early = shell.spawn("tail jobs -n 2", &[]);
    early.watch("the start", is_watching).await;
    shell.run("publish jobs 1").ok();
    let mut late = shell.spawn("tail jobs -n 1", &[]);
    late.watch("the start", is_watching).await;
    shell.run("publish jobs 2").ok();
    assert!(early.exit().await.success() && late.exit().await.success());
    assert_eq!([early.stdout(), late.stdout()], ["1\n2\n", "2\n"]);

    let first = shell.run("tail jobs --from-beginning -n 1 --json").json();
    let offset = first["offset"].as_str().unwrap();
    assert_eq!(
        shell.run_with("tail jobs -n 1 --after", &[offset]).ok(),
        "2\n"
    );
    assert_eq!(shell.drain("jobs"), "1\n2\n");
}

#[tokio::test]
async fn request_prints_the_reply() {
    let shell = Shell::start().await;
    shell.run("request price hello").fails(3, "404");

    let nats = shell.server.nats().await;
    let mut requests = nats
        .subscribe(format!("pub.{}.price", shell.tenant.org))
        .await
        .unwrap();
    round_trip(&nats).await;
    // On a cluster, the subscription takes a moment to reach the other servers.
    let is_heard = async || {
        let probe = json!({"subject": "price", "timeoutMs": 1});
        shell.tenant.post("/v1/pubsub/request", probe).await.status == 408
    };
    crate::harness::until("the subscription", is_heard).await;
    shell.run("request price --timeout 10ms").fails(5, "408");

    let mut asking = shell.spawn("request price tea --timeout 30s -H Size:large", &[]);
    let request = loop {
        let request = requests.next().await.unwrap();
        if request.payload == "tea" {
            break request;
        }
    };
    assert_eq!(
        request.headers.unwrap().get("Size").unwrap().as_str(),
        "large"
    );
    nats.publish(request.reply.unwrap(), "3 €".into())
        .await
        .unwrap();
    assert!(asking.exit().await.success());
    assert_eq!(asking.stdout(), "3 €");
}

#[tokio::test]
async fn tail_can_stop_at_the_end() {
    let shell = Shell::start().await;
    shell.run("tail jobs --until-end").fails(3, "404");
    shell.run("topic set jobs").ok();
    assert_eq!(shell.run("tail jobs --until-end").ok(), "");

    let pages: String = (1..=2500).map(|number| format!("{number}\n")).collect();
    shell.feed("publish jobs", &pages).ok();
    shell.run("publish jobs 0 --delay 1d").ok();
    assert_eq!(shell.run("tail jobs --until-end").ok(), pages);
    let first = shell.run("tail jobs --until-end -n 1 --json").json();
    let offset = first["offset"].as_str().unwrap();
    let rest = shell.run_with("tail jobs --until-end --after", &[offset]);
    assert_eq!(rest.ok(), pages["1\n".len()..]);
}
