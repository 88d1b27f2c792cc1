//! The file in which a server records its broker port, for the operator's commands.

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

    /// A server whose disk is full must still start, so a failure only costs the commands a flag.
    pub(super) fn record(deployment: &Deployment, url: &str, bus: &Bus) {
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
