//! The built binary.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use tokio::process::{Child, Command};

use super::{Api, MASTER_KEY, OPERATOR_KEY, PATIENCE, Place, eventually};

/// A working directory that outlives the processes which run in it.
pub struct Installation(pub Place);

pub struct Process {
    pub operator: Api,
    child: Child,
    output: PathBuf,
}

impl Installation {
    pub fn new() -> Self {
        Self(Place::new())
    }

    pub fn on_sqlite() -> Self {
        Self(Place::on(None))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    /// With an empty environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidings"));
        command
            .args(arguments)
            .env_clear()
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// `tidings serve` on a free port, with the tests' operator key.
    pub fn serve(&self, flags: &[&str]) -> Command {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        command
            .args(flags)
            .env("TIDINGS_OPERATOR_KEY", OPERATOR_KEY);
        if let Some(url) = self.0.url() {
            command
                .env("TIDINGS_DATABASE_URL", url)
                .env("TIDINGS_MASTER_KEY", MASTER_KEY);
        }
        command
    }

    /// As [`Installation::start`], after a shell has run `script`, such as `ulimit -n 256`.
    pub async fn start_after(&self, script: &str, flags: &[&str]) -> Process {
        let (serve, mut shell) = (self.serve(flags).into_std(), Command::new("/bin/sh"));
        shell
            .args(["-c", &format!(r#"{script} && exec "$@""#), "sh"])
            .arg(serve.get_program())
            .args(serve.get_args());
        shell.env_clear().envs(
            serve
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        self.spawn(shell.current_dir(self.path("")).kill_on_drop(true))
            .await
    }

    pub async fn start(&self, flags: &[&str]) -> Process {
        self.spawn(&mut self.serve(flags)).await
    }

    /// Returns when it is listening.
    pub async fn spawn(&self, command: &mut Command) -> Process {
        let (file, output) = tempfile::NamedTempFile::new_in(self.path(""))
            .unwrap()
            .keep()
            .unwrap();
        let mut child = command
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        let address = eventually("the server to listen", async || {
            let said = std::fs::read_to_string(&output).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {said}");
            said.split_once("listening on http://")?
                .1
                .split_once(['\n', '"'])?
                .0
                .parse()
                .ok()
        })
        .await;
        Process {
            operator: Api::operator(address),
            child,
            output,
        }
    }

    /// What a command that must succeed says.
    pub async fn success(command: &mut Command) -> String {
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command that must fail says.
    pub async fn refusal(command: &mut Command) -> String {
        let output = tokio::time::timeout(PATIENCE, command.output())
            .await
            .expect("it kept running")
            .unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

impl Process {
    /// The operator, acting in the organization that `--dev` creates.
    pub fn demo(&self) -> Api {
        self.operator.with("x-organization-id", "demo")
    }

    /// Its standard output and its log.
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    /// Sets a soft limit, and returns what it was.
    #[cfg(target_os = "linux")]
    pub fn limit(&self, resource: rlimit::Resource, soft: u64) -> u64 {
        let (id, mut old) = (self.child.id().unwrap() as i32, (0, 0));
        rlimit::prlimit(id, resource, None, Some((&mut old.0, &mut old.1))).unwrap();
        rlimit::prlimit(id, resource, Some((soft, old.1)), None).unwrap();
        old.0
    }

    /// SIGKILL.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn terminate(&self) {
        self.signal("TERM").await;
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

    pub async fn exit_status(mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("it kept running")
            .unwrap()
    }
}
