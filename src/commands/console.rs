//! `buslane console`: a link that opens the web console, signed in.
//!
//! The token is in the link's fragment, which a browser never sends, so no server or proxy logs it.

use std::io::Write as _;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use buslane_api::identity::Keyring;
use buslane_bus::Org;

use crate::settings::{Deployment, units};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The org to sign in as
    #[arg(long, value_parser = buslane_bus::org)]
    org: Org,
    /// How long the link is valid, such as 15m or 7d
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = units::duration)]
    ttl: Duration,
    /// The API's address as the browser sees it [default: from --host, --port and --tls-cert, or
    /// else where the server of --data-dir last listened]
    #[arg(long, env = "BUSLANE_URL", value_parser = base_url)]
    url: Option<String>,
    #[command(flatten)]
    deployment: Deployment,
    /// The server's --host
    #[arg(long)]
    host: Option<String>,
    /// The server's --port
    #[arg(long)]
    port: Option<u16>,
    /// The server's --tls-cert, which makes the link https
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
}

impl Options {
    fn base(&self) -> String {
        let (host, has_tls) = (self.host.as_deref(), self.tls_cert.is_some());
        let recorded = || match (host, self.port, has_tls) {
            (None, None, false) => {
                base_url(&std::fs::read_to_string(self.deployment.api_url_path()).ok()?).ok()
            }
            _ => None,
        };
        let (host, port) = (host.unwrap_or("127.0.0.1"), self.port.unwrap_or(8000));
        (self.url.clone().or_else(recorded)).unwrap_or_else(|| local_url(host, port, has_tls))
    }
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    let path = options.deployment.signing_key_path();
    // A new key would sign a link that no running server accepts.
    ensure!(
        path.try_exists().unwrap_or(true),
        "there is no signing key at {}; start `buslane serve` first, or give this command the \
         server's --data-dir, --signing-key or --config",
        path.display()
    );
    let token = Keyring::open(&path)?.mint(&options.org, options.ttl)?;
    let base = options.base();
    writeln!(std::io::stdout(), "{base}/console/#token={token}").context("cannot print the link")
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    let has_scheme = url.starts_with("http://") || url.starts_with("https://");
    if !has_scheme || url.contains(|c: char| c.is_whitespace() || "?#".contains(c)) {
        return Err("write an address without a query, such as https://bus.example.com");
    }
    Ok(url.to_owned())
}

/// Where a browser on the server's own machine finds it.
fn local_url(host: &str, port: u16, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    let address = match host.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.into(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
        Ok(address) => address,
        Err(_) => return format!("{scheme}://{host}:{port}"),
    };
    format!("{scheme}://{}", SocketAddr::new(address, port))
}
