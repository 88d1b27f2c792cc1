//! Taking up changed settings without a restart.
//!
//! Invariant: everything is read and checked before anything is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use buslane_api::Cors;
use buslane_api::operator::Reloaded;
use buslane_gateway::identity::Authenticator;
use buslane_gateway::{Gateway, Quota, Quotas};
use buslane_queue::{Allowance, Triggers};

use super::plan::Plan;
use super::process::Logging;
use super::tls::Identity;
use crate::settings::serve::Options;
use crate::settings::{Places, Sections};

const ALWAYS: [&str; 3] = ["allow_target", "cors_origins", "log_level"];
/// These too, on a listener that speaks TLS before and after.
const CERTIFICATES: [[&str; 2]; 2] = [["tls_cert", "tls_key"], ["bus_tls_cert", "bus_tls_key"]];

/// Reads the command line, the environment and the file again.
pub(crate) type Reread = Box<dyn Fn() -> anyhow::Result<(Options, Sections, Places)> + Send + Sync>;

pub(super) struct Reloader {
    pub(super) reread: Reread,
    /// Those that the server started with.
    pub(super) values: BTreeMap<String, Vec<OsString>>,
    pub(super) logging: Logging,
    pub(super) identities: [Option<Identity>; 2],
    pub(super) shares: ConnectionShares,
    pub(super) gateway: Gateway,
    pub(super) authenticator: Authenticator,
    pub(super) triggers: Triggers,
    pub(super) cors: Cors,
    /// Held during a reload.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl Reloader {
    /// Also logs the outcome.
    pub(super) async fn reload(&self) -> Result<Reloaded, String> {
        let _turn = self.turn.lock().await;
        let outcome = async {
            let (options, sections, places) = (self.reread)()?;
            let applying = self.apply(&options, sections);
            applying.await.map_err(|error| places.locate(error))
        };
        let needs_restart = outcome.await.map_err(|error| {
            tracing::error!("the settings are not reloaded: {error:#}");
            format!("{error:#}")
        })?;
        tracing::info!("the settings are reloaded");
        if !needs_restart.is_empty() {
            let settings = needs_restart.join(", ");
            tracing::warn!(settings, "these have changed, and need a restart");
        }
        Ok(Reloaded { needs_restart })
    }

    async fn apply(
        &self,
        options: &Options,
        mut sections: Sections,
    ) -> anyhow::Result<Vec<String>> {
        let plan = Plan::check(options, &mut sections).await?;
        let issuers = self.authenticator.read_issuers(sections.issuers).await?;
        self.logging.set_filter(&options.log_level)?;

        let mut applied = Vec::from(ALWAYS);
        let identities = self.identities.iter().zip(plan.identities());
        for (pair, names) in identities.zip(CERTIFICATES) {
            if let (Some(old), Some(new)) = pair {
                old.replace(&new);
                applied.extend(names);
            }
        }
        self.authenticator.trust(issuers);
        self.gateway.set_quotas(self.shares.limit(sections.quotas));
        (self.triggers).allow(allowances(options, sections.trigger_targets));
        self.cors.replace(options.http.cors_origins.iter().cloned());

        let names = BTreeSet::from_iter(self.values.keys().chain(sections.values.keys()));
        let is_pending = |name: &&String| {
            !applied.contains(&name.as_str())
                && self.values.get(*name) != sections.values.get(*name)
        };
        Ok(names.into_iter().filter(is_pending).cloned().collect())
    }
}

/// The addresses beyond public ones that triggers may call.
pub(super) fn allowances(options: &Options, tables: Vec<Allowance>) -> Vec<Allowance> {
    let for_all = options.allow_target.iter().copied().map(Allowance::for_all);
    for_all.chain(tables).collect()
}

/// What decides how many of the server's connections one org may hold.
#[derive(Clone, Copy)]
pub(super) struct ConnectionShares {
    pub(super) max_connections: usize,
    pub(super) nats_cost: u32,
}

impl ConnectionShares {
    /// Unless the operator says otherwise, one org cannot hold every connection in either way.
    pub(super) fn limit(self, mut quotas: Quotas) -> Quotas {
        for (quota, parts) in [
            (Quota::ParkedRequests, 2),
            (Quota::NatsConnections, 4 * self.nats_cost),
        ] {
            let share = (self.max_connections as u64).div_ceil(parts.into());
            let most = quota.built_in_limit().map(|most| most.min(share));
            quotas.defaults.entry(quota).or_insert(most);
        }
        quotas
    }
}
