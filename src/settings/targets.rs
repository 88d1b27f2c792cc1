//! `[[trigger_targets]]`: addresses that are not public, and the orgs whose triggers may call them.

use buslane_queue::{Allowance, Network};
use serde::Deserialize;
use toml::Spanned;

use super::located::{Located, at};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TriggerTargets {
    allow: Spanned<Vec<Spanned<String>>>,
    orgs: Spanned<Vec<Spanned<String>>>,
}

impl TriggerTargets {
    pub(super) fn allowances(&self) -> Result<Vec<Allowance>, Located> {
        let lists = [&self.allow, &self.orgs];
        if let Some(empty) = lists.into_iter().find(|list| list.get_ref().is_empty()) {
            let rule = "trigger_targets: neither allow nor orgs may be empty";
            return Err(at(empty, rule));
        }
        let org = |given: &Spanned<String>| {
            let name = given.get_ref();
            buslane_bus::org(name).map_err(|rule| at(given, format!("orgs: {name:?}: {rule}")))
        };
        let named: Option<Vec<_>> = match &self.orgs.get_ref()[..] {
            [only] if only.get_ref() == "*" => None,
            names => Some(names.iter().map(org).collect::<Result<_, _>>()?),
        };
        let allowance = |given: &Spanned<String>| {
            let range = given.get_ref();
            match (range.parse::<Network>(), &named) {
                (Ok(network), Some(orgs)) => Ok(Allowance::for_orgs(network, orgs.clone())),
                (Ok(network), None) => Ok(Allowance::for_all(network)),
                (Err(rule), _) => Err(at(given, format!("allow: {range:?}: {rule}"))),
            }
        };
        self.allow.get_ref().iter().map(allowance).collect()
    }
}
