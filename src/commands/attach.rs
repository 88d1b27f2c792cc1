//! How an operator's command reaches a deployment's bus, whether or not a server is running.
//!
//! With `--bus-url` it dials that. Otherwise it opens the store itself, or, if a server has that
//! locked, dials the broker port that the server recorded in the data directory.

use std::fs::DirBuilder;
use std::io::Write as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use anyhow::{Context as _, ensure};
use buslane_api::identity::Keyring;
use buslane_bus::Bus;
use buslane_node::{Config, Node};

use crate::server::{BrokerAddress, OutsideBus};
use crate::settings::Deployment;
use crate::settings::serve::BusOptions;

/// Flags that are read from a server's settings, but that nobody needs to give here.
const SERVING_ONLY: [&str; 7] = [
    "bus_host",
    "bus_port",
    "bus_allow_anonymous",
    "server_name",
    "max_payload",
    "max_memory",
    "max_disk",
];

/// The flags that lead to a deployment's bus.
#[derive(clap::Args)]
#[command(mut_args = |arg: clap::Arg| {
    let is_hidden = SERVING_ONLY.contains(&arg.get_id().as_str());
    arg.hide(is_hidden)
})]
pub(super) struct Attachment {
    #[command(flatten)]
    pub(super) deployment: Deployment,
    #[command(flatten)]
    pub(super) bus: BusOptions,
}

impl Attachment {
    pub(super) fn run<T>(
        &self,
        work: impl AsyncFnOnce(Bus) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
        runtime.block_on(async {
            if !self.bus.bus_url.is_empty() {
                return work(OutsideBus::prepare(&self.bus)?.dial_as_deployed().await?).await;
            }
            BrokerAddress::check_not_moved(&self.deployment)?;
            match Node::start(self.node_config()?) {
                Ok(node) => {
                    // Otherwise a store left over from before a move to a cluster passes for the bus.
                    let directory = self.deployment.data_dir.display();
                    writeln!(
                        std::io::stderr(),
                        "No server is running on {directory}; using its store."
                    )
                    .ok();
                    let outcome = work(buslane_bus::dial(node.handle()).await?).await;
                    node.shutdown().await;
                    outcome
                }
                Err(error) => {
                    let context = || format!("{error}, and no server on it can be reached");
                    work(self.dial_server().await.with_context(context)?).await
                }
            }
        })
    }

    /// For a node on the store, which must exist.
    pub(super) fn node_config(&self) -> anyhow::Result<Config> {
        let directory = self.deployment.store_directory();
        ensure!(
            directory.is_dir(),
            "there is no store in {}; give the server's --data-dir, --bus-url or --config",
            self.deployment.data_dir.display()
        );
        let mut config = Config::new(directory);
        config.max_payload = usize::try_from(self.bus.max_payload)?;
        config.max_memory = self.bus.max_memory;
        config.max_disk = self.bus.max_disk;
        Ok(config)
    }

    /// For a deployment that has never been served.
    pub(super) fn create_store(&self) -> anyhow::Result<()> {
        let directory = self.deployment.store_directory();
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory);
        created.with_context(|| format!("cannot make {}", directory.display()))
    }

    pub(super) fn keyring(&self) -> anyhow::Result<Keyring> {
        existing_keyring(&self.deployment.signing_key_path())
    }

    async fn dial_server(&self) -> anyhow::Result<Bus> {
        let address = BrokerAddress::read(&self.deployment)?;
        let bus = OutsideBus::at(&address.url, &self.bus)?.dial().await?;
        ensure!(
            bus.info().id == address.server_id,
            "{} is another server now",
            address.url
        );
        Ok(bus)
    }
}

/// A new key would read none of a deployment's secrets.
pub(super) fn existing_keyring(path: &Path) -> anyhow::Result<Keyring> {
    ensure!(
        path.exists(),
        "there is no signing key {}; give the server's --data-dir, --signing-key or --config",
        path.display()
    );
    Ok(Keyring::open(path)?)
}
