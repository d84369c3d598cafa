//! Parses a `postgres://` URL as libpq does, and connects to the primary among its hosts.

use std::{collections::HashMap, fmt, str::FromStr, time::Duration};

use deadpool_postgres::ClientWrapper;
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use tokio_postgres::{
    Client, Config, Connection, Socket,
    config::{Host, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    CONNECT_TIMEOUT,
    error::{describe, is_read_only_host, no_response},
    hosts::{HostLists, NO_HOST},
    tls,
    tls_settings::{Environment, TlsSettings, is_tls_parameter},
};
use crate::{Result, StoreError};

/// How long each host gets to accept a connection, unless the URL sets `connect_timeout`.
const DEFAULT_HOST_TIMEOUT: Duration = Duration::from_secs(2);
/// TCP keepalives start after at most this much idle time, whatever the URL says.
const MAX_KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

/// The half of a connection that does the I/O. Its [`Client`] works only while this is polled.
pub(super) type DriverConnection =
    Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// A parsed PostgreSQL URL. Neither its `Display` nor an error from parsing it shows the password.
#[derive(Clone)]
pub struct PostgresUrl {
    /// A configuration for each host except the last, in the order in which they are tried.
    first_hosts: Vec<Config>,
    last_host: Config,
    tls: MakeRustlsConnect,
}

impl FromStr for PostgresUrl {
    type Err = StoreError;

    fn from_str(url: &str) -> Result<Self> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(invalid_url("it must begin with postgres://"));
        }

        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // The rest of such a password would be taken for a host or a parameter, and shown in
        // messages.
        if has_unescaped_credentials(base, query) {
            return Err(invalid_url(
                "write an @ in the user or password as %40, and a ? as %3F",
            ));
        }

        let mut parameters = Parameters::parse(query)?;
        parameters.hosts.fill_from(&parse_config(base, &[])?);

        let tls_settings = TlsSettings::resolve(&parameters.tls, &Environment::of_process())
            .map_err(StoreError::Unusable)?;
        let tls = tls::connector(&tls_settings).map_err(StoreError::Unusable)?;

        let template = parse_config(&without_hosts(base), &parameters.others)?;
        let template = with_defaults(template, &tls_settings);
        let mut first_hosts = parameters.hosts.configs(&template).map_err(invalid_url)?;
        let last_host = first_hosts.pop().ok_or_else(|| invalid_url(NO_HOST))?;
        Ok(Self {
            first_hosts,
            last_host,
            tls,
        })
    }
}

/// Whether the user or password seems to have an `@` or a `?` that is not percent-encoded. `base`
/// and `query` are the text before and after the URL's first `?`.
fn has_unescaped_credentials(base: &str, query: &str) -> bool {
    match base.matches('@').count() {
        // The `?` is inside the password if `base` looks like `postgres://user:pass`, and the `@`
        // that ends the password comes after it.
        0 => {
            let has_no_path = base.matches('/').count() == 2;
            let has_colon_after_scheme = base.matches(':').count() > 1;
            has_no_path && has_colon_after_scheme && query.contains('@')
        }
        1 => false,
        _ => true,
    }
}

/// The parameters of a URL's query, grouped by what reads them.
#[derive(Default)]
struct Parameters {
    /// The decoded parameters for [`TlsSettings`]. As in libpq, the last value of a repeated key
    /// counts.
    tls: HashMap<String, String>,
    hosts: HostLists,
    /// The remaining `key=value` pairs, for the driver, which rejects by name those that it does
    /// not know.
    others: Vec<String>,
}

impl Parameters {
    fn parse(query: &str) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        // The driver would take an `@` for the end of the password.
        let query = query.replace('@', "%40");

        let mut tls = HashMap::new();
        let mut hosts = HostLists::default();
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                return Err(invalid_url(
                    "each parameter must be key=value; in a value, write & as %26",
                ));
            };
            match decode(key).as_str() {
                "host" => hosts.add_hosts(&decode(value)),
                "hostaddr" => hosts.add_addresses(&decode(value)).map_err(invalid_url)?,
                "port" => hosts.add_ports(&decode(value)).map_err(invalid_url)?,
                // The driver has this setting under another name. Zero means the system's default.
                "keepalives_count" if value == "0" => {}
                "keepalives_count" => others.push(format!("keepalives_retries={value}")),
                // Of two values, the driver keeps the later one.
                "fallback_application_name" => {
                    others.insert(0, format!("application_name={value}"));
                }
                // This concerns only the wire, where the driver always asks for UTF-8.
                "client_encoding" => {}
                "target_session_attrs" => check_target_session_attrs(&decode(value))?,
                key if is_tls_parameter(key) => {
                    tls.insert(key.into(), decode(value));
                }
                _ => others.push(pair.into()),
            }
        }
        Ok(Self { tls, hosts, others })
    }
}

