//! The operator's own requests, which read every org.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::client;
use super::run::{PUBLISH, Run};
use crate::http::Connection;

pub(super) async fn listings(run: &Run<'_>) -> Result<()> {
    let token = |index| run.server.token_for(&format!("org{index}"));
    let tokens = async { (0..run.count(10_000)).map(token).collect() };
    let tokens: Result<Vec<_>> = run.unmeasured(tokens).await;
    let (tokens, count) = (&tokens?, run.count(10_000));
    for (method, path, body) in [
        ("PUT", "/v1/queue/topic/jobs/group/default", "{}"),
        ("POST", PUBLISH, r#"{"topic": "jobs", "payload": 1}"#),
    ] {
        let request = |index: u64| client::request(&tokens[index as usize], method, path, body);
        run.unmeasured(run.send_all(32, count, request)).await?;
    }
    let mut ops = Connection::open(&run.server.ops, &run.server.operator_token()?).await?;
    for query in ["sort=disk", "sort=backlog", "sort=disk&limit=10000"] {
        let (path, began) = (format!("/v1/operator/orgs?{query}"), Instant::now());
        let answer = ops.call("GET", &path, "").await?;
        run.note(format!("`{query}`: {:.2} s", began.elapsed().as_secs_f64()));
        let list: Value = run
            .unmeasured(async { serde_json::from_slice(answer) })
            .await?;
        ensure!(list["total"].as_u64() > Some(count), "orgs are missing");
    }
    Ok(())
}
