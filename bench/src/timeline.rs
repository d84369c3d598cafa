//! A timeline lists the steps of a run, so that a failure can be placed among them.

use std::{fmt, time::SystemTime};

#[derive(Default)]
pub struct Timeline(Vec<String>);

impl Timeline {
    /// Adds a step that begins now. Its time is in UTC, like the times in the servers' logs.
    pub fn note(&mut self, step: impl fmt::Display) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let hour = now.as_secs() / 3600 % 24;
        let minute = now.as_secs() / 60 % 60;
        let second = now.as_secs() % 60;
        let millisecond = now.subsec_millis();
        self.0.push(format!(
            "{hour:02}:{minute:02}:{second:02}.{millisecond:03} {step}"
        ));
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}
