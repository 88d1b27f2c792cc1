//! Which server a command talks to, and as whom.

use std::ffi::OsString;
use std::fs;

use anyhow::bail;
use buslane_bus::Org;
use reqwest::Url;

use super::api::Api;
use super::credential::Credential;
use super::failure::UsageError;
use crate::output::Format;
use crate::settings::{Deployment, Secret, variable};

const DEFAULT_URL: &str = "http://127.0.0.1:8000";

#[derive(clap::Args)]
#[command(mut_args = |flag| flag.global(true).help_heading("Common options"))]
pub(super) struct Connection {
    /// The server's API, or BUSLANE_URL [default: http://127.0.0.1:8000]
    #[arg(long)]
    url: Option<String>,
    /// A token, or env:NAME or file:PATH; or BUSLANE_TOKEN
    #[arg(long)]
    token: Option<Secret>,
    /// On the server's own machine, act as this org with no token or URL; or BUSLANE_ORG
    #[arg(long, value_parser = buslane_bus::org)]
    org: Option<Org>,
    /// Print JSON, one value to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
}

impl Connection {
    pub(super) fn format(&self) -> Format {
        if self.json {
            Format::Json
        } else {
            Format::Text
        }
    }

    pub(super) fn open(&self) -> anyhow::Result<Api> {
        let resolve = || {
            let credential = self.credential()?;
            anyhow::Ok((self.url(&credential)?, credential))
        };
        let (url, credential) = resolve().map_err(|error| UsageError(format!("{error:#}")))?;
        Api::new(url, credential)
    }

    /// Either flag beats both variables.
    fn credential(&self) -> anyhow::Result<Credential> {
        match (&self.token, &self.org) {
            (Some(_), Some(_)) => bail!("give --token or --org, not both: a token names its org"),
            (Some(token), None) => Credential::token(token.clone(), "--token"),
            (None, Some(org)) => self.local(org.clone()),
            (None, None) => {
                if let Some(token) = text_variable("BUSLANE_TOKEN") {
                    return Credential::token(Secret::from(token), "BUSLANE_TOKEN");
                }
                let Some(org) = text_variable("BUSLANE_ORG") else {
                    bail!(
                        "no token: give --token or set BUSLANE_TOKEN. On the server's own \
                         machine, --org ORG is enough"
                    );
                };
                match buslane_bus::org(&org) {
                    Ok(org) => self.local(org),
                    Err(rule) => bail!("BUSLANE_ORG: {rule}"),
                }
            }
        }
    }

    fn local(&self, org: Org) -> anyhow::Result<Credential> {
        Credential::local(self.deployment.signing_key_path(), org)
    }

    fn url(&self, credential: &Credential) -> anyhow::Result<Url> {
        let given = self.url.clone().or_else(|| text_variable("BUSLANE_URL"));
        // A token from elsewhere is never sent to an address that was only found in a directory.
        let recorded = || {
            let path = credential
                .is_local()
                .then(|| self.deployment.api_url_path())?;
            fs::read_to_string(path).ok()
        };
        parse_url(given.or_else(recorded).as_deref().unwrap_or(DEFAULT_URL))
    }
}

fn text_variable(name: &str) -> Option<String> {
    Some(variable(name)?.to_string_lossy().trim().to_owned())
}

/// The text is not quoted back, since it may hold a password.
fn parse_url(text: &str) -> anyhow::Result<Url> {
    let is_plain = |url: &Url| {
        let has_user = !url.username().is_empty() || url.password().is_some();
        let has_more = has_user || url.query().is_some() || url.fragment().is_some();
        matches!(url.scheme(), "http" | "https") && !has_more
    };
    match Url::parse(text).ok().filter(is_plain) {
        Some(url) => Ok(url),
        None => bail!("--url or BUSLANE_URL must be the API's address, such as {DEFAULT_URL}"),
    }
}

/// Reads `buslane --json topic` as `buslane topic --json`. These flags cannot be declared on
/// `buslane` itself, because `token` and `console` give the same names other meanings.
pub(crate) fn with_command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 6] = ["url", "token", "org", "config", "data-dir", "signing-key"];

    let mut place = 1;
    while let Some(word) = arguments.get(place).and_then(|word| word.to_str()) {
        let Some(flag) = word.strip_prefix("--") else {
            arguments[1..=place].rotate_right(1);
            break;
        };
        place += match flag.split_once('=') {
            None if flag == "json" => 1,
            None if WITH_VALUE.contains(&flag) => 2,
            Some((name, _)) if WITH_VALUE.contains(&name) => 1,
            _ => break,
        };
    }
    arguments
}
