//! What was sent and what was not, and how to go on.

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{ids::Run, split::Fault};
use crate::cli::{
    exit::Exit,
    output::{Output, count, note},
};

/// The server's answer for one event.
#[derive(Deserialize)]
pub struct Accepted {
    duplicate: bool,
}

pub struct Report {
    run: Run,
    skipped: u64,
    /// Duplicates included.
    pub sent: u64,
    duplicates: u64,
    /// The events after those that were sent, which have left and had no clear answer.
    pub in_doubt: u64,
}

impl Report {
    pub fn new(skipped: u64, run: Run) -> Self {
        Self {
            run,
            skipped,
            sent: 0,
            duplicates: 0,
            in_doubt: 0,
        }
    }

    /// Prints a made-up name before any event leaves. After `kill -9`, or once the terminal has
    /// gone, it is too late.
    pub fn announce_run(&self) {
        if !self.run.is_named {
            note(format!(
                "If this is cut short, repeat the command with --run {} to store no event twice.",
                self.run
            ));
        }
    }

    pub fn add(&mut self, accepted: &[Accepted]) {
        self.sent += accepted.len() as u64;
        self.in_doubt = self.in_doubt.saturating_sub(accepted.len() as u64);
        self.duplicates += accepted.iter().filter(|event| event.duplicate).count() as u64;
    }

    pub fn conclude(&self, result: Result<()>, output: Output) -> Result<()> {
        let Self {
            run,
            sent,
            duplicates,
            in_doubt,
            ..
        } = self;
        let error = result.as_ref().err().map(|error| {
            let place = error.downcast_ref::<Fault>().map(|fault| fault.place);
            let (line, event) = place.map(|place| (place.line, place.number)).unzip();
            json!({"message": error.to_string(), "line": line, "event": event})
        });
        let json = json!({
            "sent": sent, "duplicates": duplicates, "inDoubt": in_doubt,
            "skip": self.skipped + sent, "run": run.to_string(), "error": error,
        });
        let known = if *duplicates > 0 {
            format!(", including {}", count(*duplicates, "duplicate"))
        } else {
            "".into()
        };
        let printed = output.line(
            &json,
            format_args!("Sent {}{known}.", count(*sent, "event")),
        );
        let advise = |error| match Exit::of(&error) {
            Exit::Usage => error,
            exit => exit.because(format!("{error}\n{}", self.advice(error.is::<Fault>()))),
        };
        result.map_err(advise).and(printed)
    }

    fn advice(&self, is_of_input: bool) -> String {
        let done = self.skipped + self.sent;
        let rest = match self.in_doubt {
            0 => format!("Nothing from event {} on was stored.", done + 1),
            doubtful => {
                format!(
                    "From event {}, {} may have been stored, and no later one.",
                    done + 1,
                    count(doubtful, "event")
                )
            }
        };
        let skip = (done > 0).then(|| format!("--skip {done}"));
        let is_run_useful =
            self.run.is_named || self.in_doubt > 0 || (self.sent > 0 && !is_of_input);
        let run = is_run_useful.then(|| format!("--run {}", self.run));
        match Vec::from_iter(skip.into_iter().chain(run)).join(" ") {
            flags if flags.is_empty() => rest,
            flags if is_of_input => {
                format!(
                    "{rest} Mend or remove the bad event, and send the input again with {flags}"
                )
            }
            flags => {
                format!("{rest} To go on with no duplicates, send the same input with {flags}")
            }
        }
    }
}
