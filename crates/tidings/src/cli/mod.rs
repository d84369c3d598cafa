//! The command line. This module declares the commands, and hands each to the module of its name.
//!
//! Some commands run a server or work directly on its store, such as `serve` and `backup`. Others
//! are clients, such as `send` and `endpoints`, and know the server only by its public API.
//!
//! Throughout these modules, the doc comments on flags and subcommands are the text of `--help`.

mod backup;
mod client;
mod config;
mod copy;
mod demo;
mod exit;
mod follow;
mod installation;
mod listen;
mod logging;
mod manage;
mod outcome;
mod output;
mod rekey;
mod restore;
mod secrets;
pub(crate) mod send;
mod serve;
mod signals;
mod tail;
mod values;
mod variables;
pub(crate) mod verify;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{
    ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::Outbox;

pub use self::outcome::report_outcome;
use self::{
    manage::{
        Group, audit, deliveries, endpoints, erasures, event_types, events, feed, inbox, keys,
        organizations, plans, replays, resources, sessions, sources, usage,
    },
    variables::Variables,
};
use crate::config::{Layer, LogFormat};

/// Publish each event once; Tidings stores it and delivers it as signed webhooks, with retries and
/// history.
#[derive(Parser)]
#[command(name = "tidings", version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    #[command(after_help = "\
A setting comes from its flag, else its variable, else the file, else what the installation has \
stored, else the preset, else the default.

TIDINGS_OPERATOR_KEY and TIDINGS_MASTER_KEY (or the same with _FILE) give the two secrets. On \
SQLite, one that is missing is generated into the data directory. TIDINGS_LOG sets what is \
logged, such as `tidings=debug`.")]
    Serve(SettingsFlags),
    /// See it work: a temporary server delivers example events to a receiver on this machine
    Demo {
        /// Exit when the examples have arrived, and do not stay up
        #[arg(long)]
        once: bool,
    },
    /// Publish events from a file or standard input, or one from flags
    #[command(after_help = client::HELP)]
    Send(send::Arguments),
    /// Deliver an organization's events, or a pull endpoint's, to a receiver on this machine, as
    /// signed webhooks
    #[command(after_help = listen::HELP)]
    Listen(listen::Arguments),
    /// Print an organization's events as they come
    #[command(after_help = client::HELP)]
    Tail(tail::Arguments),
    /// Check the signatures of a request, and say why one does not match
    #[command(after_help = verify::HELP)]
    Verify(verify::Arguments),
    /// The operator's customers
    #[command(after_help = client::HELP)]
    Organizations(Group<organizations::Command>),
    /// The limits that organizations share
    #[command(after_help = client::HELP)]
    Plans(Group<plans::Command>),
    /// The catalogue: what each type of event means, and what its data looks like
    #[command(after_help = client::HELP)]
    EventTypes(Group<event_types::Command>),
    /// The keys of an organization, or of the operator
    #[command(after_help = client::HELP)]
    Keys(keys::Arguments),
    /// The sign-ins of an organization's users, to the console and the API
    #[command(after_help = client::HELP)]
    Sessions(Group<sessions::Command>),
    /// The parts of an organization that events and endpoints can belong to, such as its projects
    #[command(after_help = client::HELP)]
    Resources(Group<resources::Command>),
    /// The URLs at which an organization takes in other senders' webhooks
    #[command(after_help = client::HELP)]
    Sources(Group<sources::Command>),
    /// Where an organization's events go: to a URL, or to workers that pull them
    #[command(after_help = client::HELP)]
    Endpoints(Group<endpoints::Command>),
    /// Finding an event, and what became of it
    #[command(after_help = client::HELP)]
    Events(Group<events::Command>),
    /// An endpoint's history, and receiving a pull endpoint's deliveries
    #[command(after_help = client::HELP)]
    Deliveries(Group<deliveries::Command>),
    /// Sending an endpoint what it missed
    #[command(after_help = client::HELP)]
    Replays(Group<replays::Command>),
    /// An organization's activity as sentences, or one subject's timeline
    #[command(after_help = client::HELP)]
    Feed(feed::Arguments),
    /// The inboxes of an organization's users, and what they mute and watch
    #[command(after_help = client::HELP)]
    Inbox(Group<inbox::Command>),
    /// An organization's audit log
    #[command(after_help = client::HELP)]
    Audit(Group<audit::Command>),
    /// Erasing a person, or what should never have been published
    #[command(after_help = client::HELP)]
    Erasures(Group<erasures::Command>),
    /// The events, bytes, deliveries and attempts of each day
    #[command(after_help = client::HELP)]
    Usage(usage::Arguments),
    /// Show each setting and where it comes from, or print a preset as a start for your own file
    #[command(after_help = config::HELP)]
    Config(SettingsFlags),
    /// Write a SQLite installation, running or not, to one file
    Backup(backup::Arguments),
    /// Make a SQLite installation from such a file, or hold or resume one that was restored
    #[command(after_help = restore::HELP)]
    Restore(restore::Arguments),
    /// Encrypt a stopped installation's secrets with a new master key
    #[command(after_help = rekey::HELP)]
    Rekey(rekey::Arguments),
    /// Move a stopped SQLite installation into an empty PostgreSQL database
    Copy {
        /// postgres://…
        #[arg(
            long,
            env = "TIDINGS_DATABASE_URL",
            value_name = "URL",
            hide_env_values = true
        )]
        to: SecretString,
        /// The installation, which is then marked as moved
        #[arg(
            long,
            env = "TIDINGS_DATA_DIR",
            value_name = "DIR",
            default_value = "./tidings-data"
        )]
        data_dir: PathBuf,
    },
    /// The table in the application's PostgreSQL that --outbox-url publishes
    #[command(subcommand)]
    Outbox(OutboxCommand),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// The server's settings, which `serve` and `config` both take.
