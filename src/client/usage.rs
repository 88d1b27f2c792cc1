//! `buslane usage`.

use serde_json::Value;

use super::Session;
use crate::output::{self, Format};
use crate::table::{self, bytes, plain};

#[derive(clap::Args)]
pub(crate) struct Options {}

pub(super) async fn run(session: &Session, _: Options) -> anyhow::Result<()> {
    let answer: Value = session.api.get(&["usage"]).await?;
    if session.format == Format::Json {
        return output::json(&answer);
    }
    let limits = answer["limits"].as_object().into_iter().flatten();
    let rows = limits.map(|(quota, limit)| {
        let write = if quota.ends_with("_bytes") {
            bytes
        } else {
            plain
        };
        let cell = |value: &Value, absent: &str| match value {
            Value::Null => absent.to_owned(),
            value => write(value),
        };
        vec![
            quota.clone(),
            cell(&answer["usage"][quota], "-"),
            cell(limit, "none"),
        ]
    });
    table::print(&["quota", "used", "limit"], rows)
}
