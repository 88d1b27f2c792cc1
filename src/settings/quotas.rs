//! `[quotas]` and `[quotas.orgs.NAME]`: what every org, and one org, may hold and do.

use std::collections::BTreeMap;

use buslane_api::{Quota, Quotas};
use buslane_gateway::operator::parse_quota;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::located::{Located, at};

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub(super) fn quotas(section: &Spanned<DeValue<'_>>) -> Result<Quotas, Located> {
    const RULE: &str = "quotas.orgs: write a table [quotas.orgs.NAME] for each org";
    let (mut quotas, all) = (Quotas::default(), table(section, "quotas must be a table")?);
    quotas.defaults = limits(
        "quotas",
        all.iter().filter(|(key, _)| key.get_ref() != "orgs"),
    )?;
    if let Some(orgs) = all.get("orgs") {
        for (name, own) in table(orgs, RULE)? {
            let place = format!("quotas.orgs.{}", name.get_ref());
            let org = buslane_bus::org(name.get_ref());
            let org = org.map_err(|rule| at(name, format!("{place}: {rule}")))?;
            let own = limits(&place, table(own, RULE)?.iter())?;
            quotas.orgs.insert(org, own);
        }
    }
    Ok(quotas)
}

fn table<'a>(value: &'a Spanned<DeValue<'a>>, rule: &str) -> Result<&'a DeTable<'a>, Located> {
    value.get_ref().as_table().ok_or_else(|| at(value, rule))
}

fn limits<'a>(
    place: &str,
    entries: impl Iterator<Item = Entry<'a>>,
) -> Result<BTreeMap<Quota, Option<u64>>, Located> {
    let read = |(key, value): Entry<'a>| {
        let name = key.get_ref();
        let quota = parse_quota(name).map_err(|rule| at(key, format!("{place}: {rule}")))?;
        let limit = limit(quota, value.get_ref());
        match limit.and_then(|limit| quota.check(limit).map(|()| limit)) {
            Ok(limit) => Ok((quota, limit)),
            Err(rule) => Err(at(value, format!("{place}.{name}: {rule}"))),
        }
    };
    entries.map(read).collect()
}

fn limit(quota: Quota, value: &DeValue<'_>) -> Result<Option<u64>, &'static str> {
    const RULE: &str = r#"write a whole number or "unlimited""#;
    match value {
        DeValue::Integer(count) => u64::from_str_radix(count.as_str(), count.radix())
            .map(Some)
            .or(Err(RULE)),
        DeValue::String(text) if text == "unlimited" => Ok(None),
        DeValue::String(text) if quota.is_size() && !text.eq_ignore_ascii_case("unlimited") => {
            super::units::size(text).map(Some)
        }
        _ => Err(RULE),
    }
}
