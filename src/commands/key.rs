//! `buslane key`: replacing the built-in issuer's signing key. Running servers follow the file.

use std::io::Write as _;

use anyhow::Context as _;
use buslane_api::identity::Keyring;

use crate::settings::Deployment;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a signing key and sign with it from now on; existing tokens stay valid
    Rotate(Deployment),
    /// Remove every signing key but the newest, which voids the tokens that they signed
    Retire(Deployment),
}

pub(super) fn run(command: &Command) -> anyhow::Result<()> {
    let keyring = match command {
        Command::Rotate(deployment) => Keyring::rotate(&deployment.signing_key_path()),
        Command::Retire(deployment) => Keyring::retire_old_keys(&deployment.signing_key_path()),
    }?;
    let mut out = std::io::stdout();
    for (age, id) in keyring.key_ids().enumerate() {
        let role = if age == 0 { "signs" } else { "verifies" };
        writeln!(out, "{id} {role}").context("cannot print the keys")?;
    }
    Ok(())
}
