//! How a command learns the settings that it must agree with: it asks a running instance over the bus.

use std::collections::BTreeMap;
use std::time::Duration;

use buslane_bus::{Bus, Error, Outgoing, Owner, qualify};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{Gateway, Quota, Quotas};

const SUBJECT: &str = "buslane.operator.settings";
const WAIT: Duration = Duration::from_secs(5);

type Limits = BTreeMap<String, Option<u64>>;

#[derive(Serialize, Deserialize)]
struct Answer {
    replicas: u8,
    defaults: Limits,
    orgs: BTreeMap<String, Limits>,
}

/// What a running instance was configured with.
pub struct Configured {
    /// The copies of each new stream.
    pub replicas: u8,
    /// Without those that are stored on the bus.
    pub quotas: Quotas,
}

/// Has this instance answer [`ask_for_settings`] until `shutdown`.
pub async fn tell_settings(gateway: Gateway, shutdown: CancellationToken) -> Result<(), Error> {
    let (bus, subject) = (gateway.operator().bus, qualify(Owner::Platform, SUBJECT)?);
    let mut requests = bus.subscribe(&subject, Some("instances")).await?;
    tokio::spawn(shutdown.run_until_cancelled_owned(async move {
        while let Some(request) = requests.recv().await {
            let by_name = |limits: &BTreeMap<Quota, Option<u64>>| {
                Limits::from_iter(
                    limits
                        .iter()
                        .map(|(quota, most)| (quota.name().into(), *most)),
                )
            };
            let quotas = gateway.operator().quotas;
            let orgs = quotas.orgs.iter();
            let answer = Answer {
                replicas: bus.replicas(),
                defaults: by_name(&quotas.defaults),
                orgs: orgs
                    .map(|(org, own)| (org.to_string(), by_name(own)))
                    .collect(),
            };
            let answer = serde_json::to_vec(&answer).unwrap_or_default();
            if let Err(error) = bus.respond(&request, answer).await {
                tracing::warn!(%error, "cannot tell a command the settings");
            }
        }
    }));
    Ok(())
}

/// `None` if no instance is running on `bus`.
pub async fn ask_for_settings(bus: &Bus) -> Result<Option<Configured>, Error> {
    let request = Outgoing::new(qualify(Owner::Platform, SUBJECT)?, Bytes::new());
    let reply = match bus.request(request, WAIT).await {
        Err(Error::NoResponders) => return Ok(None),
        reply => reply?,
    };
    let answer: Answer = serde_json::from_slice(&reply.payload).map_err(|_| Error::Unreadable)?;
    let by_quota = |limits: Limits| {
        let known = |(name, most): (String, _)| Some((Quota::named(&name)?, most));
        BTreeMap::from_iter(limits.into_iter().filter_map(known))
    };
    let named = |(org, own): (String, _)| Some((buslane_bus::org(&org).ok()?, by_quota(own)));
    let quotas = Quotas {
        defaults: by_quota(answer.defaults),
        orgs: answer.orgs.into_iter().filter_map(named).collect(),
    };
    let replicas = answer.replicas;
    Ok(Some(Configured { replicas, quotas }))
}
