//! Varnish, a caching proxy, with its default caching rules.

use std::{
    io::Result,
    process::{Child, Command},
};

use crate::{programs::sbin_program, sandbox::Sandbox};

pub struct Varnish {
    pub port: u16,
    child: Child,
    _sandbox: Sandbox,
}

impl Varnish {
    /// Starts Varnish in front of `backend`, which is an address and a port.
    pub fn start(backend: &str) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let port = sandbox.port;

        let mut command = sandbox.command(sbin_program("varnishd"));
        command
            .arg("-F") // Stay in the foreground.
            .args(["-j", "none"]) // Use no jail.
            .args(["-T", "none"]) // Open no management port.
            .args(["-s", "malloc,16m"])
            .args(["-p", "vsl_space=1m"])
            .args(["-a", &format!("127.0.0.1:{port}")])
            .args(["-b", backend])
            .arg("-n")
            .arg(sandbox.path("state"));
        let child = sandbox.start_tcp_server(&mut command)?;

        Ok(Self {
            port,
            child,
            _sandbox: sandbox,
        })
    }
}

impl Drop for Varnish {
    fn drop(&mut self) {
        // Send SIGTERM rather than SIGKILL, so that Varnish stops its worker process too.
        let terminate = format!("kill {}", self.child.id());
        let _ = Command::new("sh").args(["-c", &terminate]).status();
        let _ = self.child.wait();
    }
}
