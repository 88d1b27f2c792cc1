//! The client commands: one module for each, all on the tenant API.
//!
//! A command gets a [`Session`]. Its [`Api`] is the only way to the server, and [`output`] is the
//! only way to the terminal, so that is where tenants' text is escaped.

mod api;
mod arguments;
mod connection;
mod consume;
mod credential;
mod dlq;
mod failure;
mod group;
mod inspect;
mod json_lines;
mod kv;
mod message;
mod publish;
mod pubsub;
mod retry;
mod schedule;
mod stream;
mod tail;
mod token;
mod topic;
mod trigger;
mod usage;
mod work;

use std::process::ExitCode;

use anyhow::Context as _;
use clap::{Args, Subcommand};

use self::api::Api;
use self::connection::Connection;
pub(crate) use self::connection::with_command_first;
pub(crate) use self::work::supervise;
use crate::output::{self, Format};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Publish to a topic: an argument, a file, or JSON Lines on stdin
    Publish(Invocation<publish::Options>),
    /// Run a command for each message of a topic, and ack those for which it exits with 0
    Work(Invocation<work::Options>),
    /// Take messages from a topic, print them and ack them
    Consume(Invocation<consume::Options>),
    /// Watch a topic's messages go by, without taking any
    Tail(Invocation<tail::Options>),
    /// List, show, set up or delete topics
    Topic(Invocation<topic::Options>),
    /// List, show, set up, move or delete a topic's consumer groups
    Group(Invocation<group::Options>),
    /// Find, show, cancel or retry single messages, and see why they fail
    Message(Invocation<inspect::Options>),
    /// Find dead letters, and redrive or discard them
    Dlq(Invocation<dlq::Options>),
    /// Manage schedules, which publish a message at each tick of a cron line
    Schedule(Invocation<schedule::Options>),
    /// Manage triggers, which call a webhook or start a workflow for each message
    Trigger(Invocation<trigger::Options>),
    /// Send a request on a subject, and print the reply
    Request(Invocation<pubsub::Request>),
    /// Publish on subjects, and manage the streams that store them
    Stream(Invocation<stream::Options>),
    /// Use key-value buckets
    Kv(Invocation<kv::Options>),
    /// Show what the org uses, beside its quotas
    Usage(Invocation<usage::Options>),
}

#[derive(Args)]
pub(crate) struct Invocation<T: Args> {
    // First, because it marks every flag before it as shared with the subcommands.
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    options: T,
}

/// What a command works with.
struct Session {
    api: Api,
    format: Format,
}

pub(crate) fn run(command: Command) -> ExitCode {
    let outcome = match command {
        Command::Publish(invocation) => invocation.run(publish::run),
        Command::Work(invocation) => invocation.run(work::run),
        Command::Consume(invocation) => invocation.run(consume::run),
        Command::Tail(invocation) => invocation.run(tail::run),
        Command::Topic(invocation) => invocation.run(topic::run),
        Command::Group(invocation) => invocation.run(group::run),
        Command::Message(invocation) => invocation.run(inspect::run),
        Command::Dlq(invocation) => invocation.run(dlq::run),
        Command::Schedule(invocation) => invocation.run(schedule::run),
        Command::Trigger(invocation) => invocation.run(trigger::run),
        Command::Request(invocation) => invocation.run(pubsub::request),
        Command::Stream(invocation) => invocation.run(stream::run),
        Command::Kv(invocation) => invocation.run(kv::run),
        Command::Usage(invocation) => invocation.run(usage::run),
    };
    exit_status(outcome)
}

/// The one client command among the operator's `token` commands.
pub(crate) type ShowToken = Invocation<token::Options>;

pub(crate) fn show_token(invocation: ShowToken) -> ExitCode {
    exit_status(invocation.run(token::run))
}

fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    outcome.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}

/// Prints the script that teaches `shell` to complete `command`.
pub(crate) fn print_completions(
    shell: clap_complete::Shell,
    mut command: clap::Command,
) -> anyhow::Result<()> {
    // Into memory first, because the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "buslane", &mut script);
    output::write(&String::from_utf8_lossy(&script))
}

impl<T: Args> Invocation<T> {
    fn run(
        self,
        command: impl AsyncFnOnce(&Session, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let session = Session {
            api: self.connection.open()?,
            format: self.connection.format(),
        };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = (builder.enable_all().build()).context("cannot start the runtime")?;
        let outcome = runtime.block_on(command(&session, self.options));
        // A thread may still be waiting for stdin.
        runtime.shutdown_background();
        outcome
    }
}
