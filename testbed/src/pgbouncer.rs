//! PgBouncer, a connection pooler for PostgreSQL, in transaction mode.

use std::{io::Result, process::Child};

use crate::{
    Database,
    programs::{kill_and_wait, sbin_program},
    sandbox::Sandbox,
};

pub struct PgBouncer {
    /// The URL that reaches the database through PgBouncer.
    pub url: String,
    child: Child,
    _sandbox: Sandbox,
}

impl PgBouncer {
    /// Starts PgBouncer in front of `database`. Each transaction gets the session that has been
    /// idle longest, so that no client can rely on keeping a session.
    pub fn start(database: &Database) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let port = sandbox.port;
        let postgres_port = database.port;
        let settings = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={postgres_port} user=postgres\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             pool_mode = transaction\n\
             server_round_robin = 1\n"
        );
        sandbox.write("pgbouncer.ini", &settings)?;

        let mut command = sandbox.command(sbin_program("pgbouncer"));
        command.arg("pgbouncer.ini");
        let child = sandbox.start_postgres_server(&mut command)?;

        Ok(Self {
            url: format!("postgres://postgres@127.0.0.1:{port}/{}", database.name),
            child,
            _sandbox: sandbox,
        })
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = kill_and_wait(&mut self.child);
    }
}
