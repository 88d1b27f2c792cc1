//! `buslane org delete`.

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

        let again = run(&server, &["org", "delete", "--org", &deleted.org]).await;
        assert!(
            again.ends_with("streams=0 buckets=0 topics=0 triggers=0"),
            "{again}"
        );
        populate(&deleted, &target).await;
    }
}
