//! Host names for tests: a table that takes the place of the server's resolver, and a DNS server on
//! loopback for tests of the real resolver.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use hickory_resolver::proto::{
    op::{Message, ResponseCode},
    rr::{RData, Record, RecordType},
};
use tempfile::TempDir;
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

/// How a [`DnsServer`] treats each query.
#[derive(Clone, Copy, Default)]
pub enum DnsBehaviour {
    #[default]
    Answer,
    Delay(Duration),
    Fail(ResponseCode),
    Silent,
    /// Answers every query but those about the root.
    IgnoreRoot,
}

/// Serves a [`HostTable`] over UDP, with a TTL of one second. It never responds to an IPv6 query
/// for a name that begins with `mute`, nor to any query for one that begins with `stalled`.
pub struct DnsServer {
    pub hosts: Arc<HostTable>,
    pub port: u16,
    state: Arc<State>,
    /// Holds the files of [`DnsServer::resolver`].
    directory: TempDir,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    behaviour: Mutex<DnsBehaviour>,
    query_count: AtomicUsize,
}

impl DnsServer {
    pub async fn start() -> Self {
        Self::bind(([127, 0, 0, 1], 0).into()).await
    }

    pub async fn bind(address: SocketAddr) -> Self {
        let socket = UdpSocket::bind(address).await.unwrap();
        let port = socket.local_addr().unwrap().port();
        let hosts = Arc::<HostTable>::default();
        let state = Arc::<State>::default();
        let task = tokio::spawn(serve(socket, hosts.clone(), state.clone()));

        Self {
            hosts,
            port,
            state,
            directory: TempDir::new().unwrap(),
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn behave(&self, behaviour: DnsBehaviour) {
        *self.state.behaviour.lock().unwrap() = behaviour;
    }

    pub fn query_count(&self) -> usize {
        self.state.query_count.load(Ordering::Relaxed)
    }

    /// Returns Tidings' real resolver, set up to ask only this DNS server, with the search domain
    /// `cluster.example` and no hosts file.
    pub fn resolver(&self) -> Arc<SystemResolver> {
        let hosts = self.directory.path().join("hosts");
        let resolv_conf = self.directory.path().join("resolv.conf");
        let configuration = "nameserver 127.0.0.1\nsearch cluster.example\noptions timeout:15";
        std::fs::write(&resolv_conf, configuration).unwrap();

        Arc::new(SystemResolver::with_files(&hosts, &resolv_conf, self.port).unwrap())
    }
}

async fn serve(socket: UdpSocket, hosts: Arc<HostTable>, state: Arc<State>) {
    let mut buffer = [0; 1500];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        state.query_count.fetch_add(1, Ordering::Relaxed);
        let request = Message::from_vec(&buffer[..length]).unwrap();
        let Some(mut response) = respond(request, &hosts) else {
            continue;
        };

        let behaviour = *state.behaviour.lock().unwrap();
        match behaviour {
            DnsBehaviour::IgnoreRoot if response.queries[0].name().is_root() => continue,
            DnsBehaviour::Answer | DnsBehaviour::IgnoreRoot => {}
            DnsBehaviour::Delay(delay) => tokio::time::sleep(delay).await,
            DnsBehaviour::Fail(code) => {
                response.answers.clear();
                response.metadata.response_code = code;
            }
            DnsBehaviour::Silent => continue,
        }
        let datagram = response.to_vec().unwrap();
        socket.send_to(&datagram, peer).await.unwrap();
    }
}

fn respond(request: Message, hosts: &HostTable) -> Option<Message> {
    let mut response = request.into_response();
    let query = response.queries[0].clone();
    let name = query.name().to_ascii();
    let is_muted = query.query_type() == RecordType::AAAA && name.starts_with("mute");
    if is_muted || name.starts_with("stalled") {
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
