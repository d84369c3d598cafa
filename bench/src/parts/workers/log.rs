//! A worker's log is a file with one JSON entry on each line. Each entry is written at once, so the
//! log of a killed worker has everything that it had begun. Times are Unix milliseconds, on the clock
//! that the servers use too.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    path::Path,
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// Names one attempt of one delivery.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeaseId {
    pub delivery: String,
    /// From 1.
    pub attempt: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// The worker was handed a delivery, and has not yet worked on it.
    Handed {
        lease: LeaseId,
        sequence: i64,
        ends_at: i64,
        at: i64,
    },
    /// The worker is about to send an `ack`.
    Acking { lease: LeaseId, at: i64 },
    /// The worker is about to send a `nack`.
    Nacking { lease: LeaseId, at: i64 },
    /// The server has answered an `ack`, and did not call its receipt stale.
    Acked { lease: LeaseId },
    /// Another node than before has answered the worker.
    Moved { to: SocketAddr },
    /// The worker has leases that it will never settle, and is ready to be killed.
    Stalled,
}

pub struct Log(File);

impl Log {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::options().append(true).open(path)?))
    }

    pub fn write(&self, entry: &Entry) -> Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        Ok((&self.0).write_all(&line)?)
    }
}

/// Reads a log, without a last line that is still being written or that a kill has cut short.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    fs::read_to_string(path)?
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}

pub fn now() -> i64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as i64
}

/// Converts one of the API's times, such as `2026-07-18T10:01:00.000Z`, to Unix milliseconds.
pub fn parse_time(text: &str) -> Result<i64> {
    let fields = text
        .split_terminator(['-', 'T', ':', '.', 'Z'])
        .map(str::parse)
        .collect::<Result<Vec<i64>, _>>()
        .with_context(|| format!("{text} is not a time"))?;
    let [year, month @ 1..=12, day, hour, minute, second, millisecond] = fields[..] else {
        bail!("{text} is not a time");
    };

    let is_leap = |year: i64| year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let february = 28 + i64::from(is_leap(year));
    let month_lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let before_year: i64 = (1970..year)
        .map(|year| 365 + i64::from(is_leap(year)))
        .sum();
    let before_month: i64 = month_lengths[..month as usize - 1].iter().sum();

    let days = before_year + before_month + day - 1;
    let seconds = days * 86_400 + hour * 3600 + minute * 60 + second;
    Ok(seconds * 1000 + millisecond)
}
