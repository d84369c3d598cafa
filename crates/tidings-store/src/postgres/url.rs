//! A `postgres://` URL, as libpq reads it, and connecting to the primary among its hosts.

use std::{collections::HashMap, fmt, str::FromStr, time::Duration};

use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tokio::{task::JoinHandle, time::timeout};
use tokio_postgres::{
    Client, Config, Connection, Socket,
    config::{Host, SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    CONNECT_TIME, explain, is_read_only_host, tls,
    tls_settings::{Environment, TlsSettings, is_tls_parameter},
};
use crate::{Result, StoreError};

const DEFAULT_PORT: u16 = 5432;
const HOST_TIME: Duration = Duration::from_secs(2);

type Opened = (
    Client,
    Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>,
);

/// Neither its display nor an error in reading it shows the password.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: Config,
    /// The same with one host each, for all but the last.
    first_hosts: Vec<Config>,
    last_host: Config,
    tls: MakeRustlsConnect,
}

impl FromStr for PostgresUrl {
    type Err = StoreError;

    fn from_str(url: &str) -> Result<Self> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(unfit("it must begin with postgres://"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // What is left of the password would be taken for a host or a key, and shown.
        if base.matches('@').count() > 1 || (!base.contains('@') && is_cut_in_password(base, query))
        {
            return Err(unfit(
                "write an @ in the user or password as %40, and a ? as %3F",
            ));
        }
        let parameters = Parameters::sort(query)?;
        let config = parse(base, &[&parameters.places[..], &parameters.others].concat())?;
        let settings = TlsSettings::resolve(&parameters.tls, &Environment::of_process())
            .map_err(StoreError::Unfit)?;
        let tls = tls::connector(&settings).map_err(StoreError::Unfit)?;

        let shared = with_defaults(parse(&without_hosts(base), &parameters.others)?, &settings);
        let mut first_hosts = with_one_host_each(&config, &shared)?;
        let Some(last_host) = first_hosts.pop() else {
            return Err(unfit(
                "it must name a host, or a socket's directory with ?host=/run/postgresql",
            ));
        };
        Ok(Self {
            config,
            first_hosts,
            last_host,
            tls,
        })
    }
}

/// A URL's query, sorted by who reads each parameter.
#[derive(Default)]
struct Parameters {
    /// Decoded. As in libpq, the last of a repeated key counts.
    tls: HashMap<String, String>,
    /// The `key=value` pairs for the driver that say where the servers are.
    places: Vec<String>,
    /// The remaining pairs for the driver, which refuses by name those that it does not know.
    others: Vec<String>,
}

impl Parameters {
    fn sort(query: &str) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut sorted = Self::default();
        // The driver would take an `@` for the end of the password.
        let query = query.replace('@', "%40");
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                return Err(unfit(
                    "each parameter must be key=value; in a value, write & as %26",
                ));
            };
            match decode(key).as_str() {
                "host" => sorted
                    .places
                    .extend(value.split(',').map(|host| format!("host={host}"))),
                "hostaddr" | "port" => sorted.places.push(pair.into()),
                "target_session_attrs" => {
                    if !matches!(decode(value).as_str(), "any" | "read-write" | "primary") {
                        return Err(unfit(
                            "target_session_attrs must be read-write, primary or any: Tidings writes",
                        ));
                    }
                }
                key if is_tls_parameter(key) => {
                    sorted.tls.insert(key.into(), decode(value));
                }
                _ => sorted.others.push(pair.into()),
            }
        }
        Ok(sorted)
    }
}

fn unfit(why: &str) -> StoreError {
    StoreError::Unfit(why.into())
}

fn parse(base: &str, pairs: &[String]) -> Result<Config> {
    format!("{base}?{}", pairs.join("&"))
        .parse()
        .map_err(|error| unfit(&explain(&error)))
}

impl PostgresUrl {
    /// Connects to the first host that takes writes.
    ///
    /// The driver times only the socket's connecting, so a host that accepts and then says nothing
    /// would hide the next.
    pub(super) async fn connect(
        &self,
        options: Option<&str>,
    ) -> Result<Opened, tokio_postgres::Error> {
        let open = async |host: &Config| {
            let mut config = host.clone();
            if let Some(options) = options {
                config.options(format!(
                    "{} {options}",
                    host.get_options().unwrap_or_default()
                ));
            }
            config.connect(self.tls.clone()).await
        };
        let (share, mut refusal) = (CONNECT_TIME / (self.first_hosts.len() as u32 + 1), None);
        for host in &self.first_hosts {
            match timeout(
                share.min(*host.get_connect_timeout().unwrap_or(&HOST_TIME)),
                open(host),
            )
            .await
            {
                Ok(Ok(opened)) => return Ok(opened),
                // A server's own words, such as that the password is wrong, say more than another's
                // absence.
                Ok(Err(error)) if error.as_db_error().is_some() || is_read_only_host(&error) => {
                    refusal = Some(error)
                }
                _ => {}
            }
        }
        open(&self.last_host)
            .await
            .map_err(|last| refusal.unwrap_or(last))
    }
}

