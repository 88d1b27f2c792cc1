//! Settings of a NATS server or account that keep buslane from making its own streams.

use std::collections::HashMap;
use std::time::Duration;

use buslane_wire::jetstream::{AccountLimits, ErrorCode, StreamConfig, StreamInfo};
use serde::Deserialize;
use tokio::time::timeout;

use super::{JetStream, api_request, bare_request};
use crate::port::random_word;
use crate::refusal::is_duplicate_window_limit;
use crate::{DialError, Error};

/// A cluster without a leader cannot be asked, and is no reason not to start.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The window of a topic with the default settings, and so of every dead-letter topic.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
const NO_JETSTREAM: ErrorCode = ErrorCode(10039);

#[derive(Deserialize)]
struct Account {
    #[serde(default)]
    limits: AccountLimits,
    /// If there are any, they stand in for `limits`: `R3` for streams with three replicas.
    #[serde(default)]
    tiers: HashMap<String, Tier>,
}

#[derive(Deserialize)]
struct Tier {
    limits: AccountLimits,
}

impl Account {
    /// The limits for streams with this many replicas, or the setting that forbids buslane's.
    fn limits(&self, replicas: u8) -> Result<&AccountLimits, String> {
        let limits = match self.tiers.get(&format!("R{replicas}")) {
            Some(tier) => &tier.limits,
            None if self.tiers.is_empty() => &self.limits,
            None => {
                return Err(format!(
                    "the account's tiered limits have no tier R{replicas}"
                ));
            }
        };
        if limits.max_bytes_required {
            return Err("the account sets max_bytes_required, but topics and buckets are streams without max_bytes".to_owned());
        }
        Ok(limits)
    }
}

impl JetStream {
    /// Fails if a setting of the bus would refuse every topic, and names it. Limits that can be
    /// reached later are logged. It changes nothing on the bus.
    pub async fn check_limits(&self) -> Result<(), DialError> {
        if self.bus.nats_hints().is_none() {
            return Ok(());
        }
        match timeout(CHECK_TIMEOUT, self.unsuitable_setting()).await {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(setting))) => return Err(DialError::Unsuitable(setting)),
            Ok(Err(error)) => tracing::warn!("cannot check the limits of the bus: {error}"),
            Err(_) => tracing::warn!("cannot check the limits of the bus: no answer in time"),
        }
        Ok(())
    }

    async fn unsuitable_setting(&self) -> Result<Option<String>, Error> {
        let account: Account = match self.read(bare_request(format_args!("INFO"))).await {
            Err(error) if error.code() == Some(NO_JETSTREAM) => {
                return Ok(Some("JetStream is not enabled for the account".to_owned()));
            }
            account => account?,
        };
        let limits = match account.limits(self.bus.replicas()) {
            Ok(limits) => limits,
            Err(setting) => return Ok(Some(setting)),
        };
        for (setting, limit, what) in [
            (
                "max_streams",
                limits.max_streams,
                "the topics, buckets and streams of all orgs",
            ),
            (
                "max_consumers",
                limits.max_consumers,
                "the groups of a topic",
            ),
        ] {
            if limit > 0 {
                tracing::warn!("the account's {setting} of {limit} limits {what}");
            }
        }
        self.duplicate_window_limit().await
    }

    /// No request shows this limit. But the server checks an update's config before it looks for
    /// the stream, so updating one that does not exist finds it out.
    async fn duplicate_window_limit(&self) -> Result<Option<String>, Error> {
        let name = format!("buslane-check-{}", random_word()?);
        let config = StreamConfig {
            name: name.clone(),
            num_replicas: self.bus.replicas().into(),
            duplicate_window: DUPLICATE_WINDOW.into(),
            ..StreamConfig::default()
        };
        let request = api_request(format_args!("STREAM.UPDATE.{name}"), &config)?;
        match self.read::<StreamInfo>(request).await {
            Err(Error::Refused(refused)) if is_duplicate_window_limit(&refused) => Ok(Some(
                "its duplicate_window limit is below the 2m that topics need".to_owned(),
            )),
            Err(error) if error.code() != Some(ErrorCode::STREAM_NOT_FOUND) => Err(error),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tier_for_the_replica_count_decides() {
        let account = r#"{"limits":{},"tiers":{
            "R1":{"limits":{"max_streams":7}},"R3":{"limits":{"max_bytes_required":true}}}}"#;
        let account: Account = serde_json::from_str(account).expect("readable");
        assert_eq!(account.limits(1).map(|limits| limits.max_streams), Ok(7));
        assert!(
            account
                .limits(3)
                .is_err_and(|why| why.contains("max_bytes_required"))
        );
        assert!(account.limits(5).is_err_and(|why| why.contains("R5")));
    }
}
