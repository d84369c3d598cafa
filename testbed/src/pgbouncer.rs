//! PgBouncer in transaction mode.

use std::{io::Result, path::Path, process::Child};

use crate::{Database, sandbox::Sandbox};

pub struct PgBouncer {
    /// Of the database, through it.
    pub url: String,
    child: Child,
    _sandbox: Sandbox,
}

impl PgBouncer {
    /// Each transaction gets the session that has been idle longest, so that nothing can rely on
    /// keeping one.
    pub fn start(database: &Database) -> Result<Self> {
        let (sandbox, Database { port: behind, name }) = (Sandbox::new()?, database);
        let port = sandbox.port;
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={behind} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        );
        sandbox.write("pgbouncer.ini", &settings)?;
        let program = Some("/usr/sbin/pgbouncer")
            .filter(|path| Path::new(path).exists())
            .unwrap_or("pgbouncer");
        let child = sandbox.serve(sandbox.command(program).arg("pgbouncer.ini"))?;
        Ok(Self {
            url: format!("postgres://postgres@127.0.0.1:{port}/{name}"),
            child,
            _sandbox: sandbox,
        })
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
