//! The command line, and the operator's commands: one module for each.
//!
//! Results go to stdout; logs, hints and errors go to stderr. The exit status is 0 on success,
//! 2 for wrong settings or usage, 3 if an org holds nothing, and 1 for any other failure. The [`client`] commands add a few.

mod attach;
mod console;
mod key;
mod migrate;
mod org;
mod store;
mod token;

use std::ffi::OsString;
use std::io::Write as _;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

use crate::{client, server, settings};

/// A multi-tenant message bus in one binary.
#[derive(Parser)]
#[command(name = "buslane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the bus and its HTTP API
    #[command(after_help = settings::HELP)]
    Serve(Box<Serve>),
    /// Print a token for an org, signed by the built-in issuer, or show or revoke one
    Token(token::Options),
    /// Print a link that opens the web console, signed in as an org
    Console(console::Options),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Replace the built-in issuer's signing key
    #[command(subcommand)]
    Key(key::Command),
    /// List, limit, suspend, delete, export and import whole orgs
    #[command(subcommand)]
    Org(Box<org::Command>),
    /// Copy a stopped server's data directory to an empty NATS cluster
    Migrate(Box<migrate::Options>),
    /// Copy a data directory, even while it is being served
    Backup(store::Destination),
    /// Make a new data directory from a backup
    Restore(store::Restore),
    /// Check or repair the store
    #[command(subcommand)]
    Store(store::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Serve {
    /// Read the whole configuration, say what is wrong with it, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: settings::serve::Options,
}

fn reread(arguments: Vec<OsString>) -> server::Reread {
    Box::new(move || match settings::load(&arguments)? {
        (
            Cli {
                command: Command::Serve(serve),
            },
            sections,
            places,
        ) => Ok((serve.options, sections, places)),
        _ => anyhow::bail!("the command is not serve"),
    })
}

pub(crate) fn run() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let Some(status) = client::supervise(&arguments) {
        return status;
    }
    let arguments = client::with_command_first(arguments);
    let (Cli { command }, sections, places) = match settings::load(&arguments) {
        Ok(loaded) => loaded,
        Err(error) => return fail(&error, 2),
    };
    let outcome = match command {
        Command::Serve(serve) if serve.check => server::check(&serve.options, sections),
        Command::Serve(serve) => server::run(&serve.options, sections, reread(arguments)),
        Command::Token(mut options) => match options.take_show() {
            Some(invocation) => return client::show_token(invocation),
            None => token::run(&options),
        },
        Command::Client(command) => return client::run(*command),
        Command::Key(command) => key::run(&command),
        Command::Org(command) => org::run(&command, sections.quotas),
        Command::Migrate(options) => migrate::run(&options),
        Command::Backup(options) => store::back_up(&options),
        Command::Restore(options) => store::restore(&options),
        Command::Store(command) => store::run(&command),
        Command::Completions { shell } => client::print_completions(shell, Cli::command()),
        Command::Console(options) => console::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<org::HoldsNothing>() => fail(&error, 3),
        Err(error) => fail(&places.locate(error), 1),
    }
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    writeln!(std::io::stderr(), "error: {error:#}").ok();
    ExitCode::from(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
