//! The settings of `serve`, checked as far as they can be without a port, the store or the bus.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context as _, bail, ensure};
use buslane_gateway::identity::Keyring;
use buslane_queue::Backend;

use super::embedded::EmbeddedBus;
use super::tls::Identity;
use super::{OutsideBus, socket};
use crate::settings::Sections;
use crate::settings::serve::Options;

pub(super) struct Plan {
    pub(super) bus: BusPlan,
    pub(super) backends: BTreeMap<String, Backend>,
    /// That of every tenant port.
    pub(super) identity: Option<Identity>,
    /// `None` if the start has to make it.
    pub(super) keyring: Option<Keyring>,
    pub(super) api_address: SocketAddr,
    pub(super) ops_address: SocketAddr,
}

/// The one bus of this process, not yet opened.
pub(super) enum BusPlan {
    Embedded(EmbeddedBus),
    Outside(OutsideBus),
}

impl Plan {
    /// Takes the backends out of `sections`.
    pub(super) async fn check(options: &Options, sections: &mut Sections) -> anyhow::Result<Self> {
        let Options {
            http, nats, kafka, ..
        } = options;
        let bus = if options.bus.bus_url.is_empty() {
            BusPlan::Embedded(EmbeddedBus::prepare(options).await?)
        } else {
            ensure!(
                options.deployment.signing_key.is_some(),
                "--bus-url needs --signing-key FILE, which all instances on that bus must share"
            );
            BusPlan::Outside(OutsideBus::prepare(&options.bus)?)
        };
        let backends = crate::settings::backends(std::mem::take(&mut sections.backends))?;
        let identity = Identity::read("--", &http.tls_cert, &http.tls_key)?;
        ensure!(
            !nats.nats_tls_first || (identity.is_some() && nats.nats_port.is_some()),
            "--nats-tls-first needs --nats-port, --tls-cert and --tls-key"
        );
        ensure!(
            kafka.kafka_advertise.is_none() || kafka.kafka_port.is_some(),
            "--kafka-advertise needs --kafka-port"
        );
        check_ports_differ(options)?;
        let directory = &options.deployment.data_dir;
        ensure!(
            directory.is_dir() || !directory.exists() || matches!(bus, BusPlan::Outside(_)),
            "--data-dir: {} is not a directory",
            directory.display()
        );
        let has_key = options.deployment.signing_key_path().exists();
        Ok(Self {
            bus,
            backends,
            identity,
            keyring: has_key.then(|| open_keyring(options)).transpose()?,
            api_address: socket::resolve("--", &http.host, http.port).await?,
            ops_address: socket::resolve("--ops-", &http.ops_host, http.ops_port).await?,
        })
    }

    /// That of the tenant ports, and that of the broker port.
    pub(super) fn identities(&self) -> [Option<Identity>; 2] {
        let broker = match &self.bus {
            BusPlan::Embedded(embedded) => embedded.identity.clone(),
            BusPlan::Outside(_) => None,
        };
        [self.identity.clone(), broker]
    }
}

pub(super) fn open_keyring(options: &Options) -> anyhow::Result<Keyring> {
    let flag = match options.deployment.signing_key {
        Some(_) => "--signing-key",
        None => "--data-dir",
    };
    Keyring::open(&options.deployment.signing_key_path()).context(flag)
}

/// The ports of one host, of which 0 is a free one.
fn check_ports_differ(options: &Options) -> anyhow::Result<()> {
    let Options { http, bus, .. } = options;
    let ports = [
        ("--port", &http.host, Some(http.port)),
        ("--nats-port", &http.host, options.nats.nats_port),
        ("--kafka-port", &http.host, options.kafka.kafka_port),
        ("--ops-port", &http.ops_host, Some(http.ops_port)),
        (
            "--bus-port",
            &bus.bus_host,
            bus.bus_url.is_empty().then_some(bus.bus_port),
        ),
    ];
    let mut taken = BTreeMap::new();
    for (flag, host, port) in ports {
        if let Some(port @ 1..) = port
            && let Some(other) = taken.insert((host, port), flag)
        {
            bail!("{other} and {flag} are both {port}");
        }
    }
    Ok(())
}
