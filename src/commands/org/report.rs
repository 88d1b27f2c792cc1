//! What the `org` commands print.

use std::path::Path;

use buslane_gateway::Quota;
use buslane_gateway::operator::{OrgDetails, OrgList, OrgReport, UNLIMITED};
use indicatif::HumanBytes;

use crate::output::{self, Format, count};
use crate::table;
use crate::transfer::{Exported, Imported};

fn state(report: &OrgReport) -> String {
    let state = match (report.importing, report.suspended) {
        (true, _) => "importing",
        (false, true) => "suspended",
        (false, false) => "active",
    };
    format!(
        "{state}{}",
        if report.partial { ", read in part" } else { "" }
    )
}

fn amount(quota: Quota, amount: u64) -> String {
    match quota.is_size() {
        true => HumanBytes(amount).to_string(),
        false => amount.to_string(),
    }
}

fn used(report: &OrgReport, quota: Quota) -> String {
    (report.usage.get(quota.name())).map_or("-".into(), |used| amount(quota, *used))
}

fn limit(report: &OrgReport, quota: Quota) -> String {
    report.limits[quota.name()].map_or(UNLIMITED.into(), |most| amount(quota, most))
}

fn print_orgs<'a>(orgs: impl Iterator<Item = &'a OrgReport>) -> anyhow::Result<()> {
    let row = |report: &OrgReport| {
        vec![
            report.org.clone(),
            used(report, Quota::DiskBytes),
            limit(report, Quota::DiskBytes),
            used(report, Quota::MemoryBytes),
            report.backlog.to_string(),
            report.dead_letters.to_string(),
            report.failing.to_string(),
            state(report),
        ]
    };
    let headings = [
        "org", "disk", "of", "memory", "backlog", "dead", "failing", "state",
    ];
    table::print(&headings, orgs.map(row))
}

pub(super) fn list(format: Format, list: &OrgList) -> anyhow::Result<()> {
    match format {
        Format::Json => return output::json(list),
        Format::Text if list.total == 0 => output::note("No org holds anything."),
        Format::Text => print_orgs(list.orgs.iter())?,
    }
    if list.orgs.len() < list.total {
        output::note(format_args!("{} of {} orgs.", list.orgs.len(), list.total));
    }
    Ok(())
}

pub(super) fn show(format: Format, details: &OrgDetails) -> anyhow::Result<()> {
    if format == Format::Json {
        return output::json(details);
    }
    let report = &details.report;
    note_if_empty(report);
    print_orgs([report].into_iter())?;
    let quota = |quota: &Quota| {
        let is_stored = report.quotas.contains_key(quota.name());
        let source = if is_stored {
            "org set"
        } else {
            "configuration"
        };
        let (name, quota) = (quota.name().into(), *quota);
        vec![
            name,
            used(report, quota),
            limit(report, quota),
            source.into(),
        ]
    };
    output::line("")?;
    table::print(
        &["quota", "used", "limit", "from"],
        Quota::ALL.iter().map(quota),
    )?;
    if !details.largest.is_empty() {
        let rows = details.largest.iter().map(|one| {
            let size = HumanBytes(one.bytes).to_string();
            vec![
                one.kind.into(),
                one.name.clone(),
                size,
                one.messages.to_string(),
            ]
        });
        output::line("")?;
        table::print(&["largest", "name", "size", "messages"], rows)?;
    }
    if !details.failures.is_empty() {
        let rows = (details.failures.iter()).map(|one| vec![one.kind.into(), one.name.clone()]);
        output::line("")?;
        table::print(&["failing", "name"], rows)?;
    }
    Ok(())
}

/// Otherwise a misspelt name passes for an org.
fn note_if_empty(report: &OrgReport) {
    if report.usage.values().all(|used| *used == 0) {
        output::note(format_args!("{} holds nothing.", report.org));
    }
}

pub(super) fn suspension(format: Format, details: &OrgDetails) -> anyhow::Result<()> {
    let report = &details.report;
    note_if_empty(report);
    let verb = if report.suspended {
        "suspended"
    } else {
        "resumed"
    };
    format.answer(details, format_args!("{verb} org={}", report.org))
}

pub(super) fn export(format: Format, exported: &Exported, file: &Path) -> anyhow::Result<()> {
    let Exported {
        org,
        streams,
        messages,
        bytes,
        ..
    } = exported;
    output::note(match (exported.suspended, exported.of_one_moment) {
        (true, true) => format!("{org} was suspended, so the copy is of one moment."),
        (false, true) => "No server was running, so the copy is of one moment.".into(),
        (true, false) => {
            format!("{org} was suspended, but changed meanwhile, so the copy is not of one moment.")
        }
        (false, false) => format!(
            "{org} was not suspended, so the copy is not of one moment: what it did meanwhile may be missing."
        ),
    });
    exported.notes.iter().for_each(output::note);
    let file = file.display();
    let counts = format!("streams={streams} messages={messages} bytes={bytes}");
    format.answer(
        exported,
        format_args!("exported org={org} {counts} file={file}"),
    )
}

pub(super) fn import(format: Format, imported: &Imported) -> anyhow::Result<()> {
    let Imported {
        org,
        streams,
        messages,
        ..
    } = imported;
    imported.notes.iter().for_each(output::note);
    if !imported.of_one_moment {
        output::note(
            "The archive is not of one moment: its org was free to work during the export.",
        );
    }
    if imported.unreadable_triggers > 0 {
        output::note(format_args!(
            "Another signing key encrypted the targets of {}. Delete the org and import it with --old-key, or give each its target again.",
            count(imported.unreadable_triggers as u64, "trigger")
        ));
    }
    if imported.suspended {
        output::note(format_args!(
            "{org} is suspended until `buslane org resume {org}`."
        ));
    }
    format.answer(
        imported,
        format_args!("imported org={org} streams={streams} messages={messages}"),
    )
}
