//! A write's condition, from its `revision`, `If-Match` and `If-None-Match`.
//!
//! A condition that is not understood refuses the write, since ignoring it would lose an update.

use axum::http::HeaderMap;
use buslane_gateway::Condition;
use utoipa::IntoParams;

use crate::http::Problem;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the headers")]
pub(super) struct ConditionHeaders {
    /// One `ETag`, which means the same as `revision`; or `*` for a key that has a value.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
    /// Only `*`, which means the same as a `revision` of 0.
    #[param(rename = "If-None-Match", nullable = false)]
    if_none_match: Option<String>,
}

pub(super) fn entity_tag(revision: u64) -> String {
    format!("\"{revision}\"")
}

pub(super) fn condition(
    revision: Option<u64>,
    headers: &HeaderMap,
) -> Result<Option<Condition>, Problem> {
    let mut given = Vec::from_iter(revision.map(Condition::Revision));
    for value in headers.get_all("if-match") {
        let rule = || Problem::field("If-Match", "expected one ETag of the key, or *");
        given.push(value.to_str().ok().and_then(if_match).ok_or_else(rule)?);
    }
    for value in headers.get_all("if-none-match") {
        if value != "*" {
            return Err(Problem::field("If-None-Match", "a write takes only *"));
        }
        given.push(Condition::Revision(0));
    }
    given.dedup();
    if given.len() > 1 {
        let detail = "revision, If-Match and If-None-Match disagree; give one of them";
        return Err(Problem::bad_request(detail));
    }
    Ok(given.pop())
}

/// A proxy that compresses answers makes their tags weak, and a shell drops the quotes.
fn if_match(value: &str) -> Option<Condition> {
    if value == "*" {
        return Some(Condition::HasValue);
    }
    let tag = value.strip_prefix("W/").unwrap_or(value);
    let quoted = tag
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    quoted.unwrap_or(tag).parse().ok().map(Condition::Revision)
}
