//! Host names for tests: a table that takes the place of the server's resolver, and a DNS server on
//! loopback for tests of the real resolver.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, Mutex},
};

use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    proto::{
        op::{Message, ResponseCode},
        rr::{RData, Record, RecordType},
    },
};
use tidings_transport::{Resolve, SystemResolver};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

const TTL_SECONDS: u32 = 1;

/// The addresses of each host name that a test has defined.
#[derive(Default)]
pub struct HostTable(Mutex<HashMap<String, Vec<IpAddr>>>);

impl HostTable {
    /// Sets a name's addresses. A name that has no addresses does not exist.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        let addresses = addresses
            .iter()
            .map(|address| address.parse().unwrap())
            .collect();
        self.0.lock().unwrap().insert(name.into(), addresses);
    }

    fn get(&self, name: &str) -> Option<Vec<IpAddr>> {
        let table = self.0.lock().unwrap();
        table
            .get(name)
            .filter(|addresses| !addresses.is_empty())
            .cloned()
    }
}

impl Resolve for HostTable {
    fn resolve<'a>(
        &'a self,
        name: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send + 'a>> {
        Box::pin(async {
            self.get(name)
                .ok_or(io::Error::other("there is no such name"))
        })
    }
}

/// Serves a [`HostTable`] over UDP, with a TTL of one second. It never responds to an IPv6 query
/// for a name that begins with `mute`.
pub struct DnsServer {
    pub hosts: Arc<HostTable>,
    port: u16,
    _task: AbortOnDropHandle<()>,
}

impl DnsServer {
    pub async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let port = socket.local_addr().unwrap().port();
        let hosts = Arc::<HostTable>::default();
        let task = tokio::spawn(serve(socket, hosts.clone()));

        Self {
            hosts,
            port,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Returns Tidings' real resolver, set up to ask only this DNS server, with the search domain
    /// `cluster.example`.
    pub fn resolver(&self) -> Arc<SystemResolver> {
        let mut server = NameServerConfig::udp([127, 0, 0, 1].into());
        server.connections[0].port = self.port;
        let mut config = ResolverConfig::from_name_servers(vec![server]);
        config.search.push("cluster.example".parse().unwrap());

        let builder = TokioResolver::builder_with_config(config, Default::default());
        SystemResolver::from_builder(builder).unwrap().into()
    }
}

async fn serve(socket: UdpSocket, hosts: Arc<HostTable>) {
    let mut buffer = [0; 1500];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        let request = Message::from_vec(&buffer[..length]).unwrap();
        if let Some(response) = respond(request, &hosts) {
            let datagram = response.to_vec().unwrap();
            socket.send_to(&datagram, peer).await.unwrap();
        }
    }
}

fn respond(request: Message, hosts: &HostTable) -> Option<Message> {
    let mut response = request.into_response();
    let query = response.queries[0].clone();
    let name = query.name().to_ascii();
    if query.query_type() == RecordType::AAAA && name.starts_with("mute") {
        return None;
    }

    let Some(addresses) = hosts.get(name.trim_end_matches('.')) else {
        response.metadata.response_code = ResponseCode::NXDomain;
        return Some(response);
    };
    let records = addresses
        .into_iter()
        .map(RData::from)
        .filter(|data| data.record_type() == query.query_type())
        .map(|data| Record::from_rdata(query.name().clone(), TTL_SECONDS, data));
    response.add_answers(records);

    Some(response)
}
