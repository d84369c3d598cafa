//! Asking one name server, and knowing whether it is down.
//!
//! A slow answer does not show that a server is down, since any customer can own a name that is
//! slow to resolve. It only starts a *probe*: a question that a live server answers at once, from
//! its cache or with a refusal. The server is down for as long as probes get no reply and
//! look-ups get no answer. Both count, because some servers ignore the probe's question.

use std::{
    net::IpAddr,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use hickory_resolver::{
    TokioResolver,
    config::{ResolverConfig, ResolverOpts},
    lookup_ip::LookupIp,
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::{Name, RecordType},
};

/// How long to wait for IPv6 addresses once the IPv4 query has settled whether the name exists.
/// Some name servers never answer a query for IPv6.
const IPV6_MAX_WAIT: Duration = Duration::from_millis(500);
/// A look-up that takes this long starts a probe. It is less than any attempt's timeout, so that
/// an attempt cannot end before it has done so.
const SLOW_LOOKUP: Duration = Duration::from_millis(750);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct NameServer {
    /// Caches this server's answers for their TTL.
    resolver: TokioResolver,
    /// `None` for a server that has no other to stand in for it.
    probe: Option<Arc<Probe>>,
}

struct Probe {
    /// Caches nothing, and asks for no recursion.
    resolver: TokioResolver,
    is_running: AtomicBool,
    is_down: AtomicBool,
    /// Whether the server has answered a look-up since the probe started.
    has_answered: AtomicBool,
}

impl NameServer {
    /// `config` names just this server.
    pub fn new(
        config: ResolverConfig,
        options: ResolverOpts,
        has_stand_in: bool,
    ) -> Result<Self, NetError> {
        let mut probe = None;
        if has_stand_in {
            let mut options = options.clone();
            options.recursion_desired = false;
            options.positive_max_ttl = Some(Duration::ZERO);
            options.negative_max_ttl = Some(Duration::ZERO);
            probe = Some(Arc::new(Probe {
                resolver: build_resolver(config.clone(), options)?,
                is_running: AtomicBool::new(false),
                is_down: AtomicBool::new(false),
                has_answered: AtomicBool::new(false),
            }));
        }
        Ok(Self {
            resolver: build_resolver(config, options)?,
            probe,
        })
    }

    pub fn is_down(&self) -> bool {
        self.probe
            .as_ref()
            .is_some_and(|probe| probe.is_down.load(Ordering::Relaxed))
    }

    pub async fn lookup(&self, name: &Name, wants_ipv6: bool) -> Result<Vec<IpAddr>, NetError> {
        let mut lookup = pin!(async {
            if wants_ipv6 {
                self.query_both_families(name).await
            } else {
                self.query(name, RecordType::A).await
            }
        });

        let Some(probe) = &self.probe else {
            return lookup.await;
        };
        // What is ready at once comes from the cache, and so says nothing about the server.
        if let Some(cached) = lookup.as_mut().now_or_never() {
            return cached;
        }

        let result = match tokio::time::timeout(SLOW_LOOKUP, &mut lookup).await {
            Ok(result) => result,
            Err(_) => {
                probe.start();
                lookup.await
            }
        };
        if result.is_ok() || result.as_ref().is_err_and(NetError::is_no_records_found) {
            probe.note_answer();
        }
        result
    }

    /// Asks for IPv4 and IPv6 addresses at the same time, since every address is to be checked.
    async fn query_both_families(&self, name: &Name) -> Result<Vec<IpAddr>, NetError> {
        let mut ipv4_query = pin!(self.query(name, RecordType::A));
        let mut ipv6_query = pin!(self.query(name, RecordType::AAAA));

        let (ipv4, ipv6) = tokio::select! {
            ipv6 = &mut ipv6_query => (ipv4_query.await, ipv6),
            ipv4 = &mut ipv4_query => {
                let is_settled = match &ipv4 {
                    Ok(addresses) => !addresses.is_empty(),
                    Err(error) => error.is_nx_domain(),
                };
                let max_wait = if is_settled { IPV6_MAX_WAIT } else { Duration::MAX };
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
        let found = self.resolver.lookup(name.clone(), record_type).await?;
        Ok(LookupIp::from(found).iter().collect())
    }
}

impl Probe {
    fn start(self: &Arc<Self>) {
        if !self.is_running.swap(true, Ordering::Relaxed) {
            self.has_answered.store(false, Ordering::Relaxed);
            tokio::spawn(Self::repeat_until_reply(Arc::downgrade(self)));
        }
    }

    fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
        self.is_down.store(false, Ordering::Relaxed);
    }

    /// Also ends when the server is dropped, as after a change to `resolv.conf`.
    async fn repeat_until_reply(probe: Weak<Self>) {
        while let Some(probe) = probe.upgrade() {
            let result = probe.resolver.lookup(Name::root(), RecordType::NS).await;
            let has_answered = probe.has_answered.load(Ordering::Relaxed);
            let is_down = !has_answered && matches!(result, Err(NetError::Timeout));
            let was_down = probe.is_down.swap(is_down, Ordering::Relaxed);
            if !is_down {
                probe.is_running.store(false, Ordering::Relaxed);
                return;
            }
            if !was_down {
                tracing::warn!("a name server does not reply, so the next ones are asked first");
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}

fn build_resolver(
    config: ResolverConfig,
    options: ResolverOpts,
) -> Result<TokioResolver, NetError> {
    TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options)
        .build()
}
