//! A user's terminal: a directory, an environment, and the commands that are run in it.

use std::{fs, path::PathBuf, process::Stdio, sync::Arc};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::{Child, ChildStdin, Command};

use crate::rig::{Installation, OPERATOR_KEY, Rig, eventually};

#[derive(Clone)]
pub struct Shell {
    directory: Arc<Installation>,
    variables: Vec<(&'static str, String)>,
}

pub struct Running {
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Shell {
    /// With an empty environment.
    pub fn new() -> Self {
        Self {
            directory: Installation::on_sqlite().into(),
            variables: Vec::new(),
        }
    }

    /// The operator's, acting in `acme`.
    pub fn at(url: &str) -> Self {
        Self::new()
            .with("TIDINGS_URL", url)
            .with("TIDINGS_OPERATOR_KEY", OPERATOR_KEY)
            .with("TIDINGS_ORGANIZATION", "acme")
    }

    pub fn of(rig: &Rig) -> Self {
        Self::at(&rig.operator.base)
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut shell = self.without(name);
        shell.variables.push((name, value.into()));
        shell
    }

    pub fn without(&self, name: &str) -> Self {
        let mut shell = self.clone();
        shell.variables.retain(|(known, _)| *known != name);
        shell
    }

    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.directory.path(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// The words are separated by single spaces, so two in a row or one at the end make an empty
    /// word.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.directory.command(&Vec::from_iter(words.split(' ')));
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn start(&self, words: &str) -> Running {
        Self::spawn(self.command(words))
    }

    /// As [`Shell::start`], through a program that runs another, such as `nohup`.
    pub fn start_through(&self, wrapper: &[&str], words: &str) -> Running {
        let inner = self.command(words).into_std();
        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(inner.get_program())
            .args(inner.get_args());
        command.env_clear().envs(self.variables.iter().cloned());
        command
            .current_dir(self.directory.path(""))
            .kill_on_drop(true);
        Self::spawn(command)
    }

    fn spawn(mut command: Command) -> Running {
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(out.reopen().unwrap())
            .stderr(err.reopen().unwrap());
        Running {
            child: command.spawn().unwrap(),
            out,
            err,
        }
    }

    pub async fn run(&self, words: &str) -> Ended {
        self.start(words).end().await
    }

    /// The one object that a command prints with `--json`.
    pub async fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} --json")).await.is(0).object()
    }

    pub async fn list(&self, words: &str) -> Vec<Value> {
        self.run(&format!("{words} --json")).await.is(0).objects()
    }
}

impl Running {
    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Returns all that it has printed.
    pub async fn until_it_says(&self, words: &str) -> String {
        let said =
            || fs::read_to_string(&self.err).unwrap() + &fs::read_to_string(&self.out).unwrap();
        eventually(words, async || {
            Some(said()).filter(|said| said.contains(words))
        })
        .await
    }

    /// Ctrl-C.
    pub async fn interrupt(self) -> Ended {
        self.end_by("INT").await
    }

    pub async fn end_by(self, signal: &str) -> Ended {
        self.signal(signal).await;
        self.wait().await
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    /// Closes its input, and waits.
    pub async fn end(mut self) -> Ended {
        self.child.stdin = None;
        self.wait().await
    }

    async fn wait(mut self) -> Ended {
        let status = eventually("the command to end", async || {
            self.child.try_wait().unwrap()
        })
        .await;
        let [out, err] = [&self.out, &self.err].map(|file| fs::read_to_string(file).unwrap());
        Ended {
            code: status.code(),
            out,
            err,
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn is(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// On either output.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "no `{words}` in {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn hides(self, words: &str) -> Self {
        assert!(
            !self.out.contains(words) && !self.err.contains(words),
            "`{words}` is in {self:?}"
        );
        self
    }

    pub fn objects(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}
