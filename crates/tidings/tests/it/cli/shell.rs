//! A stand-in for a user's terminal, which runs `tidings` commands and captures their output.

use std::{fs, process::Stdio, sync::Arc};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::{Child, ChildStdin, Command};

use crate::harness::{Installation, OPERATOR_KEY, TestServer, Worker, eventually};

/// A working directory and environment variables. Copies of a shell share the directory.
#[derive(Clone)]
pub struct Shell {
    directory: Arc<Installation>,
    variables: Vec<(&'static str, String)>,
}

impl Shell {
    /// Returns a shell with an empty environment.
    pub fn new() -> Self {
        Self {
            directory: Installation::on_sqlite().into(),
            variables: Vec::new(),
        }
    }

    /// Returns the shell of an operator who acts in `acme` on the server at `url`.
    pub fn for_url(url: &str) -> Self {
        Self::new()
            .with_env("TIDINGS_URL", url)
            .with_env("TIDINGS_OPERATOR_KEY", OPERATOR_KEY)
            .with_env("TIDINGS_ORGANIZATION", "acme")
    }

    pub fn for_server(server: &TestServer) -> Self {
        Self::for_url(&server.operator.base_url)
    }

    /// Returns the shell of a pull endpoint's worker, which has only its token.
    pub fn for_worker(server: &TestServer, worker: &Worker) -> Self {
        Self::new()
            .with_env("TIDINGS_URL", &server.operator.base_url)
            .with_env("TIDINGS_KEY", &worker.token)
    }

    pub fn with_env(&self, name: &'static str, value: &str) -> Self {
        let mut shell = self.without_env(name);
        shell.variables.push((name, value.into()));
        shell
    }

    pub fn without_env(&self, name: &str) -> Self {
        let mut shell = self.clone();
        shell.variables.retain(|(existing, _)| *existing != name);
        shell
    }

    pub fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.directory.path(name), bytes).unwrap();
    }

    /// Builds a `tidings` command. `line` is split at every space, so two spaces in a row, or one
    /// at the end, make an empty argument.
    pub fn command(&self, line: &str) -> Command {
        let arguments: Vec<_> = line.split(' ').collect();
        let mut command = self.directory.command(&arguments);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn start(&self, line: &str) -> RunningCommand {
        RunningCommand::spawn(self.command(line))
    }

    /// Like [`Shell::start`], but through a program that runs another, such as `nohup`.
    pub fn start_through(&self, wrapper: &[&str], line: &str) -> RunningCommand {
        let inner = self.command(line).into_std();
        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(inner.get_program())
            .args(inner.get_args())
            .env_clear()
            .envs(self.variables.iter().cloned())
            .current_dir(self.directory.path(""))
            .kill_on_drop(true);

        RunningCommand::spawn(command)
    }

    pub async fn run(&self, line: &str) -> CommandOutput {
        self.start(line).finish().await
    }

    /// Runs a command that must succeed with `--json`, and returns the one object that it prints.
    pub async fn run_json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json")).await;
        output.expect_code(0).json()
    }

    /// Like [`Shell::run_json`], for a command that prints an object on each line.
    pub async fn run_json_lines(&self, line: &str) -> Vec<Value> {
        let output = self.run(&format!("{line} --json")).await;
        output.expect_code(0).json_lines()
    }
}

pub struct RunningCommand {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl RunningCommand {
    fn spawn(mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();

        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Waits until the command has printed `text`, on either output.
    pub async fn wait_for_output(&self, text: &str) {
        eventually(text, async || {
            let printed = read(&self.stderr) + &read(&self.stdout);
            printed.contains(text).then_some(())
        })
        .await;
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        let status = Command::new("sh").args(["-c", &kill]).status().await;
        assert!(status.unwrap().success());
    }

    /// Presses Ctrl-C, and waits for the command to end.
    pub async fn interrupt(self) -> CommandOutput {
        self.stop_with_signal("INT").await
    }

    pub async fn stop_with_signal(self, signal: &str) -> CommandOutput {
        self.signal(signal).await;
        self.wait().await
    }

    /// Closes the command's input, and waits for it to end.
    pub async fn finish(mut self) -> CommandOutput {
        self.child.stdin = None;
        self.wait().await
    }

    async fn wait(mut self) -> CommandOutput {
        let status = eventually("the command to end", async || {
            self.child.try_wait().unwrap()
        })
        .await;

        CommandOutput {
            code: status.code(),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    fs::read_to_string(file).unwrap()
}

/// How a command ended, and what it printed. Its assertions can be chained.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or `None` if a signal killed the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn expect_code(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Asserts that the command printed `text`, on either output.
    #[track_caller]
    pub fn expect_text(&self, text: &str) -> &Self {
        assert!(self.contains(text), "no `{text}` in {self:?}");
        self
    }

    /// Asserts that the command printed `text` on neither output.
    #[track_caller]
    pub fn expect_no_text(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "`{text}` is in {self:?}");
        self
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
