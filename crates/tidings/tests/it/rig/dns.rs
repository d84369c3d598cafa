//! Names for tests: a table in place of the resolver, and a DNS server on loopback for the real
//! one.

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
use tidings::{Resolve, SystemResolver};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Names(Mutex<HashMap<String, Vec<IpAddr>>>);

impl Names {
    /// With no addresses, the name does not exist.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        self.0.lock().unwrap().insert(
            name.into(),
            addresses
                .iter()
                .map(|address| address.parse().unwrap())
                .collect(),
        );
    }

    fn get(&self, name: &str) -> Option<Vec<IpAddr>> {
        self.0
            .lock()
            .unwrap()
            .get(name)
            .filter(|addresses| !addresses.is_empty())
            .cloned()
    }
}

impl Resolve for Names {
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

/// Serves [`Names`] over UDP, with a TTL of one second. A name that begins with `mute` gets no
/// answer for IPv6.
pub struct Zone {
    pub names: Arc<Names>,
    port: u16,
    _task: AbortOnDropHandle<()>,
}

impl Zone {
    pub async fn start() -> Self {
        let (socket, names) = (
            UdpSocket::bind("127.0.0.1:0").await.unwrap(),
            Arc::<Names>::default(),
        );
        let port = socket.local_addr().unwrap().port();
        Self {
            port,
            _task: AbortOnDropHandle::new(tokio::spawn(serve(socket, names.clone()))),
            names,
        }
    }

    /// The server's own resolver, asking only this zone, with the search domain `cluster.example`.
    pub fn resolver(&self) -> Arc<SystemResolver> {
        let mut server = NameServerConfig::udp([127, 0, 0, 1].into());
        server.connections[0].port = self.port;
        let mut config = ResolverConfig::from_name_servers(vec![server]);
        config.search.push("cluster.example".parse().unwrap());
        SystemResolver::with(TokioResolver::builder_with_config(
            config,
            Default::default(),
        ))
        .unwrap()
        .into()
    }
}

async fn serve(socket: UdpSocket, names: Arc<Names>) {
    let mut buffer = [0; 1500];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        let mut message = Message::from_vec(&buffer[..length])
            .unwrap()
            .into_response();
        let query = message.queries[0].clone();
        if query.query_type() == RecordType::AAAA && query.name().to_ascii().starts_with("mute") {
            continue;
        }
        let addresses = names.get(query.name().to_ascii().trim_end_matches('.'));
        if addresses.is_none() {
            message.metadata.response_code = ResponseCode::NXDomain;
        }
        let wanted = addresses
            .into_iter()
            .flatten()
            .map(RData::from)
            .filter(|data| data.record_type() == query.query_type());
        message.add_answers(wanted.map(|data| Record::from_rdata(query.name().clone(), 1, data)));
        socket
            .send_to(&message.to_vec().unwrap(), peer)
            .await
            .unwrap();
    }
}
