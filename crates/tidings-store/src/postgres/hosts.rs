//! Works out which servers a URL names, from its hosts, addresses and ports, as libpq does.
//! The one difference is that a repeated parameter adds to its list, where libpq keeps the last.

use std::net::IpAddr;

use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

const DEFAULT_PORT: u16 = 5432;
pub(super) const NO_HOST: &str =
    "it must name a host, or a socket's directory with ?host=/run/postgresql";

/// The error is the message for the operator.
type Result<T> = std::result::Result<T, &'static str>;

/// Three lists, whose items of the same index describe one server.
#[derive(Default)]
pub(super) struct HostLists {
    hosts: Vec<Host>,
    /// An item is `None` if the host's name is to be looked up.
    addresses: Vec<Option<IpAddr>>,
    ports: Vec<u16>,
}

impl HostLists {
    /// Adds the items of the parameter `host`.
    pub fn add_hosts(&mut self, list: &str) {
        for item in list.split(',') {
            let host = match item {
                #[cfg(unix)]
                directory if directory.starts_with('/') => Host::Unix(directory.into()),
                name => Host::Tcp(name.into()),
            };
            self.hosts.push(host);
        }
    }

    /// Adds the items of the parameter `hostaddr`.
    pub fn add_addresses(&mut self, list: &str) -> Result<()> {
        for item in list.split(',') {
            let address = match item {
                "" => None,
                _ => Some(item.parse().or(Err("hostaddr must be an IP address"))?),
            };
            self.addresses.push(address);
        }
        Ok(())
    }

    /// Adds the items of the parameter `port`.
    pub fn add_ports(&mut self, list: &str) -> Result<()> {
        for item in list.split(',') {
            let port = match item {
                "" => DEFAULT_PORT,
                _ => item.parse().or(Err("port must be a number up to 65535"))?,
            };
            self.ports.push(port);
        }
        Ok(())
    }

    /// Takes the hosts and the ports that stand before the URL's query, unless a parameter has
    /// replaced them.
    pub fn fill_from(&mut self, before_query: &Config) {
        if self.hosts.is_empty() {
            self.hosts = before_query.get_hosts().into();
        }
        if self.ports.is_empty() {
            self.ports = before_query.get_ports().into();
        }
    }

    /// Makes a copy of `template`, which has no host, for each server.
    pub fn configs(&self, template: &Config) -> Result<Vec<Config>> {
        // A URL such as `postgres://:5433` has an empty host, which stands for no host at all.
        let has_hosts = self.hosts.iter().any(|host| !is_empty(host));
        let has_addresses = self.addresses.iter().any(Option::is_some);
        if has_hosts && has_addresses && self.hosts.len() != self.addresses.len() {
            return Err("it must have one hostaddr for each host");
        }

        let server_count = self.hosts.len().max(self.addresses.len());
        if self.ports.len() > 1 && self.ports.len() != server_count {
            return Err("it must have one port, or one for each host");
        }

        (0..server_count)
            .map(|index| self.config(index, template.clone()))
            .collect()
    }

    fn config(&self, index: usize, mut config: Config) -> Result<Config> {
        let port = self.ports.get(index).or(self.ports.first());
        config.port(port.copied().unwrap_or(DEFAULT_PORT));

        let host = self.hosts.get(index).filter(|host| !is_empty(host));
        let address = self.addresses.get(index).copied().flatten();
        match (host, address) {
            (Some(Host::Tcp(name)), _) => config.host(name),
            // As in libpq, a connection through a socket's directory never uses TLS.
            #[cfg(unix)]
            (Some(Host::Unix(directory)), None) => {
                config.host_path(directory).ssl_mode(SslMode::Disable)
            }
            // TLS needs a name to check, and here there is only the address.
            (_, Some(address)) => config.host(address.to_string()),
            (None, None) => return Err(NO_HOST),
        };
        if let Some(address) = address {
            config.hostaddr(address);
        }
        Ok(config)
    }
}

fn is_empty(host: &Host) -> bool {
    matches!(host, Host::Tcp(name) if name.is_empty())
}
