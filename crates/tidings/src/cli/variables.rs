//! Gives flags the values of their environment variables.
//!
//! A flag declares its variable with clap's `env`. Clap would take such a value byte for byte, and
//! blame the flag for it. So the variables are taken away from clap and read through
//! [`variable`], and each value is handed back as its flag's default. A variable that is refused is
//! an error only if its flag is not given.

use std::{collections::BTreeSet, env, ffi::OsStr};

use anyhow::{Result, anyhow, bail, ensure};
use clap::{
    Arg, ArgMatches, Command, ValueHint,
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};
use secrecy::ExposeSecret;

use super::{exit::usage_error, logging, secrets};
use crate::input::{stray, variable};

const PREFIX: &str = "TIDINGS_";
const CONFIG: &str = "TIDINGS_CONFIG";
/// The variables that say where the store is. If an empty one counted as unset, a command would go
/// on with another store.
const STORE_VARIABLES: [&str; 2] = ["TIDINGS_DATA_DIR", "TIDINGS_DATABASE_URL"];
/// An unknown variable whose name begins like this was probably meant to say where the store is.
const STORE_PREFIXES: [&str; 3] = ["TIDINGS_DATA", "TIDINGS_DB", CONFIG];
/// One whose name begins like this was probably meant to name a database instead of a directory.
const DATABASE_PREFIXES: [&str; 2] = ["TIDINGS_DATABASE", "TIDINGS_DB"];
/// The commands that use the store in `./tidings-data` unless they are told of another.
const STORE_COMMANDS: [&str; 4] = ["serve", "backup", "restore", "rekey"];

/// What has been learnt of the environment while preparing the command line.
#[derive(Default)]
pub struct Variables {
    /// The names of the variables of all commands.
    known: BTreeSet<String>,
    /// The variables of the chosen command that cannot be used, each after the id of its flag.
    refused: Vec<(clap::Id, anyhow::Error)>,
}

impl Variables {
    /// Reads the variables of the `chosen` subcommand, and returns `program` with their values.
    pub fn bind(program: Command, chosen: &OsStr) -> (Command, Self) {
        let mut variables = Self::default();
        variables.known.insert(logging::VARIABLE.into());
        for name in secrets::ALL {
            variables.add_known_secret(name);
        }

        let program = program.mut_subcommands(|command| {
            let is_chosen = chosen == command.get_name();
            command.mut_args(|flag| variables.bind_flag(flag, is_chosen))
        });
        (program, variables)
    }

    fn add_known_secret(&mut self, name: &str) {
        self.known.insert(name.into());
        self.known.insert(variable::file_variant(name));
    }

    fn bind_flag(&mut self, flag: Arg, is_chosen: bool) -> Arg {
        let Some(name) = flag.get_env().and_then(OsStr::to_str).map(String::from) else {
            return flag;
        };
        if is_secret(&flag) {
            self.add_known_secret(&name);
        } else {
            self.known.insert(name.clone());
        }

        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        let flag = flag.env(None).help(format!("{help} [env: {name}]"));
        if !is_chosen {
            return flag;
        }

        match read_value(&flag, &name) {
            Ok(None) => flag,
            Ok(Some(value)) => {
                // Clap wants a default to last as long as the program.
                let value: &'static str = value.leak();
                flag.required(false)
                    .default_value(value)
                    .hide_default_value(true)
            }
            Err(error) => {
                self.refused.push((flag.get_id().clone(), error));
                flag.required(false)
            }
        }
    }

    /// Fails if the subcommand `name`, whose flags are `matches`, depends on a variable that cannot
    /// be used. The error names every such variable.
    pub fn check(&self, name: &str, matches: &ArgMatches) -> Result<()> {
        let mut refusals = Vec::new();
        for (flag, error) in &self.refused {
            if matches.value_source(flag.as_str()) != Some(ValueSource::CommandLine) {
                refusals.push(format!("{error:#}"));
            }
        }
        if !refusals.is_empty() {
            return Err(usage_error(refusals.join("\n")));
        }

        if !STORE_COMMANDS.contains(&name)
            || matches.contains_id("database_url")
            || matches.contains_id("config")
        {
            return Ok(());
        }
        let verdict = match matches.value_source("data_dir") {
            None => self.check_default_store_is_meant(),
            Some(ValueSource::CommandLine) => Ok(()),
            // The Docker image always sets this variable, so it does not show what the user means.
            Some(_) => self.check_no_database_is_meant(),
        };
        verdict.map_err(usage_error)
    }

