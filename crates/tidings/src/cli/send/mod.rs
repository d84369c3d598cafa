//! `tidings send`.
//!
//! Events are stored in the order of the input, up to the first that cannot be. So one number says
//! what was sent, and where to go on. Each has an id before it leaves, so a request whose answer
//! was lost can be repeated.

mod batches;
pub mod ids;
mod one;
mod report;
pub mod split;
mod upload;

use std::{
    fs::File,
    io::{self, BufReader, IsTerminal, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use batches::Batches;
use ids::Run;
use indicatif::{ProgressBar, ProgressStyle};
use report::Report;
use split::Events;
use upload::Upload;

use super::{
    client::Remote,
    exit::{Exit, usage},
    signals::interruption,
};

/// For a server that has become unavailable.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
pub struct Arguments {
    /// Events as JSON: one, an array, or one after another as in JSON Lines [default: standard
    /// input]
    #[arg(conflicts_with = "Event")]
    file: Option<PathBuf>,
    /// Leave out this many events at the start, to go on where a run stopped
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 0,
        conflicts_with = "Event"
    )]
    skip: u64,
    /// Events with no id get one from this name, their number and their text, so that the same run
    /// again stores none twice [default: a random name]
    #[arg(long, value_name = "NAME", conflicts_with = "Event")]
    run: Option<Run>,
    #[command(flatten)]
    event: one::Event,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(
    Arguments {
        file,
        skip,
        run,
        event,
        remote,
    }: Arguments,
) -> Result<()> {
    let (client, output) = remote.open()?;
    if event.is_given() {
        return event.send(&client, output).await;
    }
    let (input, length) = open(file.as_deref())?;
    let (run, stop) = (run.unwrap_or_else(Run::random), interruption()?);
    let mut batches = Batches::read(Events::new(BufReader::new(input)), skip, run.clone());
    let (mut report, bar) = (Report::new(skip, run), progress_bar(length)?);
    let mut upload = Upload {
        client: &client,
        report: &mut report,
        bar: &bar,
    };
    let result = tokio::select! {
        // A hang-up also ends the program that writes the input, which must not pass for the
        // input's end.
        biased;
        () = stop => Err(Exit::Interrupted.because("interrupted")),
        result = upload.all(&mut batches) => result,
    };
    bar.finish_and_clear();
    report.conclude(result, output)
}

/// With its length, if that is known.
fn open(file: Option<&Path>) -> Result<(Box<dyn Read + Send>, Option<u64>)> {
    const OR_ONE: &str = "For one event from flags, use --type";
    match file {
        None if io::stdin().is_terminal() => Err(usage(format!(
            "name a file of events, or pipe them in. {OR_ONE}"
        ))),
        Some(path) if path != "-" => {
            let file = File::open(path)
                .map_err(|why| usage(format!("cannot read {}: {why}. {OR_ONE}", path.display())))?;
            if file.metadata()?.is_dir() {
                return Err(usage(format!(
                    "{} is a directory; name a file of events",
                    path.display()
                )));
            }
            let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
            Ok((Box::new(file), length))
        }
        _ => Ok((Box::new(io::stdin()), None)),
    }
}

/// It shows only on a terminal.
fn progress_bar(length: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length),
            "{wide_bar} {percent}%  {msg}  {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {msg}  {bytes}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}
