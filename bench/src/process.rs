//! A server or a relay that runs as a child process. Its use of memory, processor time and file
//! descriptors is read from Linux's `/proc`.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

/// The unit of the processor times in `/proc`.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A running process, which is killed when this value is dropped.
pub struct Process {
    pub address: SocketAddr,
    child: Child,
}

impl Process {
    /// Starts this program again as a relay that posts every event to each of `endpoint_urls`.
    pub fn spawn_relay(endpoint_urls: impl Iterator<Item = String>) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("--relay").args(endpoint_urls);
        Self::spawn(&mut command)
    }

    /// Starts `command`, and returns when its first line of output has said where it listens.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("{:?}", command.get_program()))?;

        // The child is wrapped before its address is known, so that an error below kills it.
        let mut process = Self {
            address: ([127, 0, 0, 1], 0).into(),
            child,
        };

        let stdout = process.child.stdout.as_mut().context("no output")?;
        let mut first_line = String::new();
        BufReader::new(stdout).read_line(&mut first_line)?;

        let (_, address) = first_line
            .split_once("http://")
            .context("it did not start")?;
        process.address = address.trim().parse()?;
        Ok(process)
    }

    /// Returns the most memory that has been resident at any time so far.
    pub fn peak_memory_mib(&self) -> Result<f64> {
        self.status_field_mib("VmHWM:")
    }

    /// Returns the memory that is resident now.
    pub fn memory_mib(&self) -> Result<f64> {
        self.status_field_mib("VmRSS:")
    }

    fn status_field_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
            .context("no such field")?;
        let kib: f64 = value.parse()?;
        Ok(kib / 1024.0)
    }

    /// Returns the processor time that the process has used so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        let ticks = cpu_ticks(&self.child.id().to_string()).context("the process has gone")?;
        Ok(CLOCK_TICK * ticks)
    }

    pub fn open_descriptors(&self) -> Result<usize> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.id()))?;
        Ok(descriptors.count())
    }

    /// Sends a signal. `name` has no `SIG` prefix.
    pub fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -{name} {}", self.child.id());
        let kill_status = Command::new("sh").args(["-c", &kill]).status()?;
        ensure!(kill_status.success());
        Ok(())
    }

    /// Sends SIGTERM, and waits for the process to end successfully.
    pub fn terminate(mut self) -> Result<()> {
        self.terminate_in_place()
    }

    /// Does the same as [`Process::terminate`], for an owner that will replace this value.
    pub fn terminate_in_place(&mut self) -> Result<()> {
        self.signal("TERM")?;
        let status = self.child.wait()?;
        ensure!(status.success(), "after SIGTERM it ended with {status}");
        Ok(())
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(self) {
        drop(self);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// Returns the clock ticks that a process and its ended children have used, or `None` if the
/// process has gone.
pub fn cpu_ticks(process_id: &str) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{process_id}/stat")).ok()?;

    // The program's name is in parentheses and may contain spaces. After it come 11 other fields,
    // and then `utime`, `stime`, `cutime` and `cstime`.
    let (_, after_name) = stat.rsplit_once(')')?;
    let times = after_name.split_whitespace().skip(11).take(4);
    times.map(|ticks| ticks.parse::<u32>().ok()).sum()
}