/// Tidings always connects to a server that accepts writes, so it allows only the values that agree
/// with that.
fn check_target_session_attrs(value: &str) -> Result<()> {
    match value {
        "any" | "read-write" | "primary" => Ok(()),
        _ => Err(invalid_url(
            "target_session_attrs must be read-write, primary or any: Tidings writes",
        )),
    }
}

fn invalid_url(reason: &str) -> StoreError {
    StoreError::Unusable(reason.into())
}

/// Has the driver parse `base` with a query of these `key=value` pairs.
fn parse_config(base: &str, pairs: &[String]) -> Result<Config> {
    let url = format!("{base}?{}", pairs.join("&"));
    url.parse().map_err(|error| invalid_url(&describe(&error)))
}

/// Removes the hosts and ports from the part of a URL before its query. The user, the password and
/// the database remain.
fn without_hosts(base: &str) -> String {
    let hosts_start = match base.find('@') {
        Some(index) => index + 1,
        None => base.find("//").map_or(0, |index| index + 2),
    };
    let (before_hosts, rest) = base.split_at(hosts_start);

    let hosts_end = rest.find('/').unwrap_or(rest.len());
    let database = &rest[hosts_end..];
    format!("{before_hosts}{database}")
}

fn with_defaults(mut config: Config, tls: &TlsSettings) -> Config {
    let keepalive_idle = config.get_keepalives_idle().min(MAX_KEEPALIVE_IDLE);
    config.keepalives_idle(keepalive_idle);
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
        config.connect_timeout(DEFAULT_HOST_TIMEOUT);
    }
    config
}

impl PostgresUrl {
    /// How long [`PostgresUrl::connect`] may take in all. A URL with one host may ask for longer,
    /// as for a database that sleeps when idle. With several, that would delay a failover.
    pub(super) fn connect_timeout(&self) -> Duration {
        match self.last_host.get_connect_timeout() {
            Some(&stated) if self.first_hosts.is_empty() => stated.max(CONNECT_TIMEOUT),
            _ => CONNECT_TIMEOUT,
        }
    }

    /// Opens a connection outside the pool, which closes when it is dropped.
    pub(super) async fn open_session(&self, extra_options: Option<&str>) -> Result<ClientWrapper> {
        let (client, connection) = timeout(self.connect_timeout(), self.connect(extra_options))
            .await
            .map_err(|_| no_response())?
            .map_err(|error| StoreError::Unavailable(describe(&error)))?;

        let io_task = tokio::spawn(async {
            // If the connection fails, the client's statements report that.
            let _ = connection.await;
        });
        Ok(ClientWrapper::new(client, io_task))
    }

    /// Asks the server to cancel the statement that `client` is running. The server does not reply.
    pub(super) async fn cancel_statement(
        &self,
        client: &Client,
    ) -> Result<(), tokio_postgres::Error> {
        client.cancel_token().cancel_query(self.tls.clone()).await
    }

    /// Connects to the first host that accepts writes. `extra_options` are added to the URL's
    /// `options` for the server.
    ///
    /// The hosts are tried here and not by the driver, whose timeout covers only opening the
    /// socket. A host that accepts and then says nothing would keep the driver from trying the
    /// next.
    pub(super) async fn connect(
        &self,
        extra_options: Option<&str>,
    ) -> Result<(Client, DriverConnection), tokio_postgres::Error> {
        let host_count = self.first_hosts.len() as u32 + 1;
        let time_per_host = CONNECT_TIMEOUT / host_count;

        // A rejection by a server, as for a wrong password, says more than that another server
        // cannot be reached. So it is kept, to be reported if no host works.
        let mut rejection = None;
        for host in &self.first_hosts {
            let host_timeout = host.get_connect_timeout().unwrap_or(&DEFAULT_HOST_TIMEOUT);
            let max_wait = time_per_host.min(*host_timeout);
            match timeout(max_wait, self.connect_to_host(host, extra_options)).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) if error.as_db_error().is_some() || is_read_only_host(&error) => {
                    rejection = Some(error);
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }

        self.connect_to_host(&self.last_host, extra_options)
            .await
            .map_err(|last_error| rejection.unwrap_or(last_error))
    }

