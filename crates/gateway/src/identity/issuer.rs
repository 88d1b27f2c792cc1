//! Issuers: whose tokens count, and for which audiences and orgs.
//!
//! No limit has a permissive default. An issuer that does not state them stops start-up.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::built_in::BuiltIn;
use super::claims::{OrgSource, Rules};
use super::key_source::KeySource;

const AUDIENCE_CLAIM: &str = "/aud";

/// An outside issuer, as the configuration file describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct IssuerConfig {
    /// The exact `iss` claim of its tokens.
    pub issuer: String,
    /// Where it publishes its keys.
    pub jwks_url: Option<String>,
    /// A file with its keys, instead of `jwks_url`.
    pub jwks_file: Option<PathBuf>,
    /// A token's `aud` claim must hold one of these.
    #[serde(default)]
    pub audiences: Vec<String>,
    /// A JSON pointer to the claim that takes the place of `aud`.
    pub audience_claim: Option<String>,
    /// The orgs it may speak for, or `["*"]` for all. A fixed `org` implies it.
    #[serde(default)]
    pub orgs: Vec<String>,
    /// A JSON pointer to the claim that holds the org.
    pub org_claim: Option<String>,
    /// The one org of all its tokens, instead of `org_claim`.
    pub org: Option<String>,
}

/// An issuer that cannot be used as configured.
#[derive(Debug, thiserror::Error)]
#[error("issuer {issuer:?}: {problem}")]
pub struct IssuerError {
    issuer: String,
    problem: String,
}

impl IssuerConfig {
    pub(super) fn error(&self, problem: impl Into<String>) -> IssuerError {
        IssuerError {
            issuer: self.issuer.clone(),
            problem: problem.into(),
        }
    }

    fn rules(&self) -> Result<Rules, IssuerError> {
        if self.issuer.is_empty() {
            return Err(self.error("issuer must be the iss claim of its tokens"));
        }
        if self.audiences.is_empty()
            || self
                .audiences
                .iter()
                .any(|aud| aud.is_empty() || aud == "*")
        {
            return Err(self.error("audiences must list the exact aud claims to accept"));
        }
        let audience_claim = self.audience_claim.as_deref().unwrap_or(AUDIENCE_CLAIM);
        if !audience_claim.starts_with('/') {
            return Err(
                self.error(r#"audience_claim must be a JSON pointer, such as "/client_id""#)
            );
        }
        if self.orgs.is_empty() && self.org.is_none() {
            return Err(self.error(r#"orgs must list the orgs it may speak for, or be ["*"]"#));
        }
        let listed = (!self.orgs.is_empty() && self.orgs != ["*"]).then_some(&self.orgs);
        let in_list = listed.into_iter().flatten().map(|name| ("orgs", name));
        for (key, name) in in_list.chain(self.org.iter().map(|name| ("org", name))) {
            let checked = buslane_bus::org(name);
            checked.map_err(|rule| self.error(format!("{key}: {name:?}: {rule}")))?;
        }
        let org_source = match (&self.org_claim, &self.org) {
            (Some(_), Some(_)) => return Err(self.error("set org_claim or org, not both")),
            (Some(pointer), None) if !pointer.starts_with('/') => {
                return Err(self.error(r#"org_claim must be a JSON pointer, such as "/org_id""#));
            }
            (None, Some(org)) if listed.is_some_and(|orgs| !orgs.contains(org)) => {
                return Err(self.error("its fixed org is not among its orgs"));
            }
            (Some(pointer), None) => OrgSource::Pointer(pointer.clone()),
            (None, Some(org)) => OrgSource::Fixed(org.clone()),
            (None, None) => OrgSource::Standard,
        };
        Ok(Rules {
            audiences: Some(self.audiences.clone()),
            audience_claim: audience_claim.to_owned(),
            orgs: listed.map(|orgs| orgs.iter().cloned().collect()),
            org_source,
        })
    }
}

/// The configured issuers, by name.
#[derive(Clone, Default)]
pub struct Issuers(HashMap<String, (IssuerConfig, Arc<Issuer>)>);

impl Issuers {
    /// Refuses what starting with these would.
    pub async fn check(configured: Vec<IssuerConfig>) -> Result<(), IssuerError> {
        let changes = super::KeyChanges::default();
        Self::default()
            .changed_to(configured, &changes)
            .await
            .map(drop)
    }

    pub(super) async fn changed_to(
        &self,
        configured: Vec<IssuerConfig>,
        changes: &super::KeyChanges,
    ) -> Result<Self, IssuerError> {
        let mut issuers = HashMap::new();
        for config in configured {
            if issuers.contains_key(&config.issuer) || config.issuer == super::keyring::ISSUER {
                return Err(config.error("another issuer already has this name"));
            }
            let issuer = match self.0.get(&config.issuer) {
                Some((old, issuer)) if *old == config && config.jwks_url.is_some() => {
                    issuer.clone()
                }
                _ => Issuer::configured(&config, changes.clone()).await?.into(),
            };
            issuers.insert(config.issuer.clone(), (config, issuer));
        }
        Ok(Self(issuers))
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Issuer>> {
        self.0.get(name).map(|(_, issuer)| issuer.clone())
    }
}

pub(super) struct Issuer {
    pub(super) keys: KeySource,
    pub(super) rules: Rules,
}

impl Issuer {
    /// The built-in issuer signs for nobody else, so it needs no audience, and speaks for all orgs.
    pub(super) fn built_in(keys: Arc<BuiltIn>) -> Self {
        Self {
            keys: KeySource::BuiltIn(keys),
            rules: Rules {
                audiences: None,
                audience_claim: AUDIENCE_CLAIM.to_owned(),
                orgs: None,
                org_source: OrgSource::Standard,
            },
        }
    }

    async fn configured(
        config: &IssuerConfig,
        changes: super::KeyChanges,
    ) -> Result<Self, IssuerError> {
        let rules = config.rules()?;
        let keys = match (&config.jwks_url, &config.jwks_file) {
            (Some(url), None) => KeySource::url(&config.issuer, url, changes),
            (None, Some(path)) => KeySource::file(&config.issuer, path, changes).await,
            _ => Err("set exactly one of jwks_url and jwks_file".into()),
        };
        let keys = keys.map_err(|problem| config.error(problem))?;
        Ok(Self { keys, rules })
    }
}
