//! Counts what was sent, and tells the user the result and how to resume.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ids::Run, split::BadEvent};
use crate::cli::{
    exit::Exit,
    outcome::exit_for,
    output::{Output, note, pluralize},
};

/// The server's response for one event.
#[derive(Deserialize)]
pub struct Accepted {
    duplicate: bool,
}

/// How far a run has come.
pub struct Tally {
    run: Run,
    /// The events at the start of the input that `--skip` left out.
    skipped: u64,
    /// The events that the server has accepted, including duplicates.
    pub sent: u64,
    duplicates: u64,
    /// The events after the accepted ones that may have been stored, because their request had no
    /// clear response.
    pub in_doubt: u64,
}

impl Tally {
    pub fn new(skipped: u64, run: Run) -> Self {
        Self {
            run,
            skipped,
            sent: 0,
            duplicates: 0,
            in_doubt: 0,
        }
    }

    /// Prints the run's name if it is a random one. This must come before any event is sent,
    /// because after `kill -9`, or once the terminal has gone, it is too late.
    pub fn announce_run(&self) {
        if !self.run.is_named_by_user {
            note(format!(
                "If this is cut short, repeat the command with --run {} to store no event twice.",
                self.run
            ));
        }
    }

    pub fn add(&mut self, accepted: &[Accepted]) {
        let count = accepted.len() as u64;
        self.sent += count;
        self.in_doubt = self.in_doubt.saturating_sub(count);
        self.duplicates += accepted.iter().filter(|event| event.duplicate).count() as u64;
    }

    /// Prints the totals, and returns the upload's `result` with advice on how to resume. The
    /// upload's error takes precedence over a failure to print.
    pub fn report(&self, result: Result<()>, output: Output) -> Result<()> {
        let printed = self.print_totals(result.as_ref().err(), output);
        let Err(error) = result else {
            return printed;
        };

        let exit = exit_for(&error);
        if exit == Exit::Usage {
            return Err(error);
        }
        let advice = self.advice(error.is::<BadEvent>());
        Err(exit.error(format!("{error}\n{advice}")))
    }

    fn print_totals(&self, error: Option<&anyhow::Error>, output: Output) -> Result<()> {
        let json = json!({
            "sent": self.sent,
            "duplicates": self.duplicates,
            "inDoubt": self.in_doubt,
            "skip": self.skipped + self.sent,
            "run": self.run.to_string(),
            "error": error.map(error_json),
        });

        let sent = pluralize(self.sent, "event");
        let duplicates = if self.duplicates > 0 {
            format!(", including {}", pluralize(self.duplicates, "duplicate"))
        } else {
            String::new()
        };
        output.print_line(&json, format_args!("Sent {sent}{duplicates}."))
    }

    /// Says what became of the rest of the input, and which flags resume the run.
    fn advice(&self, has_bad_event: bool) -> String {
        let done = self.skipped + self.sent;
        let next = done + 1;
        let status = if self.in_doubt == 0 {
            format!("Nothing from event {next} on was stored.")
        } else {
            let in_doubt = pluralize(self.in_doubt, "event");
            format!("From event {next}, {in_doubt} may have been stored, and no later one.")
        };

        let mut flags = Vec::new();
        if done > 0 {
            flags.push(format!("--skip {done}"));
        }
        let is_run_useful =
            self.run.is_named_by_user || self.in_doubt > 0 || (self.sent > 0 && !has_bad_event);
        if is_run_useful {
            flags.push(format!("--run {}", self.run));
        }
        let flags = flags.join(" ");

        if flags.is_empty() {
            status
        } else if has_bad_event {
            format!("{status} Mend or remove the bad event, and send the input again with {flags}")
        } else {
            format!("{status} To go on with no duplicates, send the same input with {flags}")
        }
    }
}

/// Describes an error for `--json`, with the position of the event at fault if there is one.
fn error_json(error: &anyhow::Error) -> Value {
    let position = error.downcast_ref::<BadEvent>().map(|bad| bad.position);
    json!({
        "message": error.to_string(),
        "line": position.map(|position| position.line),
        "event": position.map(|position| position.number),
    })
}
