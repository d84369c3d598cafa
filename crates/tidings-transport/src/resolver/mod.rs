//! Looking up the addresses of a receiver's host name.
//!
//! The C library's resolver would take a thread for each look-up, so one customer's slow names could
//! hold up everyone's. This one takes none, and follows the same two files.

mod dns;
mod hosts;
mod name_server;
mod watched_file;

use std::{io, net::IpAddr, path::Path, pin::Pin};

use hickory_resolver::proto::rr::Name;

use self::{dns::Dns, hosts::Hosts, watched_file::WatchedFile};

const DNS_PORT: u16 = 53;

/// Turns a host name into addresses.
pub trait Resolve: Send + Sync {
    /// Returns at least one address, or the reason why there is none.
    fn resolve<'a>(
        &'a self,
        name: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send + 'a>>;
}

/// Looks in the hosts file and then in DNS, whose answers are cached for their TTL. A change to
/// either file counts from the next look-up.
pub struct SystemResolver {
    hosts: WatchedFile<Hosts>,
    dns: WatchedFile<Dns>,
}

impl SystemResolver {
    /// Follows the system's own files.
    pub fn new() -> anyhow::Result<Self> {
        Self::with_files(
            Path::new("/etc/hosts"),
            Path::new("/etc/resolv.conf"),
            DNS_PORT,
        )
    }

    /// Follows other files, whose name servers listen on `port`.
    pub fn with_files(hosts: &Path, resolv_conf: &Path, port: u16) -> anyhow::Result<Self> {
        Ok(Self {
            hosts: WatchedFile::open(hosts, |bytes| Ok(Hosts::parse(bytes)))?,
            dns: WatchedFile::open(resolv_conf, move |bytes| Ok(Dns::parse(bytes, port)?))?,
        })
    }

    async fn lookup(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        // If the file has a name in only one address family, DNS does not add the other.
        if let Some(listed) = self.hosts.get().addresses(name) {
            return Ok(listed);
        }

        // The name is ASCII already, and the stricter default parser rejects underscores.
        let mut name =
            Name::from_ascii(name).map_err(|_| io::Error::other("it is not a valid DNS name"))?;
        // A name with a dot is made absolute. Otherwise, if it failed, it would be tried below this
        // machine's search domains, where it may be something private.
        if name.num_labels() > 1 {
            name.set_fqdn(true);
        }
        self.dns.get().lookup(&name).await
    }
}

impl Resolve for SystemResolver {
    fn resolve<'a>(
        &'a self,
        name: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send + 'a>> {
        Box::pin(self.lookup(name))
    }
}
