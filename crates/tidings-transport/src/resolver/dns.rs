//! The name servers of `resolv.conf`, asked one after another as `resolv.conf(5)` describes.
//!
//! hickory's own pool races its servers. Told not to, it neither reaches the second after a timeout
//! nor goes on after a refusal. So each server has a resolver of its own, and the order is kept here.

use std::{
    io,
    net::IpAddr,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use hickory_resolver::{
    config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts},
    net::{DnsError, NetError},
    proto::{op::ResponseCode, rr::Name},
};
use resolv_conf::Config;

use super::name_server::NameServer;
use crate::system_error;

/// Limits how long a missing record is cached, so that a customer who has just created the record
/// need not wait out the zone's negative TTL.
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(10);
/// These three limits are the C library's.
const MAX_SERVERS: usize = 3;
const MAX_ROUNDS: u32 = 5;
const MAX_TIMEOUT_SECONDS: u32 = 30;

pub(super) struct Dns {
    /// There is at least one.
    servers: Vec<NameServer>,
    /// How many times each server is asked, at most.
    rounds: u32,
    /// With `options rotate`, counts the look-ups, each of which begins with the next server.
    rotation: Option<AtomicUsize>,
    wants_ipv6: bool,
}

impl Dns {
    /// A line that cannot be read is skipped. With no `nameserver` line, this machine is asked.
    pub fn parse(resolv_conf: &[u8], port: u16) -> Result<Self, NetError> {
        let (config, _skipped_lines) = Config::parse_with_errors(resolv_conf);
        let mut addresses: Vec<IpAddr> = config.nameservers.iter().map(Into::into).collect();
        addresses.truncate(MAX_SERVERS);
        if addresses.is_empty() {
            addresses.push([127, 0, 0, 1].into());
        }

        let search = search_domains(&config);
        let mut servers = Vec::new();
        for &address in &addresses {
            let mut server = if config.use_vc {
                NameServerConfig::tcp(address)
            } else {
                NameServerConfig::udp_and_tcp(address)
            };
            for connection in &mut server.connections {
                connection.port = port;
            }
            let only_server = ResolverConfig::from_parts(None, search.clone(), vec![server]);
            let has_stand_in = addresses.len() > 1;
            servers.push(NameServer::new(
                only_server,
                options(&config),
                has_stand_in,
            )?);
        }

        Ok(Self {
            servers,
            rounds: config.attempts.clamp(1, MAX_ROUNDS),
            rotation: config.rotate.then(AtomicUsize::default),
            wants_ipv6: !config.no_aaaa,
        })
    }

    /// The first server that knows whether the name has addresses has the last word. But a server
    /// that was passed over may know names that the later ones do not, so it is asked before a name
    /// is given up.
    pub async fn lookup(&self, name: &Name) -> io::Result<Vec<IpAddr>> {
        let mut last_error = NetError::Timeout;
        for _ in 0..self.rounds {
            // This holds a negative answer, with the position of the server that gave it.
            let mut denial: Option<(usize, io::Error)> = None;
            for (position, server) in self.servers_in_turn() {
                if denial
                    .as_ref()
                    .is_some_and(|(denier, _)| *denier < position)
                {
                    continue;
                }
                match server.lookup(name, self.wants_ipv6).await {
                    Ok(addresses) if addresses.is_empty() => {
                        denial = Some((position, no_address()))
                    }
                    Ok(addresses) => return Ok(addresses),
                    Err(error) if error.is_no_records_found() => {
                        denial = Some((position, explain(&error)));
                    }
                    Err(error) if is_shortage(&error) => return Err(explain(&error)),
                    Err(error) => last_error = error,
                }
            }
            if let Some((_, error)) = denial {
                return Err(error);
            }
        }
        Err(explain(&last_error))
    }

    /// The servers in their order, except that those which are down come last. Otherwise every
    /// attempt would wait for them. Each comes with the position that it has when none is down.
    fn servers_in_turn(&self) -> Vec<(usize, &NameServer)> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        if let Some(lookups) = &self.rotation {
            servers.rotate_left(lookups.fetch_add(1, Ordering::Relaxed) % self.servers.len());
        }
        let mut servers: Vec<_> = servers.into_iter().enumerate().collect();
        servers.sort_by_cached_key(|(_, server)| server.is_down());
        servers
    }
}

/// The domains that the file lists, or else the domain of this machine's own name.
fn search_domains(config: &Config) -> Vec<Name> {
    let mut domains: Vec<String> = config.get_last_search_or_domain().cloned().collect();
    if domains.is_empty() {
        domains.extend(config.get_system_domain());
    }
    domains
        .iter()
        .filter_map(|domain| Name::from_str_relaxed(domain).ok())
        .collect()
}

fn options(config: &Config) -> ResolverOpts {
    let mut options = ResolverOpts::default();
    options.ndots = config.ndots as usize;
    options.timeout = Duration::from_secs(config.timeout.clamp(1, MAX_TIMEOUT_SECONDS).into());
    options.edns0 = config.edns0;
    // hickory counts only the repetitions, and would make them before the next server's turn.
    options.attempts = 0;
    options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
    options.use_hosts_file = ResolveHosts::Never;
    options
}

/// Whether this machine lacked the means to ask. Another server could then give a wrong answer.
fn is_shortage(error: &NetError) -> bool {
    matches!(error, NetError::Io(cause) if system_error::is_shortage(cause))
}

fn no_address() -> io::Error {
    io::Error::other("it has no address")
}

/// The cause in words for a customer.
fn explain(error: &NetError) -> io::Error {
    let cause = match error {
        _ if error.is_nx_domain() => "there is no such name",
        _ if error.is_no_records_found() => return no_address(),
        // The system's error code is kept, so that the caller can recognise a lack of sockets.
        NetError::Io(cause)
            if system_error::is_shortage(cause)
                && let Some(code) = cause.raw_os_error() =>
        {
            return io::Error::from_raw_os_error(code);
        }
        NetError::Timeout => "no name server answered in time",
        NetError::Dns(DnsError::ResponseCode(ResponseCode::ServFail)) => {
            "its name servers failed to answer. Check the domain's delegation and its DNSSEC \
             records"
        }
        NetError::Dns(_) => "the name server refused the question",
        _ if error.is_transport_error() => "the sender cannot reach its name server",
        _ => "the name server gave no usable answer",
    };
    io::Error::other(cause)
}
