//! Starts a throwaway PostgreSQL server and runs a command, such as `cargo test`, with the server's
//! port in its environment. The test suites then run on that server instead of SQLite.

use std::{
    env, io,
    process::{Command, ExitCode},
};

use tidings_testbed::{PORT_VARIABLE, Postgres};

fn main() -> io::Result<ExitCode> {
    let mut args = env::args_os().skip(1);
    let program = args
        .next()
        .ok_or_else(|| io::Error::other("give a command, such as `cargo test --workspace`"))?;

    let postgres = Postgres::start(&["fsync=off", "max_connections=500"], &[])?;
    let status = Command::new(program)
        .args(args)
        .env(PORT_VARIABLE, postgres.port.to_string())
        .status()?;

    if status.success() {
        Ok(ExitCode::SUCCESS)
    } else {
        Ok(ExitCode::FAILURE)
    }
}
