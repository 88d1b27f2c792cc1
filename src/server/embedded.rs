//! This process's own node, and the guard on its broker port.
//!
//! The broker port reaches every org's data, so it never listens beyond loopback without a
//! credential unless the operator has said so.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use buslane_node::{Config, Credential, ListenOptions, Node};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::socket;
use super::tls::Identity;
use crate::settings::serve::Options;

pub(super) struct EmbeddedBus {
    config: Config,
    address: SocketAddr,
    guard: ListenOptions,
    pub(super) identity: Option<Identity>,
}

impl EmbeddedBus {
    /// Checks the settings.
    pub(super) async fn prepare(options: &Options) -> anyhow::Result<Self> {
        let bus = &options.bus;
        for (flag, is_set) in [
            ("--replicas", bus.replicas > 1),
            ("--bus-creds", bus.bus_creds.is_some()),
            ("--bus-tls-ca", bus.bus_tls_ca.is_some()),
        ] {
            ensure!(
                !is_set,
                "{flag} needs --bus-url: it is for an outside cluster"
            );
        }

        let mut guard = ListenOptions::default();
        let identity = Identity::read("--bus-", &bus.bus_tls_cert, &bus.bus_tls_key)?;
        guard.tls = identity.as_ref().map(Identity::server_config).transpose()?;
        guard
            .credentials
            .extend(bus.token()?.map(Credential::Token));
        if let Some((name, password)) = bus.user()? {
            guard.credentials.push(Credential::User { name, password });
        }
        let address = socket::resolve("--bus-", &bus.bus_host, bus.bus_port).await?;
        if !address.ip().to_canonical().is_loopback() && guard.credentials.is_empty() {
            ensure!(
                bus.bus_allow_anonymous,
                "--bus-host: the broker port on {address} would give every org's data to whoever \
                 reaches it; set --bus-token, or --bus-user and --bus-password, or --bus-allow-anonymous"
            );
            tracing::warn!(%address, "the broker port admits anyone who can reach it");
        }

        let mut config = Config::new(options.deployment.store_directory());
        config.max_payload = usize::try_from(bus.max_payload)?;
        config.max_memory = bus.max_memory;
        config.max_disk = bus.max_disk;
        config.server_name.clone_from(&bus.server_name);
        config.check()?;
        Ok(Self {
            config,
            address,
            guard,
            identity,
        })
    }

    /// Takes the broker port.
    pub(super) fn listen(&self) -> anyhow::Result<TcpListener> {
        socket::listen("--bus-", self.address)
    }

    /// Opens the store, which may take a while, and then lets clients in. Also returns their URL.
    pub(super) async fn start(
        mut self,
        listener: TcpListener,
        (max_connections, descriptors): (usize, Arc<Semaphore>),
    ) -> anyhow::Result<(Node, String)> {
        let scheme = if self.guard.tls.is_some() {
            "tls"
        } else {
            "nats"
        };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        self.guard.descriptors = Some(descriptors);
        self.config.max_connections = self.config.max_connections.min(max_connections);
        let directory = self.config.directory.clone();
        let started = tokio::task::spawn_blocking(|| Node::start(self.config)).await?;
        let node = started.with_context(|| format!("cannot start on {}", directory.display()))?;
        node.listen(listener, self.guard);
        Ok((node, url))
    }
}
