//! Runs the built binary, for tests of what only a real process shows: flags, signals, crashes and
//! exit codes.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use tokio::process::{Child, Command};

use super::{ApiClient, MASTER_KEY, OPERATOR_KEY, TIMEOUT, TestStore, eventually};

/// A working directory and store, which outlive the processes which run in it.
pub struct Installation {
    pub store: TestStore,
}

/// A `tidings serve` that may not be listening yet. Dropping it kills the process.
pub struct StartingProcess {
    child: Child,
    output_path: PathBuf,
}

/// A running `tidings serve`. Dropping it kills the process.
pub struct ServerProcess {
    pub operator: ApiClient,
    child: Child,
    output_path: PathBuf,
}

impl Installation {
    pub fn new() -> Self {
        Self {
            store: TestStore::new(),
        }
    }

    pub fn on_sqlite() -> Self {
        Self::with_store(TestStore::with_database(None))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.store.path(name)
    }

    /// Builds a `tidings` command that runs in this directory, with an empty environment.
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

    /// Builds a `tidings serve` command that uses a free port and the tests' operator key.
    pub fn serve_command(&self, flags: &[&str]) -> Command {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        command
            .args(flags)
            .env("TIDINGS_OPERATOR_KEY", OPERATOR_KEY);
        if let Some(url) = self.store.database_url() {
            command
                .env("TIDINGS_DATABASE_URL", url)
                .env("TIDINGS_MASTER_KEY", MASTER_KEY);
        }
        command
    }

    /// Builds a `tidings rekey` command for this store.
    pub fn rekey_command(&self, old_key: &str, new_key: &str) -> Command {
        let mut command = self.command(&["rekey"]);
        command
            .env("TIDINGS_MASTER_KEY", old_key)
            .env("TIDINGS_NEW_MASTER_KEY", new_key);
        if let Some(url) = self.store.database_url() {
            command.env("TIDINGS_DATABASE_URL", url);
        }
        command
    }

    pub async fn start(&self, flags: &[&str]) -> ServerProcess {
        self.spawn(&mut self.serve_command(flags)).await
    }

    /// Like [`Installation::start`], but a shell first runs `script`, such as `ulimit -n 256`.
    pub async fn start_after_script(&self, script: &str, flags: &[&str]) -> ServerProcess {
        let serve = self.serve_command(flags).into_std();
        let variables = serve
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));

        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &format!(r#"{script} && exec "$@""#), "sh"])
            .arg(serve.get_program())
            .args(serve.get_args())
            .env_clear()
            .envs(variables)
            .current_dir(self.path(""))
            .kill_on_drop(true);

        self.spawn(&mut shell).await
    }

    /// Runs a command that starts a server, and returns once the server is listening.
    pub async fn spawn(&self, command: &mut Command) -> ServerProcess {
        self.launch(command).until_listening().await
    }

    /// Runs a command that starts a server, and does not wait for it.
    pub fn launch(&self, command: &mut Command) -> StartingProcess {
        let output_file = tempfile::NamedTempFile::new_in(self.path("")).unwrap();
        let (file, output_path) = output_file.keep().unwrap();
        let child = command
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();

        StartingProcess { child, output_path }
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn expect_success(command: &mut Command) -> String {
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{output:?}");

        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a command that must fail, and returns its standard error.
    pub async fn expect_failure(command: &mut Command) -> String {
        let output = tokio::time::timeout(TIMEOUT, command.output())
            .await
            .expect("it kept running")
            .unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");

        String::from_utf8(output.stderr).unwrap()
    }

    pub fn with_store(store: TestStore) -> Self {
        Self { store }
    }
}

impl StartingProcess {
    pub async fn wait_for_output(&self, text: &str) {
        eventually(text, async || {
            let output = std::fs::read_to_string(&self.output_path).unwrap();
            output.contains(text).then_some(())
        })
        .await
    }

    pub async fn until_listening(mut self) -> ServerProcess {
        let address = eventually("the server to listen", async || {
            let output = std::fs::read_to_string(&self.output_path).unwrap();
            let exit_status = self.child.try_wait().unwrap();
            assert!(exit_status.is_none(), "it ended: {output}");

            // The address ends with the line, or with a quote if the log is JSON.
            let (_, rest) = output.split_once("listening on http://")?;
            let (address, _) = rest.split_once(['\n', '"'])?;
            address.parse().ok()
        })
        .await;

        ServerProcess {
            operator: ApiClient::operator(address),
            child: self.child,
            output_path: self.output_path,
        }
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub async fn stop(self) -> ExitStatus {
        send_signal(&self.child, "TERM").await;
        wait_for_exit(self.child).await
    }
}

impl ServerProcess {
    /// Returns a client for the operator, acting in the organization that `--dev` creates.
    pub fn demo(&self) -> ApiClient {
        self.operator.with_header("x-organization-id", "demo")
    }

    /// Returns the process's standard output and log so far.
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output_path).unwrap()
    }

    /// Sets the soft limit on one of the process's resources, and returns the previous one.
    #[cfg(target_os = "linux")]
    pub fn set_soft_limit(&self, resource: rlimit::Resource, soft: u64) -> u64 {
        let pid = self.child.id().unwrap() as i32;
        let mut old_soft = 0;
        let mut hard = 0;
        rlimit::prlimit(pid, resource, None, Some((&mut old_soft, &mut hard))).unwrap();
        rlimit::prlimit(pid, resource, Some((soft, hard)), None).unwrap();

        old_soft
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends SIGTERM, and does not wait.
    pub async fn terminate(&self) {
        self.signal("TERM").await;
    }

    pub async fn signal(&self, name: &str) {
        send_signal(&self.child, name).await;
    }

    /// Waits for the process to end.
    pub async fn exit_status(self) -> ExitStatus {
        wait_for_exit(self.child).await
    }
}

async fn send_signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id().unwrap());
    let status = Command::new("sh").args(["-c", &kill]).status().await;
    assert!(status.unwrap().success());
}

async fn wait_for_exit(mut child: Child) -> ExitStatus {
    tokio::time::timeout(TIMEOUT, child.wait())
        .await
        .expect("it kept running")
        .unwrap()
}
