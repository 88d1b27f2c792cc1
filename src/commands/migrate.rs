//! `buslane migrate`: from a data directory to a cluster. `docs/scaling.md` describes it.

use anyhow::{Context as _, ensure};
use buslane_node::Node;

use super::attach::Attachment;
use crate::output::{self, Format, shell_word};
use crate::server::OutsideBus;
use crate::transfer::{self, Migrated};

#[derive(clap::Args)]
#[group(id = "migrate")]
pub(super) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    attachment: Attachment,
}

pub(super) fn run(Options { json, attachment }: &Options) -> anyhow::Result<()> {
    ensure!(
        !attachment.bus.bus_url.is_empty(),
        "give the cluster to move to as --bus-url"
    );
    let cluster = OutsideBus::prepare(&attachment.bus)?;
    let mut config = attachment.node_config()?;
    config.is_read_only = true;
    let (directory, url) = (config.directory.clone(), cluster.url());
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let migrated = runtime.block_on(async {
        let node = Node::start(config).context("cannot read the store; is its server stopped?")?;
        let moving = async {
            let (source, target) = (
                buslane_bus::dial(node.handle()).await?,
                cluster.dial().await?,
            );
            transfer::migrate(&source, &directory, &target).await
        };
        let outcome = moving.await;
        node.shutdown().await;
        outcome
    })?;
    migrated.notes.iter().for_each(output::note);
    // With the data directory, the server marks its store as left behind.
    output::note(format_args!(
        "Serve it with: buslane serve --bus-url {url} --replicas {} --data-dir {} --signing-key {}",
        attachment.bus.replicas,
        shell_word(&attachment.deployment.data_dir),
        shell_word(&attachment.deployment.signing_key_path())
    ));
    let Migrated {
        orgs,
        streams,
        messages,
        ..
    } = migrated;
    let format = if *json { Format::Json } else { Format::Text };
    format.answer(
        &migrated,
        format_args!("migrated orgs={orgs} streams={streams} messages={messages}"),
    )
}
