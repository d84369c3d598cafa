//! Tinyproxy, an HTTP proxy, set up to require a user name and a password.

use std::{io::Result, process::Child};

use crate::{programs::kill_and_wait, sandbox::Sandbox};

pub struct Tinyproxy {
    pub port: u16,
    child: Child,
    sandbox: Sandbox,
}

impl Tinyproxy {
    pub fn start(user: &str, password: &str) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let port = sandbox.port;
        let settings = format!(
            "Listen 127.0.0.1\n\
             Port {port}\n\
             LogLevel Connect\n\
             BasicAuth {user} {password}\n"
        );
        sandbox.write("conf", &settings)?;

        let mut command = sandbox.command("tinyproxy");
        command.args(["-d", "-c", "conf"]);
        let child = sandbox.start_tcp_server(&mut command)?;

        Ok(Self {
            port,
            child,
            sandbox,
        })
    }

    /// Returns the proxy's log, which has the request line of every request.
    pub fn log(&self) -> Result<String> {
        self.sandbox.log()
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        let _ = kill_and_wait(&mut self.child);
    }
}
