//! Looking up names.

use std::{net::IpAddr, pin::Pin, time::Duration};

use anyhow::Context;
use hickory_resolver::{
    Hosts, ResolverBuilder, TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    lookup_ip::LookupIp,
    net::runtime::TokioRuntimeProvider,
    proto::{
        op::Query,
        rr::{Name, RecordType},
    },
};

pub trait Resolve: Send + Sync {
    /// At least one address, or why there is none.
    fn resolve<'a>(&'a self, name: &'a str) -> Pin<Box<dyn Future<Output = Result<Vec<IpAddr>, String>> + Send + 'a>>;
}

/// The hosts file, then DNS, whose answers are kept for their TTL.
pub struct SystemResolver {
    hosts: Hosts,
    dns: TokioResolver,
}

impl SystemResolver {
    pub fn new() -> anyhow::Result<Self> {
        Self::with(TokioResolver::builder_tokio().context("cannot read the system's DNS configuration")?)
    }

    pub fn with(mut builder: ResolverBuilder<TokioRuntimeProvider>) -> anyhow::Result<Self> {
        let options = builder.options_mut();
        // Both families, since every address must be checked.
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        // A customer who has just created a record should not wait out the zone's negative TTL.
        options.negative_max_ttl = Some(Duration::from_secs(10));
        // hickory would add what DNS has of the family that the file lacks; other programs take the file's word.
        options.use_hosts_file = ResolveHosts::Never;
        Ok(Self { hosts: Hosts::from_system().unwrap_or_default(), dns: builder.build()? })
    }

    async fn lookup(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        // The name is ASCII already, and the stricter default parser refuses underscores.
        let name = Name::from_ascii(name).map_err(|_| "it is not a valid DNS name")?;
        let listed = |kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)).map(LookupIp::from);
        let listed: Vec<_> = [RecordType::A, RecordType::AAAA].into_iter().filter_map(listed).flatten().collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        match self.dns.lookup_ip(name).await.map(|found| found.iter().collect::<Vec<_>>()) {
            Ok(addresses) if !addresses.is_empty() => Ok(addresses),
            Err(error) if error.is_nx_domain() => Err("there is no such name".into()),
            Err(error) if !error.is_no_records_found() => Err(format!("the look-up failed ({error})")),
            _ => Err("it has no address".into()),
        }
    }
}

impl Resolve for SystemResolver {
    fn resolve<'a>(&'a self, name: &'a str) -> Pin<Box<dyn Future<Output = Result<Vec<IpAddr>, String>> + Send + 'a>> {
        Box::pin(self.lookup(name))
    }
}
