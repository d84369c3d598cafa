//! Looking up names.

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

/// Once a name has IPv4 addresses. Some name servers never answer for the other family.
const IPV6_TIME: Duration = Duration::from_millis(500);

pub trait Resolve: Send + Sync {
    /// At least one address, or why there is none.
    fn resolve<'a>(
        &'a self,
        name: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send + 'a>>;
}

/// The hosts file, then DNS, whose answers are kept for their TTL.
pub struct SystemResolver {
    hosts: Hosts,
    dns: TokioResolver,
}

impl SystemResolver {
    pub fn new() -> anyhow::Result<Self> {
        Self::with(
            TokioResolver::builder_tokio().context("cannot read the system's DNS configuration")?,
        )
    }

    pub fn with(mut builder: ResolverBuilder<TokioRuntimeProvider>) -> anyhow::Result<Self> {
        let options = builder.options_mut();
        // A customer who has just created a record should not wait out the zone's negative TTL.
        options.negative_max_ttl = Some(Duration::from_secs(10));
        // hickory would add what DNS has of the family that the file lacks; other programs take the
        // file's word.
        options.use_hosts_file = ResolveHosts::Never;
        Ok(Self {
            hosts: Hosts::from_system().unwrap_or_default(),
            dns: builder.build()?,
        })
    }

    async fn lookup(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        // The name is ASCII already, and the stricter default parser refuses underscores.
        let mut name =
            Name::from_ascii(name).map_err(|_| io::Error::other("it is not a valid DNS name"))?;
        let listed = |kind| {
            self.hosts
                .lookup_static_host(&Query::query(name.clone(), kind))
                .map(LookupIp::from)
        };
        let listed: Vec<_> = [RecordType::A, RecordType::AAAA]
            .into_iter()
            .filter_map(listed)
            .flatten()
            .collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        // Else a name that fails would be tried below this machine's search domains, where it may
        // be something private.
        name.set_fqdn(name.is_fqdn() || name.num_labels() > 1);
        match self.ask(name).await {
            Ok(addresses) if !addresses.is_empty() => Ok(addresses),
            Err(error) if error.is_nx_domain() => Err(io::Error::other("there is no such name")),
            // The caller must be able to tell a lack of sockets.
            Err(NetError::Io(cause)) if let Some(code) = cause.raw_os_error() => {
                Err(io::Error::from_raw_os_error(code))
            }
            Err(error) if !error.is_no_records_found() => {
                Err(io::Error::other(format!("the look-up failed ({error})")))
            }
            _ => Err(io::Error::other("it has no address")),
        }
    }

    /// Both families, since every address is to be checked.
    async fn ask(&self, name: Name) -> Result<Vec<IpAddr>, NetError> {
        let family = async |kind| {
            self.dns
                .lookup(name.clone(), kind)
                .await
                .map(|found| Vec::from_iter(LookupIp::from(found).iter()))
        };
        let (mut four, mut six) = (pin!(family(RecordType::A)), pin!(family(RecordType::AAAA)));
        let (four, six) = tokio::select! {
            six = &mut six => (four.await, six),
            four = &mut four => {
                let patience = if four.as_ref().is_ok_and(|found| !found.is_empty()) { IPV6_TIME } else { Duration::MAX };
                (four, tokio::time::timeout(patience, six).await.unwrap_or(Ok(Vec::new())))
            }
        };
        match (four, six) {
            (Ok(four), Ok(six)) => Ok([four, six].concat()),
            (Ok(found), Err(_)) | (Err(_), Ok(found)) if !found.is_empty() => Ok(found),
            (Err(absent), Err(error)) if absent.is_no_records_found() => Err(error),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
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
