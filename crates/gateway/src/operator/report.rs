//! What the operator is told of an org. It serializes as the ops port and `--json` show it.

use std::collections::BTreeMap;

use buslane_queue::Failing;
use serde::Serialize;

/// One page of orgs.
#[derive(Clone, Debug, Serialize)]
pub struct OrgList {
    /// This page.
    pub orgs: Vec<OrgReport>,
    /// How many there are in all.
    pub total: usize,
}

/// One org, in a list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OrgReport {
    /// Its name.
    pub org: String,
    /// By quota.
    pub usage: BTreeMap<&'static str, u64>,
    /// The limits in force. `None` is unlimited.
    pub limits: BTreeMap<&'static str, Option<u64>>,
    /// Those of them that are stored on the bus, each a number or `unlimited`.
    pub quotas: BTreeMap<String, serde_json::Value>,
    /// What its groups have yet to deliver, and what its topics without a group hold.
    pub backlog: u64,
    /// Those that wait.
    pub dead_letters: u64,
    /// How many triggers, bindings and schedules are failing.
    pub failing: u64,
    /// Whether its tokens are refused.
    pub suspended: bool,
    /// Whether that is for an import which has not ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub importing: bool,
    /// Whether some of it could not be read, so that the figures are too low.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// One org, by itself.
#[derive(Clone, Debug, Serialize)]
pub struct OrgDetails {
    /// All that a list says.
    #[serde(flatten)]
    pub report: OrgReport,
    /// Up to ten of each kind, largest first.
    pub largest: Vec<Largest>,
    /// The first twenty.
    pub failures: Vec<Failing>,
}

/// A topic, stream, bucket or object store.
#[derive(Clone, Debug, Serialize)]
pub struct Largest {
    /// Which of those.
    pub kind: &'static str,
    /// What the org calls it.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// What it holds.
    pub messages: u64,
}
