//! `buslane token`. Minting touches only the key file, and revoking only the bus. Both work
//! whether or not a server is running. Showing a token asks a server, as the client commands do.

use std::io::{Read as _, Write as _};
use std::time::Duration;

use anyhow::Context as _;
use buslane_api::identity::{Access, KeyPair, Keyring, Prefix, Scope, TokenId, revoke};
use buslane_bus::Org;
use buslane_bus::wire::Timestamp;

use super::attach::Attachment;
use crate::client::ShowToken;
use crate::settings::{Deployment, units};

const MAX_INPUT_BYTES: u64 = 64 * 1024;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The org that the token speaks for: 1 to 64 of A-Z a-z 0-9 _ -
    #[arg(long, required_unless_present = "operator", value_parser = buslane_bus::org)]
    org: Option<Org>,
    /// Print the operator's token instead, for the ops port; it speaks for no org
    #[arg(long, conflicts_with_all = ["org", "scope", "prefix", "format"])]
    operator: bool,
    /// How long the token is valid, such as 15m, 12h or 365d
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = units::duration)]
    ttl: Duration,
    /// Allow only read, publish, consume or admin; repeat it, or separate several with commas
    #[arg(long, value_delimiter = ',')]
    scope: Option<Vec<Scope>>,
    /// Allow only subjects, topics, streams and buckets whose names start with this
    #[arg(long)]
    prefix: Option<Prefix>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Jwt)]
    format: Format,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A bearer token
    Jwt,
    /// A key pair for SQS clients, as JSON
    Aws,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Refuse a token, and all that were minted from it, on every instance
    Revoke(Box<Revoke>),
    /// Ask a server for a token's org, scopes, prefix and expiry
    Show(Box<ShowToken>),
}

impl Options {
    /// Takes `token show` out, if that is the command.
    pub(super) fn take_show(&mut self) -> Option<ShowToken> {
        match self.command.take() {
            Some(Command::Show(invocation)) => Some(*invocation),
            other => {
                self.command = other;
                None
            }
        }
    }
}

#[derive(clap::Args)]
struct Revoke {
    /// The token, an access key id, or the id of either; - reads it from stdin
    #[arg(allow_hyphen_values = true)]
    token: String,
    #[command(flatten)]
    attachment: Attachment,
}

pub(super) fn run(options: &Options) -> anyhow::Result<()> {
    if let Some(Command::Revoke(options)) = &options.command {
        return run_revoke(options);
    }
    let path = options.deployment.signing_key_path();
    let keyring = Keyring::open(&path)?;
    if keyring.is_new() {
        // Otherwise a command run in the wrong directory only shows as a puzzling 401.
        writeln!(
            std::io::stderr(),
            "Created the signing key {}. Only a server that uses it accepts this token.",
            path.display()
        )
        .ok();
    }
    let mut access = Access::default();
    access.scopes.clone_from(&options.scope);
    access.prefix.clone_from(&options.prefix);
    let token = match (&options.org, options.format) {
        (None, _) => keyring.mint_operator(options.ttl)?,
        (Some(org), Format::Jwt) => keyring.mint_with(org, options.ttl, access)?,
        (Some(org), Format::Aws) => {
            let pair = keyring.mint_key_pair(org, options.ttl, access)?;
            writeln!(std::io::stderr(), "{}", pair.warnings().join("\n")).ok();
            describe(pair)
        }
    };
    writeln!(std::io::stdout(), "{token}").context("cannot print the token")
}

fn describe(pair: KeyPair) -> String {
    let nanoseconds = i64::try_from(u128::from(pair.expires_at) * 1_000_000_000);
    let expires_at = Timestamp::from_unix_nanoseconds(nanoseconds.unwrap_or(i64::MAX));
    let description = serde_json::json!({
        "accessKeyId": pair.access_key_id,
        "secretAccessKey": pair.secret_access_key,
        "id": pair.id.to_string(),
        "expiresAt": expires_at.to_string(),
    });
    description.to_string()
}

fn run_revoke(options: &Revoke) -> anyhow::Result<()> {
    let mut text = options.token.clone();
    if text == "-" {
        text.clear();
        let mut input = std::io::stdin().take(MAX_INPUT_BYTES);
        input
            .read_to_string(&mut text)
            .context("cannot read stdin")?;
    }
    // Not parsed by clap, whose complaint would repeat what may be most of a token.
    let id: TokenId = text.parse().map_err(anyhow::Error::msg)?;
    options
        .attachment
        .run(async |bus| Ok(revoke(&bus, &id).await?))?;
    writeln!(std::io::stdout(), "revoked {id}").context("cannot print the result")
}
