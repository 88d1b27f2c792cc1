//! The command line, and the operator's commands: one module for each.
//!
//! Results go to stdout; logs, hints and errors go to stderr. The exit status is 0 on success,
//! 2 for wrong settings or usage, and 1 for any other failure. The [`client`] commands add a few.

mod attach;
mod console;
mod key;
mod org;
mod store;
mod token;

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
    Serve(Box<settings::serve::Options>),
    /// Print a token for an org, signed by the built-in issuer, or show or revoke one
    Token(token::Options),
    /// Print a link that opens the web console, signed in as an org
    Console(console::Options),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Replace the built-in issuer's signing key
    #[command(subcommand)]
    Key(key::Command),
    /// Act on a whole org
    #[command(subcommand)]
    Org(org::Command),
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
        Command::Serve(options) => server::run(&options, sections),
        Command::Token(mut options) => match options.take_show() {
            Some(invocation) => return client::show_token(invocation),
            None => token::run(&options),
        },
        Command::Client(command) => return client::run(*command),
        Command::Key(command) => key::run(&command),
        Command::Org(command) => org::run(&command),
        Command::Backup(options) => store::back_up(&options),
        Command::Restore(options) => store::restore(&options),
        Command::Store(command) => store::run(&command),
        Command::Completions { shell } => client::print_completions(shell, Cli::command()),
        Command::Console(options) => console::run(&options),
    };
    outcome.map_or_else(
        |error| fail(&places.locate(error), 1),
        |()| ExitCode::SUCCESS,
    )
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
