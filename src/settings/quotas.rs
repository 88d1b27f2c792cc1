//! `[quotas]` and `[quotas.orgs.NAME]`: what every org, and one org, may hold and do.

use std::collections::BTreeMap;

use buslane_api::{Quota, Quotas};
use serde::Deserialize;
use toml::{Table, Value};

#[derive(Default, Deserialize)]
#[serde(try_from = "Table")]
pub(crate) struct QuotaSettings(pub(crate) Quotas);

impl TryFrom<Table> for QuotaSettings {
    type Error = String;

    fn try_from(mut table: Table) -> Result<Self, String> {
        let mut quotas = Quotas::default();
        let orgs = table.remove("orgs").unwrap_or(Table::new().into());
        let orgs: BTreeMap<String, Table> = orgs
            .try_into()
            .map_err(|_| "quotas.orgs: write a table [quotas.orgs.NAME] for each org")?;
        quotas.defaults = limits("quotas", table)?;
        for (name, table) in orgs {
            let place = format!("quotas.orgs.{name}");
            let org = buslane_bus::org(&name).map_err(|rule| format!("{place}: {rule}"))?;
            quotas.orgs.insert(org, limits(&place, table)?);
        }
        Ok(Self(quotas))
    }
}

fn limits(place: &str, table: Table) -> Result<BTreeMap<Quota, Option<u64>>, String> {
    let read = |(key, value): (String, Value)| {
        let Some(&quota) = Quota::ALL.iter().find(|quota| quota.name() == key) else {
            let names: Vec<_> = Quota::ALL.iter().map(|quota| quota.name()).collect();
            return Err(format!(
                "{place}: unknown key {key:?}; the quotas are {}",
                names.join(", ")
            ));
        };
        let limit = limit(quota, &value).and_then(|limit| quota.check(limit).map(|()| limit));
        Ok((
            quota,
            limit.map_err(|rule| format!("{place}.{key}: {rule}"))?,
        ))
    };
    table.into_iter().map(read).collect()
}

fn limit(quota: Quota, value: &Value) -> Result<Option<u64>, &'static str> {
    let is_size = quota.name().ends_with("_bytes");
    match value {
        Value::Integer(count @ 0..) => Ok(Some(count.unsigned_abs())),
        Value::String(text) if text == "unlimited" => Ok(None),
        Value::String(text) if is_size => super::units::size(text).map(Some),
        _ => Err(r#"write a whole number or "unlimited""#),
    }
}
