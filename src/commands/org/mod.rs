//! `buslane org`: what the operator does to whole orgs. `docs/orgs.md` describes it.

mod delete;
mod report;

use std::path::PathBuf;

use anyhow::Context as _;
use buslane_bus::Org;
use buslane_gateway::operator::{OrgChange, Sort, parse_limit, parse_quota};
use buslane_gateway::{Quota, Quotas};

use super::attach::{Attachment, existing_keyring};
use crate::output::Format;
use crate::signals::StopSignals;
use crate::transfer::{self, Session};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the orgs that hold anything, largest first
    List {
        /// disk, memory, backlog, dead or failing
        #[arg(long, value_name = "FIGURE", default_value = "disk")]
        sort: Sort,
        /// Show only this many [default: all]
        #[arg(long, value_name = "COUNT")]
        limit: Option<usize>,
        #[command(flatten)]
        common: Common,
    },
    /// Show an org's use and limits, with its largest topics, streams and buckets
    Show(Named),
    /// Set an org's quotas on every instance, above those of the configuration file
    Set {
        /// Such as disk_bytes=50GiB or topics=unlimited; topics=null removes one; repeatable
        #[arg(long, value_name = "NAME=LIMIT", required = true, value_parser = quota)]
        quota: Vec<(Quota, Option<Option<u64>>)>,
        #[command(flatten)]
        named: Named,
    },
    /// Refuse an org's tokens, end its connections and rest its triggers, schedules and bindings
    Suspend(Named),
    /// Undo a suspension
    Resume(Named),
    /// Delete all that an org holds: streams, buckets, topics, schedules and triggers. This cannot be undone
    Delete {
        /// Return only when none of its messages, keys or values is left in the data directory
        #[arg(long)]
        erase: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Write all that an org holds to an archive
    Export {
        /// The org
        #[arg(value_parser = buslane_bus::org)]
        org: Org,
        /// The archive, which must not exist
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
    /// Read an archive into an org that holds nothing
    Import {
        /// What `org export` wrote
        file: PathBuf,
        /// The org to make of it [default: the one that was exported]
        #[arg(long = "as", value_name = "ORG", value_parser = buslane_bus::org)]
        org: Option<Org>,
        /// The signing key of the deployment that made the archive, if that differs, for its triggers
        #[arg(long, value_name = "FILE")]
        old_key: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub(super) struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    attachment: Attachment,
}

#[derive(clap::Args)]
pub(super) struct Named {
    /// The org
    #[arg(value_name = "ORG", value_parser = buslane_bus::org, required_unless_present = "org")]
    name: Option<Org>,
    /// The org, as `buslane token` takes it
    #[arg(long, value_parser = buslane_bus::org, conflicts_with = "name")]
    org: Option<Org>,
    #[command(flatten)]
    common: Common,
}

impl Named {
    fn org(&self) -> anyhow::Result<&Org> {
        (self.name.as_ref().or(self.org.as_ref())).context("name an org")
    }
}

/// The failure with the exit status 3.
#[derive(Debug, thiserror::Error)]
#[error("{0} holds nothing")]
pub(super) struct HoldsNothing(Org);

fn quota(text: &str) -> Result<(Quota, Option<Option<u64>>), String> {
    let (name, limit) =
        (text.split_once('=')).ok_or("write NAME=LIMIT, such as disk_bytes=50GiB")?;
    let quota = parse_quota(name.trim())?;
    match limit.trim() {
        "null" => Ok((quota, None)),
        limit => Ok((quota, Some(parse_limit(quota, limit)?))),
    }
}

/// `configured` stands in for the quotas of a running instance, if there is none.
pub(super) fn run(command: &Command, configured: Quotas) -> anyhow::Result<()> {
    use Command::*;

    let Common { json, attachment } = match command {
        List { common, .. } | Export { common, .. } | Import { common, .. } => common,
        Show(named) | Suspend(named) | Resume(named) | Set { named, .. } | Delete { named, .. } => {
            &named.common
        }
    };
    let format = if *json { Format::Json } else { Format::Text };
    let needs_key = matches!(command, Delete { .. } | Import { .. });
    let keyring = needs_key.then(|| attachment.keyring()).transpose()?;
    if matches!(command, Import { .. }) && attachment.bus.bus_url.is_empty() {
        attachment.create_store()?;
    }
    attachment.run(async |bus| {
        let session = Session::open(bus, keyring.as_ref(), configured).await?;
        let outcome = perform(command, &session, format).await;
        session.queue.finished().await;
        outcome
    })
}

async fn perform(command: &Command, session: &Session, format: Format) -> anyhow::Result<()> {
    let operator = &session.operator;
    match command {
        Command::List { sort, limit, .. } => {
            let list = operator.list(*sort, 0, limit.unwrap_or(usize::MAX)).await?;
            report::list(format, &list)
        }
        Command::Show(named) => report::show(format, &operator.show(named.org()?).await?),
        Command::Set { quota, named } => {
            let (quotas, suspended) = (quota.iter().copied().collect(), None);
            operator
                .set(named.org()?, OrgChange { quotas, suspended })
                .await?;
            report::show(format, &operator.show(named.org()?).await?)
        }
        Command::Suspend(named) | Command::Resume(named) => {
            let (org, suspends) = (named.org()?, matches!(command, Command::Suspend(_)));
            let change = OrgChange {
                suspended: Some(suspends),
                ..OrgChange::default()
            };
            operator.set(org, change).await?;
            report::suspension(format, &operator.show(org).await?)
        }
        Command::Delete { erase, named } => {
            delete::run(session, named.org()?, *erase, format).await
        }
        Command::Export { org, file, .. } => {
            // So that an interrupted export removes its unfinished file.
            let mut stop = StopSignals::catch().context("cannot catch signals")?;
            let exported = tokio::select! {
                exported = transfer::export(session, org, file) => exported?,
                () = stop.next() => anyhow::bail!("interrupted; nothing is exported"),
            };
            report::export(format, &exported.ok_or(HoldsNothing(org.clone()))?, file)
        }
        Command::Import {
            file, org, old_key, ..
        } => {
            let old_key = old_key
                .as_deref()
                .map(existing_keyring)
                .transpose()
                .context("--old-key")?;
            let imported = transfer::import(session, file, org.as_ref(), old_key.as_ref()).await?;
            report::import(format, &imported)
        }
    }
}