impl deadpool_postgres::Connect for PostgresUrl {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let (client, connection) = self.connect(None).await?;
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}

fn with_defaults(mut config: Config, tls: &TlsSettings) -> Config {
    let idle = config.get_keepalives_idle().min(Duration::from_secs(30));
    config.keepalives_idle(idle);
    config
        .ssl_mode(tls.mode)
        .ssl_negotiation(tls.negotiation)
        .channel_binding(tls.channel_binding);
    // A standby answers reads, so a node that settled on one would look healthy and send nothing.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if config.get_application_name().is_none() {
        config.application_name("tidings");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(HOST_TIME);
    }
    config
}

/// The part of a URL before its query, with only the user, the password and the database left.
fn without_hosts(base: &str) -> String {
    let (start, rest) = base.split_at(
        base.find('@')
            .or(base.find("//").map(|at| at + 1))
            .map_or(0, |at| at + 1),
    );
    let database = &rest[rest.find('/').unwrap_or(rest.len())..];
    format!("{start}{database}")
}

/// A copy of `shared`, which has no host, for each of the hosts that `all` lists.
fn with_one_host_each(all: &Config, shared: &Config) -> Result<Vec<Config>> {
    let (hosts, addresses, ports) = (all.get_hosts(), all.get_hostaddrs(), all.get_ports());
    let count = hosts.len().max(addresses.len());
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(unfit("it must have one hostaddr for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(unfit("it must have one port, or one for each host"));
    }
    let single = |index: usize| {
        let mut config = shared.clone();
        config.port(
            ports
                .get(index)
                .or(ports.first())
                .copied()
                .unwrap_or(DEFAULT_PORT),
        );
        let address = addresses.get(index);
        match hosts.get(index) {
            Some(Host::Tcp(name)) if !name.is_empty() || address.is_none() => config.host(name),
            // As in libpq, a connection through a socket's directory never uses TLS.
            #[cfg(unix)]
            Some(Host::Unix(directory)) if address.is_none() => {
                config.host_path(directory).ssl_mode(SslMode::Disable)
            }
            // TLS needs a name to check, and here there is only the address.
            _ => config.host(addresses[index].to_string()),
        };
        if let Some(address) = address {
            config.hostaddr(*address);
        }
        config
    };
    Ok((0..count).map(single).collect())
}

/// Whether the `?` between them has a user and half a password before it, and not a host.
fn is_cut_in_password(base: &str, query: &str) -> bool {
    base.matches('/').count() == 2 && base.matches(':').count() > 1 && query.contains('@')
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(directory) => directory.display().to_string(),
        };
        let each_host = self.first_hosts.iter().chain([&self.last_host]);
        let hosts: Vec<_> = each_host.flat_map(Config::get_hosts).map(name).collect();
        let database = self
            .config
            .get_dbname()
            .or(self.config.get_user())
            .unwrap_or_default();
        write!(
            f,
            "the PostgreSQL database `{database}` on {}",
            hosts.join(" or ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_providers_write_them_and_never_show_their_password() {
        for (url, shown) in [
            ("postgres://u:hunter2@db.example/app", "`app` on db.example"),
            (
                " postgresql://u:hunter2%40@a:1,b:2/app?sslmode=require&target_session_attrs=read-write\n",
                "on a or b",
            ),
            (
                "postgres:///app?host=/run/postgresql&password=hunter2",
                "on /run/postgresql",
            ),
            ("host=db password=hunter2", "must begin with postgres://"),
            ("postgres://u:p@hunter2@db/app", "%40"),
            ("postgres://u:p?hunter2@db/app", "%3F"),
            ("postgres://u:p?hunter2=x@db/app", "%3F"),
            (
                "postgres://db/app?user=me@corp&password=hunter2",
                "`app` on db",
            ),
            ("postgres://db/app?password=p@hunter2", "`app` on db"),
            (
                "postgres://u:hunter2@db/app?sslmode=full",
                "sslmode must be",
            ),
            (
                "postgres://u:hunter2@db/app?sslmode=verify-ca",
                "verify-full",
            ),
            (
                "postgres://u:hunter2@db/app?sslmode=verify-full&sslrootcert=absent.pem",
                "absent.pem",
            ),
            (
                "postgres:///app?host=a,b&port=1,2&password=hunter2",
                "on a or b",
            ),
            (
                "postgres:///app?hostaddr=127.0.0.1&password=hunter2",
                "on 127.0.0.1",
            ),
            ("postgres:///app?password=hunter2", "must name a host"),
            ("postgres://db/app?password=p&hunter2&user=u", "%26"),
            (
                "postgres://u:hunter2@db/app?target_session_attrs=standby",
                "target_session_attrs must be",
            ),
            ("postgres://u:hunter2@db/app?schema=x", "schema"),
        ] {
            let said = url
                .parse::<PostgresUrl>()
                .map_or_else(|error| error.to_string(), |url| url.to_string());
            assert!(said.contains(shown) && !said.contains("hunter2"), "{said}");
        }
    }
}