    async fn connect_to_host(
        &self,
        host: &Config,
        extra_options: Option<&str>,
    ) -> Result<(Client, DriverConnection), tokio_postgres::Error> {
        let mut config = host.clone();
        if let Some(extra_options) = extra_options {
            let url_options = host.get_options().unwrap_or_default();
            config.options(format!("{url_options} {extra_options}"));
        }
        config.connect(self.tls.clone()).await
    }
}

fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(directory) => directory.display().to_string(),
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let configs = self.first_hosts.iter().chain([&self.last_host]);
        let host_names: Vec<_> = configs.flat_map(Config::get_hosts).map(host_name).collect();
        let hosts = host_names.join(" or ");

        // A URL that names no database connects to the one that is named after the user.
        let database = self
            .last_host
            .get_dbname()
            .or(self.last_host.get_user())
            .unwrap_or_default();
        write!(f, "the PostgreSQL database `{database}` on {hosts}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_providers_write_them_and_never_show_their_password() {
        for (url, expected) in [
            ("postgres://u:hunter2@db.example/app", "`app` on db.example"),
            (
                " postgresql://u:hunter2%40@a:1,b:2/app?sslmode=require\
                 &target_session_attrs=read-write\n",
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
            let text = match url.parse::<PostgresUrl>() {
                Ok(url) => url.to_string(),
                Err(error) => error.to_string(),
            };
            assert!(text.contains(expected), "{text}");
            assert!(!text.contains("hunter2"), "{text}");
        }
    }

    /// Lists the servers of a URL as `host:port`, with `=address` if the host is not looked up.
    fn servers(url: &str) -> String {
        let url = match url.parse::<PostgresUrl>() {
            Ok(url) => url,
            Err(error) => return error.to_string(),
        };

        let mut servers = Vec::new();
        for config in url.first_hosts.iter().chain([&url.last_host]) {
            let host = host_name(&config.get_hosts()[0]);
            let port = config.get_ports()[0];
            servers.push(match config.get_hostaddrs() {
                [address] => format!("{host}:{port}={address}"),
                _ => format!("{host}:{port}"),
            });
        }
        servers.join(" ")
    }

    #[test]
    fn hosts_addresses_and_ports_are_combined_into_servers() {
        for (url, expected) in [
            ("postgres://a,b:2/app", "a:5432 b:2"),
            ("postgres://[::1]:1,%2Frun/app", "::1:1 /run:5432"),
            ("postgres://a,b/app?port=6432", "a:6432 b:6432"),
            ("postgres://a:1/app?host=b", "b:1"),
            ("postgres://u@a/app?host=/sql/p:r:i", "/sql/p:r:i:5432"),
            ("postgres://u@:5433/app?host=/run", "/run:5433"),
            ("postgres:///app?host=a%2Cb&port=,2", "a:5432 b:2"),
            ("postgres:///app?host=a&host=b", "a:5432 b:5432"),
            ("postgres://a,b/app?hostaddr=,::1", "a:5432 b:5432=::1"),
            ("postgres://a,b/app?hostaddr=", "a:5432 b:5432"),
            ("postgres://:1/app?hostaddr=::1,::2", "::1:1=::1 ::2:1=::2"),
            ("postgres://a,/app", NO_HOST),
            ("postgres:///app?host=", NO_HOST),
            ("postgres://a/?hostaddr=b", "hostaddr must be an IP address"),
            (
                "postgres://a,b/app?hostaddr=::1",
                "it must have one hostaddr for each host",
            ),
            (
                "postgres://a/app?port=1,2",
                "it must have one port, or one for each host",
            ),
        ] {
            assert_eq!(servers(url), expected, "{url}");
        }
    }

    #[test]
    fn only_a_url_with_one_host_lengthens_the_time_to_connect() {
        let seconds = |url: &str| {
            let url: PostgresUrl = url.parse().unwrap();
            url.connect_timeout().as_secs()
        };
        assert_eq!(seconds("postgres://a/app"), 5);
        assert_eq!(seconds("postgres://a/app?connect_timeout=15"), 15);
        assert_eq!(seconds("postgres://a,b/app?connect_timeout=15"), 5);
    }
}
