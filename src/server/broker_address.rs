//! The files in which a server records where its bus is, for the operator's commands.

use std::fs;
use std::path::PathBuf;

use buslane_bus::Bus;
use serde::{Deserialize, Serialize};

use crate::settings::Deployment;

/// The file outlives its server, so the id tells whether the port is still that server's.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrokerAddress {
    pub(crate) url: String,
    pub(crate) server_id: String,
}

impl BrokerAddress {
    pub(crate) fn read(deployment: &Deployment) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path(deployment))?)?)
    }

    /// Refuses a store whose last server ran on a cluster instead.
    pub(crate) fn check_not_moved(deployment: &Deployment) -> anyhow::Result<()> {
        match fs::read_to_string(cluster_path(deployment)) {
            Ok(url) => anyhow::bail!(
                "the server of {} last ran on a cluster, so its store is out of date; give --bus-url {}",
                deployment.data_dir.display(),
                url.trim()
            ),
            Err(_) => Ok(()),
        }
    }

    /// Only beside a store, which would otherwise pass for the bus.
    pub(super) fn record_cluster(deployment: &Deployment, url: &str) {
        if deployment.store_directory().is_dir()
            && let Err(error) = fs::write(cluster_path(deployment), format!("{url}\n"))
        {
            tracing::warn!(%error, "cannot note that the data directory's store is out of date");
        }
    }

    /// A server whose disk is full must still start, so a failure only costs the commands a flag.
    pub(super) fn record(deployment: &Deployment, url: &str, bus: &Bus) {
        fs::remove_file(cluster_path(deployment)).ok();
        let address = Self {
            url: url.to_owned(),
            server_id: bus.info().id,
        };
        let write = || fs::write(path(deployment), serde_json::to_vec(&address)?);
        if let Err(error) = write() {
            tracing::warn!(%error, "cannot note the broker port; `token revoke` and `org delete` need --bus-url");
        }
    }
}

fn path(deployment: &Deployment) -> PathBuf {
    deployment.data_dir.join("broker-port.json")
}

fn cluster_path(deployment: &Deployment) -> PathBuf {
    deployment.data_dir.join("cluster-url")
}
