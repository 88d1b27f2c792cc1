//! `buslane store`, `backup` and `restore`: the commands that work on a data directory's files.
//!
//! Each that writes builds a new data directory under a temporary name and renames it when it is
//! whole, so an interrupted one leaves nothing that could be mistaken for a result.

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use buslane_node::maintenance::{self, Report};

use crate::settings::{Deployment, KEY_FILE, STORE_DIRECTORY};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read the whole store and report any damage; the server must be stopped
    Check {
        #[command(flatten)]
        deployment: Deployment,
    },
    /// Save all that can be read into a new data directory, and report what is lost
    Repair(Destination),
}

#[derive(clap::Args)]
pub(super) struct Destination {
    /// The directory to create
    #[arg(value_name = "NEW_DIR")]
    destination: PathBuf,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// A directory that `buslane backup` made
    #[arg(value_name = "BACKUP_DIR")]
    backup: PathBuf,
    #[command(flatten)]
    deployment: Deployment,
}

pub(super) fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::Check { deployment } => {
            let report = maintenance::check(&deployment.store_directory())?;
            print(&describe(&report))?;
            ensure!(
                report.is_sound(),
                "the store is damaged; `buslane store repair NEW_DIR` saves what can be read"
            );
            Ok(())
        }
        Command::Repair(Destination {
            destination,
            deployment,
        }) => {
            let report = create(destination, &deployment.signing_key_path(), |store| {
                Ok(maintenance::repair(&deployment.store_directory(), store)?)
            })?;
            let (found, place) = (describe(&report), destination.display());
            print(&format!(
                "{found}\nSaved to {place}. Serve it with --data-dir {place}"
            ))
        }
    }
}

pub(super) fn back_up(options: &Destination) -> anyhow::Result<()> {
    let deployment = &options.deployment;
    let key = deployment.signing_key_path();
    let (report, size) = create(&options.destination, &key, |store| {
        let size = maintenance::back_up(&deployment.store_directory(), store)?;
        Ok((maintenance::check(store)?, size))
    })?;
    let (found, place) = (describe(&report), options.destination.display());
    print(&format!("{found}\nCopied {size} bytes to {place}"))?;
    ensure!(
        report.is_sound(),
        "the store is damaged, and so is its copy"
    );
    Ok(())
}

pub(super) fn restore(options: &Restore) -> anyhow::Result<()> {
    let (source, destination) = (
        options.backup.join(STORE_DIRECTORY),
        &options.deployment.data_dir,
    );
    let report = maintenance::check(&source)?;
    if !report.is_sound() {
        print(&describe(&report))?;
        let backup = options.backup.display();
        bail!(
            "the backup is damaged; `buslane store repair --data-dir {backup} NEW_DIR` saves what can be read"
        );
    }
    create(destination, &options.backup.join(KEY_FILE), |store| {
        Ok(maintenance::back_up(&source, store)?)
    })?;
    print(&format!(
        "{}\nRestored to {}",
        describe(&report),
        destination.display()
    ))
}

/// Makes a data directory from a copy of `key`, if that exists, and the store that `fill` writes.
fn create<T>(
    destination: &Path,
    key: &Path,
    fill: impl FnOnce(&Path) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let explain = || format!("cannot create {}", destination.display());
    let is_used = fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        !is_used,
        "{} is not empty, and is never overwritten",
        destination.display()
    );
    // Inside the destination, since that may be a mount point or the only place to write to.
    let partial = destination.join("store.partial");
    let mut builder = fs::DirBuilder::new();
    (builder.recursive(true).mode(0o700).create(&partial)).with_context(explain)?;
    let outcome = fill(&partial).inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
    if key.exists() {
        let copy = destination.join(KEY_FILE);
        (fs::copy(key, &copy).and_then(|_| File::open(&copy)?.sync_all()))
            .with_context(|| format!("cannot copy {}", key.display()))?;
    }
    fs::rename(&partial, destination.join(STORE_DIRECTORY)).with_context(explain)?;
    (File::open(destination).and_then(|directory| directory.sync_all())).with_context(explain)?;
    Ok(outcome)
}

fn describe(report: &Report) -> String {
    let mut lines = Vec::new();
    lines.extend(report.damage.iter().map(|what| format!("damaged: {what}")));
    for (stream, runs) in &report.lost {
        let runs = runs.iter().map(|run| match run.start() == run.end() {
            true => run.start().to_string(),
            false => format!("{}-{}", run.start(), run.end()),
        });
        let runs = runs.collect::<Vec<_>>().join(", ");
        lines.push(format!(
            "lost: stream {}, sequence {runs}",
            stream.escape_debug()
        ));
    }
    for stream in &report.adopted {
        lines.push(format!(
            "lost: a stream's name and settings; a repair calls it {stream}"
        ));
    }
    if report.has_lost_changes {
        lines.push(
            "lost: part of the log. After a repair deleted messages may be back, and consumers \
             deliver again from their ack floor"
                .to_owned(),
        );
    }
    let verdict = if report.is_sound() {
        "Sound"
    } else {
        "Readable"
    };
    lines.push(format!(
        "{verdict}: {} streams, {} consumers, {} messages",
        report.streams, report.consumers, report.messages
    ));
    lines.join("\n")
}

fn print(text: &str) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{text}").context("cannot print the report")
}
