//! Settings: a flag beats its `BUSLANE_*` variable, which beats the configuration file.
//!
//! A setting is declared once, as a flag of `serve`. Its variable and its key in the file follow
//! from its name, and all three go through the flag's own parser. Any other subcommand that has
//! `--config` gets the same treatment for the flags it shares with `serve`.

mod backends;
mod file;
mod located;
mod places;
mod quotas;
mod secret;
pub(crate) mod serve;
mod targets;
pub(crate) mod units;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Parser};

pub(crate) use self::backends::backends;
use self::file::ConfigFile;
pub(crate) use self::file::{Sections, read_text};
pub(crate) use self::places::Places;
pub(crate) use self::secret::Secret;

pub(crate) const HELP: &str = "\
Every flag is also a variable (--data-dir is BUSLANE_DATA_DIR) and a key of the --config file \
(data_dir).\nA flag beats its variable, which beats the file. A SECRET may be given as env:NAME or \
file:PATH.";

/// What a data directory holds.
pub(crate) const KEY_FILE: &str = "signing-key.json";
pub(crate) const STORE_DIRECTORY: &str = "store";

/// The flags that say which deployment a command means.
#[derive(Args)]
pub(crate) struct Deployment {
    /// A TOML file with settings, quotas, issuers, backends and trigger targets
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Holds the store and the built-in issuer's key
    #[arg(long, value_name = "DIR", default_value = "./buslane-data")]
    pub(crate) data_dir: PathBuf,
    /// The built-in issuer's key, created if missing [default: in the data directory]
    #[arg(long, value_name = "FILE")]
    pub(crate) signing_key: Option<PathBuf>,
}

impl Deployment {
    pub(crate) fn signing_key_path(&self) -> PathBuf {
        let default = || self.data_dir.join(KEY_FILE);
        self.signing_key.clone().unwrap_or_else(default)
    }

    /// Where `serve` leaves the address of its API, for client commands on the same machine.
    pub(crate) fn api_url_path(&self) -> PathBuf {
        self.data_dir.join("api-url")
    }

    pub(crate) fn store_directory(&self) -> PathBuf {
        self.data_dir.join(STORE_DIRECTORY)
    }
}

/// Reads the command line, the environment and the file. Exits on `--help` and on a wrong flag.
pub(crate) fn load<Cli: Parser>(arguments: &[OsString]) -> anyhow::Result<(Cli, Sections, Places)> {
    let mut file = ConfigFile::default();
    let given = Cli::command().get_matches_from(arguments);
    let command = with_defaults(Cli::command(), &given, &mut file)?;
    let matches = command.get_matches_from(arguments);
    if let Some(serve) = matches.subcommand_matches("serve") {
        for setting in serve::Options::augment_args(Command::new("serve")).get_arguments() {
            let id = setting.get_id().as_str();
            let values = serve.get_raw(id).into_iter().flatten().map(OsString::from);
            file.sections.values.insert(id.to_owned(), values.collect());
        }
    }
    Ok((Cli::from_arg_matches(&matches)?, file.sections, file.places))
}

/// Makes the variables and the file the defaults of the subcommand that was `given`.
fn with_defaults(
    mut command: Command,
    given: &ArgMatches,
    file: &mut ConfigFile,
) -> anyhow::Result<Command> {
    // A command that has the flags itself shares them with its subcommands, unless they conflict.
    let shares_flags = command.get_arguments().any(|arg| arg.get_id() == "config")
        && !command.is_args_conflicts_with_subcommands_set();
    if let Some((name, given)) = given.subcommand().filter(|_| !shares_flags)
        && let Some(subcommand) = command.find_subcommand_mut(name)
    {
        *subcommand = with_defaults(subcommand.clone(), given, file)?;
        return Ok(command);
    }
    let Ok(config_flag) = given.try_get_one::<PathBuf>("config") else {
        return Ok(command);
    };

    let serve = serve::Options::augment_args(Command::new("serve"));
    let settings = serve.get_arguments().filter(|arg| arg.get_id() != "config");
    let settings: Vec<&Arg> = settings.collect();
    let config_variable = || variable("BUSLANE_CONFIG").map(PathBuf::from);
    if let Some(path) = config_flag.cloned().or_else(config_variable) {
        *file = ConfigFile::read(&path, &settings)?;
    }
    for setting in settings {
        let id = setting.get_id().as_str();
        let applies = command.get_arguments().any(|arg| arg.get_id() == id);
        if !applies || given.value_source(id) == Some(ValueSource::CommandLine) {
            file.places.remove_setting(id);
            continue;
        }
        let from_variable = from_environment(setting)?;
        if from_variable.is_some() {
            file.places.remove_setting(id);
        }
        if let Some(values) = from_variable.or_else(|| file.values.remove(id)) {
            command = command.mut_arg(id, |arg| arg.default_values(values));
        }
    }
    Ok(command)
}

fn from_environment(setting: &Arg) -> anyhow::Result<Option<Vec<OsString>>> {
    let id = setting.get_id().as_str();
    let mut names = vec![format!("BUSLANE_{}", id.to_uppercase())];
    if matches!(id, "port" | "ops_port") {
        names.push(id.to_uppercase());
    }
    let found = names.iter().find_map(|name| Some((name, variable(name)?)));
    let Some((name, value)) = found else {
        return Ok(None);
    };
    let values = match (setting.get_action(), value.to_str().map(str::trim)) {
        (ArgAction::Append, Some(list)) => list.split(',').map(|one| one.trim().into()).collect(),
        (ArgAction::SetTrue, Some("1")) => vec!["true".into()],
        (ArgAction::SetTrue, Some("0")) => vec!["false".into()],
        (_, Some(text)) => vec![text.into()],
        (_, None) => vec![value],
    };
    check(setting, &values).with_context(|| format!("the variable {name}"))?;
    Ok(Some(values))
}

/// An empty variable counts as unset. So does the `BUSLANE_PORT=tcp://...` that Kubernetes puts
/// into every pod next to a service called `buslane`.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    let text = value.as_encoded_bytes().trim_ascii();
    let is_service_link = name.ends_with("PORT") && text.starts_with(b"tcp://");
    (!text.is_empty() && !is_service_link).then_some(value)
}

/// Runs a flag's parser on values from elsewhere, so that the caller can say where they came from.
fn check(setting: &Arg, values: &[OsString]) -> anyhow::Result<()> {
    let parser = setting.get_value_parser().clone();
    let name = setting.get_id().clone();
    let mut probe = Command::new("probe").arg(Arg::new(name).value_parser(parser));
    for value in values {
        let outcome = probe.try_get_matches_from_mut(["probe".as_ref(), "--".as_ref(), &**value]);
        outcome.map_err(|error| {
            let report = error.to_string();
            let reason = report.split("\n\n").next().unwrap_or_default();
            let words: Vec<_> = reason.split_whitespace().skip(1).collect();
            anyhow!(words.join(" "))
        })?;
    }
    Ok(())
}
