//! An HTTP proxy that wants a password.

use std::{fs, io::Result, net::TcpStream, process::Child};

use crate::sandbox::Sandbox;

pub struct Tinyproxy {
    pub port: u16,
    child: Child,
    sandbox: Sandbox,
}

impl Tinyproxy {
    pub fn start(user: &str, password: &str) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let port = sandbox.port;
        sandbox.write(
            "conf",
            &format!(
                "Listen 127.0.0.1\nPort {port}\nLogLevel Connect\nBasicAuth {user} {password}\n"
            ),
        )?;
        let is_ready = || Ok(TcpStream::connect(("127.0.0.1", port)).is_ok());
        let child = sandbox.serve_until(
            sandbox.command("tinyproxy").args(["-d", "-c", "conf"]),
            is_ready,
        )?;
        Ok(Self {
            port,
            child,
            sandbox,
        })
    }

    /// It has each request's line.
    pub fn log(&self) -> Result<String> {
        fs::read_to_string(self.sandbox.path("log"))
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
