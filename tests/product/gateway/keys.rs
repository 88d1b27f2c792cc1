//! Compare-and-set under the quotas.

use super::*;

#[tokio::test]
async fn a_full_org_cannot_put_on_a_condition_but_can_list_and_delete() {
    let (_server, acme) = start("disk_bytes = 100000").await;
    acme.post("/v1/kv/my-keys", json!({})).await.expect(201);
    let body = json!({"value": "x".repeat(60_000), "revision": 0});
    acme.put("/v1/kv/my-keys/a", body.clone()).await.expect(200);
    until("a refusal that names the bucket", async || {
        let refusal = acme.put("/v1/kv/my-keys/b", body.clone()).await;
        let is_named = refusal.text.contains("bucket my-keys (");
        assert_over(refusal, "disk_bytes");
        is_named
    })
    .await;
    let listed = acme.get("/v1/kv/my-keys").await.expect(200);
    assert_eq!(listed, json!({"keys": ["a"]}));
    acme.delete("/v1/kv/my-keys/a?revision=1").await.expect(204);
    until("the space to be free", async || {
        acme.put("/v1/kv/my-keys/b", body.clone()).await.status == 200
    })
    .await;
}
