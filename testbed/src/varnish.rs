//! Varnish, a caching proxy, with the rules that it has when it is installed.

use std::{
    io::Result,
    net::TcpStream,
    path::Path,
    process::{Child, Command},
};

use crate::sandbox::Sandbox;

pub struct Varnish {
    pub port: u16,
    child: Child,
    _sandbox: Sandbox,
}

impl Varnish {
    /// Starts it in front of `backend`, which is an address and a port.
    pub fn start(backend: &str) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let port = sandbox.port;
        let program = Some("/usr/sbin/varnishd")
            .filter(|path| Path::new(path).exists())
            .unwrap_or("varnishd");
        let mut command = sandbox.command(program);
        command.args([
            "-F",
            "-j",
            "none",
            "-T",
            "none",
            "-s",
            "malloc,16m",
            "-p",
            "vsl_space=1m",
        ]);
        command.args(["-a", &format!("127.0.0.1:{port}"), "-b", backend]);
        command.arg("-n").arg(sandbox.path("state"));
        let child = sandbox.serve_until(&mut command, || {
            Ok(TcpStream::connect(("127.0.0.1", port)).is_ok())
        })?;
        Ok(Self {
            port,
            child,
            _sandbox: sandbox,
        })
    }
}

impl Drop for Varnish {
    fn drop(&mut self) {
        // SIGTERM rather than SIGKILL, so that it stops its worker process too.
        let _ = Command::new("sh")
            .args(["-c", &format!("kill {}", self.child.id())])
            .status();
        let _ = self.child.wait();
    }
}