#[derive(clap::Args)]
struct SettingsFlags {
    /// A TOML file of settings, with the flags' names in snake case
    #[arg(long, env = "TIDINGS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    layer: Box<Layer>,
}

#[derive(Subcommand)]
enum OutboxCommand {
    /// Print the SQL that creates it
    Schema,
}

/// Parses the arguments of the process, and runs the command that they name.
pub async fn run() -> Result<()> {
    // Flags follow the command, so the command is the first argument.
    let first_argument = std::env::args_os().nth(1).unwrap_or_default();
    let (program, variables) = Variables::bind(Arguments::command(), &first_argument);
    let matches = program
        .try_get_matches()
        .unwrap_or_else(|error| redact_urls(error).exit());
    let (name, flags) = matches.subcommand().context("a command is required")?;
    variables.check(name, flags)?;
    let Arguments { command } = Arguments::from_arg_matches(&matches)?;

    // `serve` starts logging itself, because the log format is one of its settings.
    if !matches!(command, Command::Serve(_)) {
        logging::start(LogFormat::Text)?;
    }

    match command {
        Command::Serve(SettingsFlags { config, mut layer }) => {
            layer.note_environment(flags);
            serve::run(*layer, config.as_deref(), &variables.describe_ignored()).await
        }
        Command::Config(SettingsFlags { config, mut layer }) => {
            layer.note_environment(flags);
            let wants_preset_text = is_preset_the_only_flag(&layer, flags);
            config::run(*layer, config.as_deref(), wants_preset_text).await
        }
        Command::Demo { once } => demo::run(once).await,
        Command::Copy { to, data_dir } => {
            let target_url = to.expose_secret().parse().context("--to")?;
            copy::run(&data_dir, &target_url).await
        }
        Command::Backup(arguments) => backup::run(arguments),
        Command::Restore(arguments) => restore::run(arguments).await,
        Command::Rekey(arguments) => rekey::run(arguments).await,
        Command::Outbox(OutboxCommand::Schema) => output::print(Outbox::SCHEMA),
        Command::Send(arguments) => send::run(arguments).await,
        Command::Listen(arguments) => listen::run(arguments).await,
        Command::Tail(arguments) => tail::run(arguments).await,
        Command::Verify(arguments) => verify::run(arguments),
        Command::Organizations(group) => organizations::run(group).await,
        Command::Plans(group) => plans::run(group).await,
        Command::EventTypes(group) => event_types::run(group).await,
        Command::Keys(arguments) => keys::run(arguments).await,
        Command::Sessions(group) => sessions::run(group).await,
        Command::Resources(group) => resources::run(group).await,
        Command::Sources(group) => sources::run(group).await,
        Command::Endpoints(group) => endpoints::run(group).await,
        Command::Deliveries(group) => deliveries::run(group).await,
        Command::Replays(group) => replays::run(group).await,
        Command::Events(group) => events::run(group).await,
        Command::Usage(arguments) => usage::run(arguments).await,
        Command::Feed(arguments) => feed::run(arguments).await,
        Command::Inbox(group) => inbox::run(group).await,
        Command::Audit(group) => audit::run(group).await,
        Command::Erasures(group) => erasures::run(group).await,
        Command::Completions { shell } => print_completions(shell),
    }
}

/// Whether `--preset` is the only setting on the command line. Environment variables do not count.
fn is_preset_the_only_flag(layer: &Layer, matches: &ArgMatches) -> bool {
    let names = layer.names().into_iter().chain(["config"]);
    let flags = names.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
    flags.eq(["preset"])
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The script goes through a buffer, because the generator panics if standard output is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tidings", &mut script);
    output::print(script)
}

/// Cuts a URL that a usage error quotes down to its scheme. A URL whose flag was forgotten is
/// quoted as an unexpected argument, and it may hold a password.
fn redact_urls(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        let argument = error.get(kind).map(ToString::to_string).unwrap_or_default();
        if let Some((scheme, _)) = argument.split_once("://") {
            error.insert(kind, ContextValue::String(format!("{scheme}://…")));
        }
    }
    error
}
