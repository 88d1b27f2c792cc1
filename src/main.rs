//! The `buslane` program.
//!
//! [`commands`] parses the command line and holds the operator's commands. It hands `serve` to
//! [`server`], and the commands that call the tenant API to [`client`]. All three read
//! [`settings`], which depends on none of them. [`transfer`] copies orgs between deployments.

mod client;
mod commands;
mod output;
mod server;
mod settings;
mod signals;
mod table;
mod text;
mod transfer;

use std::process::ExitCode;

/// Requests allocate on one thread and are freed on another, which this handles without locks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::run()
}
