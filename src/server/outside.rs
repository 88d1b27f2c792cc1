//! `--bus-url`: a bus in other processes. Its address is shown only without credentials.

use anyhow::{Context as _, ensure};
use buslane_bus::{Bus, Cluster, Credentials};

use crate::settings::read_text;
use crate::settings::serve::{BusOptions, both_or_neither};

#[derive(Clone)]
pub(crate) struct OutsideBus {
    cluster: Cluster,
    public_seeds: String,
}

impl OutsideBus {
    pub(crate) fn prepare(options: &BusOptions) -> anyhow::Result<Self> {
        let lists = options.bus_url.iter().map(|list| list.reveal("--bus-url"));
        let seeds = lists.collect::<anyhow::Result<Vec<_>>>()?.join(",");
        Self::at(&seeds, options)
    }

    pub(crate) fn at(seeds: &str, options: &BusOptions) -> anyhow::Result<Self> {
        let public_seeds = without_credentials(seeds)?;

        let mut cluster = Cluster::new(seeds);
        cluster.replicas = options.replicas;
        cluster.credentials = credentials(options)?;
        cluster.ca_file.clone_from(&options.bus_tls_ca);
        let identity = both_or_neither(
            ("--bus-tls-cert", &options.bus_tls_cert),
            ("--bus-tls-key", &options.bus_tls_key),
        )?;
        cluster.client_certificate = identity.map(|(chain, key)| (chain.clone(), key.clone()));
        Ok(Self {
            cluster,
            public_seeds,
        })
    }

    pub(crate) fn url(&self) -> String {
        self.public_seeds.clone()
    }

    /// Also refuses a bus whose limits would keep topics from being made, or that a migration is filling.
    pub(crate) async fn dial_to_serve(self) -> anyhow::Result<Bus> {
        let flag = format!("--bus-url {}", self.public_seeds);
        let bus = self.dial().await?;
        bus.jetstream().check_limits().await.context(flag.clone())?;
        crate::transfer::check_no_migration(&bus)
            .await
            .context(flag)?;
        Ok(bus)
    }

    /// For a command. What it makes gets as many copies as the deployment's instances would give it.
    pub(crate) async fn dial_as_deployed(mut self) -> anyhow::Result<Bus> {
        let bus = self.clone().dial().await?;
        self.cluster.replicas = crate::transfer::replicas_in_use(&bus).await?;
        match self.cluster.replicas > bus.replicas() {
            true => self.dial().await,
            false => Ok(bus),
        }
    }

    pub(crate) async fn dial(self) -> anyhow::Result<Bus> {
        let dialled = buslane_bus::dial(self.cluster).await;
        dialled.with_context(|| format!("--bus-url {}", self.public_seeds))
    }
}

fn credentials(options: &BusOptions) -> anyhow::Result<Option<Credentials>> {
    let mut given = Vec::from_iter(options.token()?.map(Credentials::Token));
    if let Some((name, password)) = options.user()? {
        given.push(Credentials::User { name, password });
    }
    if let Some(path) = &options.bus_creds {
        given.push(Credentials::File(read_text(path).context("--bus-creds")?));
    }
    ensure!(
        given.len() <= 1,
        "a cluster is shown one credential; set only one of --bus-token, --bus-user and --bus-creds"
    );
    Ok(given.pop())
}

/// Refuses a list in which a piece of a password could pass for a host, and so be shown or dialled.
fn without_credentials(seeds: &str) -> anyhow::Result<String> {
    let strip = |seed: &str| {
        let (scheme, rest) = match seed.split_once("://") {
            Some(parts) => parts,
            None if seeds.contains('@') => return None,
            None => ("nats", seed),
        };
        let rest = rest.trim_end_matches('/');
        let address = rest.rsplit('@').next()?;
        let is_plain = matches!(scheme, "nats" | "tls")
            && !address.is_empty()
            && !rest.contains(|c: char| "/?#".contains(c) || c.is_whitespace());
        is_plain.then(|| format!("{scheme}://{address}"))
    };
    let public = seeds.split(',').enumerate().map(|(index, seed)| {
        strip(seed.trim()).with_context(|| {
            format!(
                "--bus-url: seed {} is not like nats://host:4222 or tls://user:password@host:4222 \
                 (percent-encode any , / ? # in a password)",
                index + 1
            )
        })
    });
    Ok(public.collect::<anyhow::Result<Vec<_>>>()?.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_shown_without_credentials() {
        let shown = |seeds| without_credentials(seeds).unwrap();
        assert_eq!(shown("a:1, tls://[::1]:2/"), "nats://a:1,tls://[::1]:2");
        assert_eq!(
            shown("nats://me:p@ss@a:1,tls://token@b"),
            "nats://a:1,tls://b"
        );
    }

    #[test]
    fn a_password_never_passes_for_a_host() {
        for seeds in [
            "nats://me:12,34@a",
            "nats://me:12/34@a",
            "nats://12#34@a",
            "nats://12@",
            "a,",
        ] {
            let error = without_credentials(seeds).unwrap_err().to_string();
            assert!(!error.contains("12"), "{error}");
        }
    }
}
