//! A `postgres://` URL, as libpq reads it.

use std::{collections::HashMap, fmt, str::FromStr, time::Duration};

use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tokio::{task::JoinHandle, time::timeout};
use tokio_postgres::{
    Client, Config, Connection, Socket,
    config::{Host, SslMode},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    CONNECT_TIME, explain,
    tls::{self, Check},
};
use crate::{Result, StoreError};

/// The driver leaves these to its user.
const TLS_KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

const HOST_TIME: Duration = Duration::from_secs(2);

type Opened = (Client, Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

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
        let (url, unfit) = (url.trim(), |why: &str| StoreError::Unfit(why.into()));
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(unfit("it must begin with postgres://"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // What is left of the password would be taken for a host or a key, and shown.
        if base.matches('@').count() > 1 || (!base.contains('@') && is_cut_in_password(base, query)) {
            return Err(unfit("write an @ in the user or password as %40, and a ? as %3F"));
        }
        let (mut own, mut others) = (HashMap::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').filter(|(key, _)| TLS_KEYS.contains(key)) {
                Some((key, value)) => drop(own.insert(key, percent_decode_str(value).decode_utf8_lossy())),
                // The driver would take it for the end of the password.
                None => others.push(pair.replace('@', "%40")),
            }
        }
        let parse =
            |base: &str| format!("{base}?{}", others.join("&")).parse().map_err(|error| unfit(&explain(&error)));
        let config: Config = parse(base)?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(unfit("it must name a host, or a socket's directory with ?host=/run/postgresql"));
        }

        let [mode, roots, certificate, key] = TLS_KEYS.map(|key| own.get(key).map(|value| &**value));
        let (mode, check) = match mode.unwrap_or(if roots == Some("system") { "verify-full" } else { "prefer" }) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if roots.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" if roots.is_some_and(|path| path != "system") => (SslMode::Require, Check::Issuer),
            "require" | "verify-ca" => {
                return Err(unfit(
                    "anyone can get a certificate from the system's roots, so with them use sslmode=verify-full",
                ));
            }
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => return Err(unfit("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")),
        };
        if certificate.is_some() != key.is_some() {
            return Err(unfit("sslcert and sslkey go together"));
        }
        let tls = tls::connector(check, roots.filter(|path| *path != "system"), certificate.zip(key));

        let single = |base: String| parse(&base).map(|config| with_defaults(config, mode));
        let bases = if config.get_hostaddrs().is_empty() { with_one_host_each(base) } else { vec![base.into()] };
        let mut first_hosts: Vec<_> = bases.into_iter().map(single).collect::<Result<_>>()?;
        let last_host = first_hosts.pop().expect("splitting gives at least one");
        Ok(Self { config, first_hosts, last_host, tls: tls.map_err(StoreError::Unfit)? })
    }
}

impl PostgresUrl {
    /// The driver times only the socket's connecting, so a host that accepts and then says nothing would hide the next.
    pub(super) async fn connect(&self, options: Option<&str>) -> Result<Opened, tokio_postgres::Error> {
        let open = async |host: &Config| {
            let mut config = host.clone();
            if let Some(options) = options {
                config.options(format!("{} {options}", host.get_options().unwrap_or_default()));
            }
            config.connect(self.tls.clone()).await
        };
        let (share, mut refusal) = (CONNECT_TIME / (self.first_hosts.len() as u32 + 1), None);
        for host in &self.first_hosts {
            match timeout(share.min(*host.get_connect_timeout().unwrap_or(&HOST_TIME)), open(host)).await {
                Ok(Ok(opened)) => return Ok(opened),
                // A server's own words, such as that the password is wrong, say more than another's absence.
                Ok(Err(error)) if error.as_db_error().is_some() => refusal = Some(error),
                _ => {}
            }
        }
        open(&self.last_host).await.map_err(|last| refusal.unwrap_or(last))
    }
}

impl deadpool_postgres::Connect for PostgresUrl {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let (client, connection) = self.connect(None).await?;
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}

fn with_defaults(mut config: Config, mode: SslMode) -> Config {
    let idle = config.get_keepalives_idle().min(Duration::from_secs(30));
    config.ssl_mode(mode).keepalives_idle(idle);
    if config.get_application_name().is_none() {
        config.application_name("tidings");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(HOST_TIME);
    }
    config
}

fn with_one_host_each(base: &str) -> Vec<String> {
    let (start, rest) = base.split_at(base.find('@').or(base.find("//").map(|at| at + 1)).map_or(0, |at| at + 1));
    let (hosts, database) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    hosts.split(',').map(|host| format!("{start}{host}{database}")).collect()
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
        let hosts: Vec<_> = self.config.get_hosts().iter().map(name).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the PostgreSQL database `{database}` on {}", hosts.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_providers_write_them_and_never_show_their_password() {
        for (url, shown) in [
            ("postgres://u:hunter2@db.example/app", "`app` on db.example"),
            (" postgresql://u:hunter2%40@a:1,b:2/app?sslmode=require&target_session_attrs=read-write\n", "on a or b"),
            ("postgres:///app?host=/run/postgresql&password=hunter2", "on /run/postgresql"),
            ("host=db password=hunter2", "must begin with postgres://"),
            ("postgres://u:p@hunter2@db/app", "%40"),
            ("postgres://u:p?hunter2@db/app", "%3F"),
            ("postgres://u:p?hunter2=x@db/app", "%3F"),
            ("postgres://db/app?user=me@corp&password=hunter2", "`app` on db"),
            ("postgres://db/app?password=p@hunter2", "`app` on db"),
            ("postgres://u:hunter2@db/app?sslmode=full", "sslmode must be"),
            ("postgres://u:hunter2@db/app?sslmode=verify-ca", "verify-full"),
            ("postgres://u:hunter2@db/app?sslmode=verify-full&sslrootcert=absent.pem", "absent.pem"),
            ("postgres://u:hunter2@db/app?schema=x", "schema"),
        ] {
            let said = url.parse::<PostgresUrl>().map_or_else(|error| error.to_string(), |url| url.to_string());
            assert!(said.contains(shown) && !said.contains("hunter2"), "{said}");
        }
    }
}
