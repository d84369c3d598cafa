//! Looking up the addresses of a receiver's host name.

use std::{
    io,
    net::IpAddr,
    pin::{Pin, pin},
    time::Duration,
};

use anyhow::Context;
use hickory_resolver::{
    Hosts, ResolverBuilder, TokioResolver,
    config::ResolveHosts,
    lookup_ip::LookupIp,
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::Query,
        rr::{Name, RecordType},
    },
};

/// How long to wait for IPv6 addresses once a name has IPv4 addresses. Some name servers never
/// answer a query for IPv6.
const IPV6_MAX_WAIT: Duration = Duration::from_millis(500);
/// Limits how long a missing record is cached, so that a customer who has just created the record
/// need not wait out the zone's negative TTL.
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(10);

/// Turns a host name into addresses.
pub trait Resolve: Send + Sync {
    /// Returns at least one address, or the reason why there is none.
    fn resolve<'a>(
        &'a self,
        name: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send + 'a>>;
}

/// Looks in the hosts file and then in DNS, whose answers are cached for their TTL.
pub struct SystemResolver {
    hosts: Hosts,
    dns: TokioResolver,
}

impl SystemResolver {
    /// Uses the name servers that the system is configured with.
    pub fn new() -> anyhow::Result<Self> {
        let builder =
            TokioResolver::builder_tokio().context("cannot read the system's DNS configuration")?;
        Self::from_builder(builder)
    }

    /// Uses the name servers that `builder` is configured with.
    pub fn from_builder(
        mut builder: ResolverBuilder<TokioRuntimeProvider>,
    ) -> anyhow::Result<Self> {
        let options = builder.options_mut();
        options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
        // The hosts file is consulted here instead. If the file has a name in only one address
        // family, hickory would add the other from DNS, whereas other programs take the file's
        // word.
        options.use_hosts_file = ResolveHosts::Never;

        Ok(Self {
            hosts: Hosts::from_system().unwrap_or_default(),
            dns: builder.build()?,
        })
    }

    async fn lookup(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        // The name is ASCII already, and the stricter default parser rejects underscores.
        let mut name =
            Name::from_ascii(name).map_err(|_| io::Error::other("it is not a valid DNS name"))?;

        let listed = self.lookup_in_hosts_file(&name);
        if !listed.is_empty() {
            return Ok(listed);
        }

        // A name with a dot is made absolute. Otherwise, if it failed, it would be tried below this
        // machine's search domains, where it may be something private.
        if name.num_labels() > 1 {
            name.set_fqdn(true);
        }
        match self.query_both_families(name).await {
            Ok(addresses) if !addresses.is_empty() => Ok(addresses),
            Err(error) if error.is_nx_domain() => Err(io::Error::other("there is no such name")),
            // The system's error code is kept, so that the caller can recognise a lack of sockets.
            Err(NetError::Io(cause)) if let Some(code) = cause.raw_os_error() => {
                Err(io::Error::from_raw_os_error(code))
            }
            Err(error) if !error.is_no_records_found() => {
                Err(io::Error::other(format!("the look-up failed ({error})")))
            }
            _ => Err(io::Error::other("it has no address")),
        }
    }

    fn lookup_in_hosts_file(&self, name: &Name) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        for record_type in [RecordType::A, RecordType::AAAA] {
            let query = Query::query(name.clone(), record_type);
            if let Some(found) = self.hosts.lookup_static_host(&query) {
                addresses.extend(LookupIp::from(found));
            }
        }
        addresses
    }

    /// Asks DNS for IPv4 and IPv6 addresses at the same time, since every address is to be checked.
    async fn query_both_families(&self, name: Name) -> Result<Vec<IpAddr>, NetError> {
        let mut ipv4_query = pin!(self.query(&name, RecordType::A));
        let mut ipv6_query = pin!(self.query(&name, RecordType::AAAA));

        let (ipv4, ipv6) = tokio::select! {
            ipv6 = &mut ipv6_query => (ipv4_query.await, ipv6),
            ipv4 = &mut ipv4_query => {
                let has_ipv4 = ipv4.as_ref().is_ok_and(|addresses| !addresses.is_empty());
                let max_wait = if has_ipv4 { IPV6_MAX_WAIT } else { Duration::MAX };
                let ipv6 = tokio::time::timeout(max_wait, ipv6_query).await;
                (ipv4, ipv6.unwrap_or(Ok(Vec::new())))
            }
        };

        match (ipv4, ipv6) {
            (Ok(ipv4), Ok(ipv6)) => Ok([ipv4, ipv6].concat()),
            (Ok(addresses), Err(_)) | (Err(_), Ok(addresses)) if !addresses.is_empty() => {
                Ok(addresses)
            }
            // A query that failed says more than one that found no records.
            (Err(ipv4_error), Err(ipv6_error)) if ipv4_error.is_no_records_found() => {
                Err(ipv6_error)
            }
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    async fn query(&self, name: &Name, record_type: RecordType) -> Result<Vec<IpAddr>, NetError> {
        let found = self.dns.lookup(name.clone(), record_type).await?;
        Ok(LookupIp::from(found).iter().collect())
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