    /// Fails if the environment shows a failed attempt to name a database.
    fn check_no_database_is_meant(&self) -> Result<()> {
        if let Some(name) = self.find_unknown_name(&DATABASE_PREFIXES) {
            bail!(
                "{name:?} is not a variable of Tidings, and going on would use the SQLite store in \
                 TIDINGS_DATA_DIR. Set TIDINGS_DATABASE_URL instead, or unset it"
            );
        }
        Ok(())
    }

    /// Fails if the environment shows a failed attempt to say where the store is.
    fn check_default_store_is_meant(&self) -> Result<()> {
        const ADVICE: &str = "and nothing else says where the store is. Correct or unset it, or set \
            TIDINGS_DATA_DIR or TIDINGS_DATABASE_URL";

        ensure!(!variable::is_empty(CONFIG), "{CONFIG} is empty, {ADVICE}");
        if let Some(name) = self.find_unknown_name(&STORE_PREFIXES) {
            bail!("{name:?} is not a variable of Tidings, {ADVICE}");
        }
        Ok(())
    }

    fn find_unknown_name(&self, prefixes: &[&str]) -> Option<String> {
        self.unknown_names().find(|name| {
            let name = stray::trim(name);
            prefixes.iter().any(|prefix| name.starts_with(prefix))
        })
    }

    /// Returns a message for each variable that is set but has no effect.
    pub fn describe_ignored(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for name in self.known.iter().filter(|name| variable::is_empty(name)) {
            messages.push(format!("{name} is empty, and so counts as unset"));
        }
        for name in self.unknown_names() {
            messages.push(format!(
                "{name:?} is not a variable of Tidings, and is ignored"
            ));
        }
        messages
    }

    /// Lists the variables that seem to be meant for Tidings, but that no command reads.
    fn unknown_names(&self) -> impl Iterator<Item = String> {
        env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| stray::trim(name).starts_with(PREFIX))
            .filter(|name| !self.known.contains(name) && !is_service_link(name))
    }
}

/// Whether Kubernetes would give a pod this variable for a service such as `tidings` or
/// `tidings-db`, as it does `TIDINGS_PORT=tcp://…` and `TIDINGS_DB_SERVICE_HOST`. No variable of
/// Tidings may have such a name.
fn is_service_link(name: &str) -> bool {
    name.split('_')
        .any(|word| matches!(word, "PORT" | "SERVICE"))
}

/// A flag whose value may hold a password is declared with `hide_env_values`.
fn is_secret(flag: &Arg) -> bool {
    flag.is_hide_env_values_set()
}

/// Reads the variable `name`, and returns its value as it would be given to `flag`.
fn read_value(flag: &Arg, name: &str) -> Result<Option<String>> {
    let value = if is_secret(flag) {
        variable::secret(name)?.map(|secret| secret.expose_secret().to_owned())
    } else if flag.get_value_delimiter().is_some() {
        variable::list(name)?.map(|items| items.join(","))
    } else if flag.get_value_hint() == ValueHint::AnyPath {
        variable::path(name)?
    } else {
        variable::plain(name)?
    };

    match &value {
        Some(value) => check_with_parser(flag, name, value)?,
        None if STORE_VARIABLES.contains(&name) => check_not_empty(name)?,
        None => {}
    }
    Ok(value)
}

fn check_not_empty(name: &str) -> Result<()> {
    for name in [name, &variable::file_variant(name)] {
        ensure!(
            !variable::is_empty(name),
            "{name} is empty. Give it a value, or unset it if you mean to do without it: going on \
             could open another store"
        );
    }
    Ok(())
}

/// Runs the flag's own parser on the value, so that an error can name the variable.
fn check_with_parser(flag: &Arg, name: &str, value: &str) -> Result<()> {
    let argument = format!("--{}={value}", flag.get_long().unwrap_or_default());
    let parser = Command::new("tidings")
        .no_binary_name(true)
        .disable_help_flag(true)
        .arg(flag.clone());

    let Err(mut error) = parser.try_get_matches_from([argument]) else {
        return Ok(());
    };
    error.insert(ContextKind::InvalidArg, ContextValue::String(name.into()));
    let message = error.to_string();
    Err(anyhow!("{}", message.trim_start_matches("error: ").trim()))
}
