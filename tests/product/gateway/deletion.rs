//! `buslane org delete`.

use std::fs;
use std::path::Path;

use futures_util::TryStreamExt as _;

use super::*;

pub(super) async fn streams_on_the_bus(server: &Server, org: &str) -> Vec<String> {
    let names = async_nats::jetstream::new(server.nats().await).stream_names();
    let mut names: Vec<String> = names.try_collect().await.unwrap();
    names.retain(|name| name.contains(org));
    names.sort();
    names
}

#[tokio::test]
async fn it_removes_all_that_the_org_holds_and_nothing_of_its_neighbours() {
    for is_serving in [true, false] {
        let builder = with_triggers().args(["--conformance-seam"]);
        let (mut server, target) = (builder.start().await, Target::new());
        let deleted = server.tenant();
        let neighbour = server.tenant_named(&format!("{}-app", deleted.org));
        let kept_delivery = populate(&neighbour, &target).await;
        let kept = streams_on_the_bus(&server, &deleted.org).await;
        populate(&deleted, &target).await;
        let scratch = json!({"tenantId": "a", "surface": "queueBus", "op": "publish", "args": {"topic": "t", "payload": 1}});
        deleted
            .post("/v1/host/sample/test/surface", scratch)
            .await
            .expect(200);

        if !is_serving {
            server.terminate().await;
        }
        let report = run(&server, &["org", "delete", &deleted.org]).await;
        assert!(
            report.ends_with("streams=1 buckets=1 topics=3 triggers=1 schedules=1"),
            "{report}"
        );
        if !is_serving {
            server.start_again().await;
        }

        assert_eq!(streams_on_the_bus(&server, &deleted.org).await, kept);
        assert!(
            usage(&deleted)
                .await
                .as_object()
                .unwrap()
                .values()
                .all(|used| used == 0)
        );
        deleted.get("/v1/queue/topic/app").await.expect(404);
        assert_eq!(usage(&neighbour).await["triggers"], 1);
        neighbour
            .post("/v1/queue/ack", json!({"deliveryToken": kept_delivery}))
            .await
            .expect(200);

        let again = ["org", "delete", "--org", &deleted.org];
        let mut again = Process::spawn(&mut operator(&server, &again));
        assert_eq!(again.exit().await.code(), Some(3));
        assert!(
            again.stderr().contains("holds nothing"),
            "{}",
            again.stderr()
        );
        populate(&deleted, &target).await;
    }
}

fn is_in_a_file(directory: &Path, text: &str) -> bool {
    let mut files = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files.any(|path| match path.is_dir() {
        true => is_in_a_file(&path, text),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text),
    })
}

#[tokio::test]
async fn erasing_leaves_no_message_key_or_value_in_the_data_directory() {
    const KEY: &str = "a-key-to-forget";
    for (is_serving, was_deleted_before) in [(true, false), (false, false), (true, true)] {
        let (mut server, target) = (with_triggers().embedded().start().await, Target::new());
        let (erased, kept) = (server.tenant(), server.tenant());
        populate(&erased, &target).await;
        let value = json!({"value": SECRET});
        erased
            .put(&format!("/v1/kv/app/{KEY}"), value)
            .await
            .expect(200);
        publish(&kept, "jobs", "stays").await.expect(200);
        // A checkpoint holds the keys too.
        server.restart().await;
        let data = server.directory().join("buslane-data");
        assert!(is_in_a_file(&data, SECRET) && is_in_a_file(&data, KEY));

        if !is_serving {
            server.terminate().await;
        }
        let delete = async |flags: &[&str]| {
            let mut command = buslane();
            command
                .current_dir(server.directory())
                .args(["org", "delete", &erased.org]);
            Process::spawn(command.args(flags)).exit().await.code()
        };
        if was_deleted_before {
            assert_eq!(delete(&[]).await, Some(0));
        }
        let status = if was_deleted_before { 3 } else { 0 };
        assert_eq!(delete(&["--erase"]).await, Some(status));
        assert!(!is_in_a_file(&data, SECRET) && !is_in_a_file(&data, KEY));

        server.kill().await;
        server.start_again().await;
        let left = consume(&kept, "jobs", 0).await.expect(200);
        assert_eq!(left["messages"][0]["payload"], "stays");
    }
}
