//! What a first start tells a newcomer. The commands work as printed, from any directory.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::output::shell_word;

/// Where this machine finds the API.
pub(super) fn local_url(mut api: SocketAddr, has_tls: bool) -> String {
    if api.ip().is_unspecified() {
        api.set_ip(match api {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("{}://{api}", if has_tls { "https" } else { "http" })
}

pub(super) fn first_steps(api: SocketAddr, has_tls: bool, signing_key: &Path) -> String {
    let url = local_url(api, has_tls);
    // A certificate seldom names the bare address that the server is bound to.
    let curl = if has_tls { "curl --insecure" } else { "curl" };
    let curl = format!(r#"{curl} -w '\n' -H "Authorization: Bearer $TOKEN""#);
    let program = std::env::current_exe().unwrap_or_else(|_| PathBuf::from("buslane"));
    let signing_key = std::path::absolute(signing_key).unwrap_or_else(|_| signing_key.to_owned());
    let (program, signing_key) = (shell_word(&program), shell_word(&signing_key));
    format!(
        r#"
This is a first start. To put a job on a queue and take it off, paste this into another terminal:

    TOKEN=$({program} token --org demo --signing-key {signing_key})
    {curl} '{url}/v1/queue/publish' -d '{{"topic": "hello", "payload": "Hello, bus"}}'
    {curl} '{url}/v1/queue/consume' -d '{{"topic": "hello"}}'
"#
    )
}
