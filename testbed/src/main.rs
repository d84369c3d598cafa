//! Runs a command with a PostgreSQL of its own, on which the test suites then run.

use std::{
    env, io,
    process::{Command, ExitCode},
};

use tidings_testbed::{Postgres, VARIABLE};

fn main() -> io::Result<ExitCode> {
    let mut words = env::args_os().skip(1);
    let program = words
        .next()
        .ok_or_else(|| io::Error::other("give a command, such as `cargo test --workspace`"))?;
    let postgres = Postgres::start(&["fsync=off", "max_connections=500"], &[])?;
    let status = Command::new(program)
        .args(words)
        .env(VARIABLE, postgres.port.to_string())
        .status()?;
    Ok(if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
