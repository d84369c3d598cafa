//! What libpq's settings ask of TLS. Each one is either honoured or refused by name, and none is
//! ignored.
//!
//! As in libpq, a setting comes from the URL, else from its `PG…` variable, else from a file in
//! `~/.postgresql`.

use std::{
    collections::HashMap,
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
};

use rustls::{
    SupportedProtocolVersion,
    version::{TLS12, TLS13},
};
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

/// The URL parameters that this module reads, each with the variable that stands in for it.
const PARAMETERS: [(&str, Option<&str>); 20] = [
    ("sslmode", Some("PGSSLMODE")),
    ("ssl", None),
    ("requiressl", Some("PGREQUIRESSL")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslpassword", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslsni", Some("PGSSLSNI")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
];

const NO_REVOCATION_LISTS: &str = "Tidings does not check revocation lists";

/// The parameters that are refused whatever their value, each with the reason.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("sslpassword", "give sslkey a key that is not encrypted"),
    ("sslcrl", NO_REVOCATION_LISTS),
    ("sslcrldir", NO_REVOCATION_LISTS),
    (
        "require_auth",
        "to be sure of the server, use sslmode=verify-full or channel_binding=require",
    ),
    (
        "requirepeer",
        "Tidings does not check which user owns a socket",
    ),
    (
        "service",
        "Tidings reads no service file, so put the service's parameters in the URL",
    ),
];

/// The values of `ssl_min_protocol_version` and `ssl_max_protocol_version`, each with its minor
/// version.
const PROTOCOL_VERSIONS: [(&str, u8); 4] =
    [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

/// The error is a message that names the setting at fault. It never has a value other than a path.
type Result<T> = std::result::Result<T, String>;

pub(super) fn is_tls_parameter(key: &str) -> bool {
    PARAMETERS.iter().any(|(parameter, _)| *parameter == key)
}

/// What libpq reads besides the URL.
pub(super) struct Environment {
    variables: HashMap<OsString, OsString>,
    home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        Self {
            variables: std::env::vars_os().collect(),
            home: std::env::home_dir(),
        }
    }
}

/// A PEM file, with the name of the setting that led to it.
#[derive(Clone, Debug)]
pub(super) struct PemFile {
    setting: &'static str,
    pub path: PathBuf,
}

impl fmt::Display for PemFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.setting, self.path.display())
    }
}

/// Who must have signed the server's certificate.
#[derive(Clone, Debug)]
pub(super) enum Roots {
    /// The certificate is not checked.
    Anyone,
    System,
    File(PemFile),
}

pub(super) struct ClientCertificate {
    pub certificate: PemFile,
    pub key: PemFile,
}

pub(super) struct TlsSettings {
    pub mode: SslMode,
    pub negotiation: SslNegotiation,
    pub channel_binding: ChannelBinding,
    pub roots: Roots,
    pub checks_host_name: bool,
    pub client_certificate: Option<ClientCertificate>,
    pub sends_sni: bool,
    pub protocol_versions: Vec<&'static SupportedProtocolVersion>,
}

/// The values of `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// One setting as it was given.
struct Given {
    /// The name of the parameter or of the variable, whichever gave it.
    name: &'static str,
    value: OsString,
    is_from_url: bool,
}

/// The settings that were given, by the name of their URL parameter.
struct Sources<'a> {
    given: HashMap<&'static str, Given>,
    home: Option<&'a Path>,
}

impl TlsSettings {
    /// `parameters` are the URL's, decoded.
    pub fn resolve(
        parameters: &HashMap<String, String>,
        environment: &Environment,
    ) -> Result<Self> {
        let sources = Sources::gather(parameters, environment)?;
        sources.refuse_unsupported()?;

        let mode = sources.mode()?;
        let roots = sources.roots(mode)?;
        let negotiations = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        let negotiation = sources
            .choice("sslnegotiation", &negotiations)?
            .unwrap_or(SslNegotiation::Postgres);
        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err(format!(
                "{}=direct needs sslmode=require or stronger",
                sources.name("sslnegotiation")
            ));
        }
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        Ok(Self {
            mode: match mode {
                Mode::Disable => SslMode::Disable,
                Mode::Prefer => SslMode::Prefer,
                Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
            },
            negotiation,
            channel_binding: sources
                .choice("channel_binding", &bindings)?
                .unwrap_or(ChannelBinding::Prefer),
            roots,
            checks_host_name: mode == Mode::VerifyFull,
            client_certificate: sources.client_certificate(mode)?,
            sends_sni: sources
                .choice("sslsni", &[("0", false), ("1", true)])?
                .unwrap_or(true),
            protocol_versions: sources.protocol_versions()?,
        })
    }
}

impl<'a> Sources<'a> {
    fn gather(parameters: &HashMap<String, String>, environment: &'a Environment) -> Result<Self> {
        let mut given = HashMap::new();
        for (parameter, variable) in PARAMETERS {
            if let Some(value) = parameters.get(parameter) {
                // An empty value is most often a shell's variable that was never set.
                if value.is_empty() {
                    return Err(format!("{parameter} is empty"));
                }
                given.insert(
                    parameter,
                    Given {
                        name: parameter,
                        value: value.into(),
                        is_from_url: true,
                    },
                );
            } else if let Some(variable) = variable
                && let Some(value) = environment.variables.get(&OsString::from(variable))
                && !value.is_empty()
            {
                given.insert(
                    parameter,
                    Given {
                        name: variable,
                        value: value.clone(),
                        is_from_url: false,
                    },
                );
            }
        }
        Ok(Self {
            given,
            home: environment.home.as_deref(),
        })
    }

    /// What to call a setting in a message.
    fn name(&self, parameter: &'static str) -> &'static str {
        self.given
            .get(parameter)
            .map_or(parameter, |given| given.name)
    }

    fn is_in_url(&self, parameter: &str) -> bool {
        self.given
            .get(parameter)
            .is_some_and(|given| given.is_from_url)
    }

    /// The meaning of a setting that must be one of a few words. `None` if it is not given.
    fn choice<T: Copy>(&self, parameter: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.given.get(parameter) else {
            return Ok(None);
        };
        if let Some((_, meaning)) = choices.iter().find(|(word, _)| given.value == *word) {
            return Ok(Some(*meaning));
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Err(format!("{} must be {}", given.name, words.join(" or ")))
    }

    fn named_file(&self, parameter: &str) -> Option<PemFile> {
        let given = self.given.get(parameter)?;
        Some(PemFile {
            setting: given.name,
            path: given.value.clone().into(),
        })
    }

    /// The file of this name in `~/.postgresql`, if there is one.
    fn default_file(&self, name: &str) -> Option<PemFile> {
        let path = self.home?.join(".postgresql").join(name);
        path.exists().then_some(PemFile {
            setting: "libpq's default file",
            path,
        })
    }

    fn refuse_unsupported(&self) -> Result<()> {
        for (parameter, reason) in UNSUPPORTED {
            if let Some(given) = self.given.get(parameter) {
                return Err(format!("{} is not supported: {reason}", given.name));
            }
        }
        // These two are accepted only with the values that demand nothing.
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        self.choice("sslcompression", &[("0", ())])?;
        Ok(())
    }

    fn has_system_roots(&self) -> bool {
        self.given
            .get("sslrootcert")
            .is_some_and(|given| given.value == "system")
    }

    /// The mode in force: `sslmode`, raised to `require` by any other setting that asks for TLS.
    ///
    /// Naming a certificate is such a request. libpq would fall back to a plain connection, so that
    /// whoever can answer for the server could switch the check off.
    fn mode(&self) -> Result<Mode> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Prefer),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let stated = self.choice("sslmode", &modes)?;

        let mut requests = Vec::new();
        if self.choice("ssl", &[("true", ())])?.is_some() {
            requests.push("ssl");
        }
        // In libpq, any `sslmode` overrides the variable PGREQUIRESSL.
        let requires_ssl = self.choice("requiressl", &[("0", false), ("1", true)])? == Some(true);
        if requires_ssl && (stated.is_none() || self.is_in_url("requiressl")) {
            requests.push("requiressl");
        }
        requests.extend(
            ["sslrootcert", "sslcert"]
                .into_iter()
                .filter(|file| self.given.contains_key(file)),
        );

        match stated {
            // A URL that turns TLS off overrides the variables, but must not contradict itself or
            // be overridden by one.
            Some(Mode::Disable) => match requests.iter().find(|request| self.is_in_url(request)) {
                Some(request) => Err(format!(
                    "{request} asks for TLS, and {} is disable",
                    self.name("sslmode")
                )),
                None => Ok(Mode::Disable),
            },
            None if self.has_system_roots() => Ok(Mode::VerifyFull),
            _ if requests.is_empty() => Ok(stated.unwrap_or(Mode::Prefer)),
            _ => Ok(stated.unwrap_or(Mode::Require).max(Mode::Require)),
        }
    }

    fn roots(&self, mode: Mode) -> Result<Roots> {
        if mode == Mode::Disable {
            return Ok(Roots::Anyone);
        }
        let file = self
            .named_file("sslrootcert")
            .or_else(|| self.default_file("root.crt"));
        let roots = match file {
            _ if self.has_system_roots() => Roots::System,
            Some(file) => Roots::File(file),
            None if mode >= Mode::VerifyCa => Roots::System,
            None => return Ok(Roots::Anyone),
        };
        if matches!(roots, Roots::System) && mode != Mode::VerifyFull {
            return Err(format!(
                "anyone can get a certificate from the system's roots, so set {} to verify-full, or {} to a file",
                self.name("sslmode"),
                self.name("sslrootcert"),
            ));
        }
        match self.default_file("root.crl") {
            Some(list) => Err(format!("{list} is not supported: {NO_REVOCATION_LISTS}")),
            None => Ok(roots),
        }
    }

    fn client_certificate(&self, mode: Mode) -> Result<Option<ClientCertificate>> {
        let is_allowed = self
            .choice("sslcertmode", &[("allow", true), ("disable", false)])?
            .unwrap_or(true);
        if !is_allowed || mode == Mode::Disable {
            return Ok(None);
        }
        let certificate = self
            .named_file("sslcert")
            .or_else(|| self.default_file("postgresql.crt"));
        let Some(certificate) = certificate else {
            return match self.named_file("sslkey") {
                Some(key) => Err(format!("{key} needs its certificate, in sslcert")),
                None => Ok(None),
            };
        };
        match self
            .named_file("sslkey")
            .or_else(|| self.default_file("postgresql.key"))
        {
            Some(key) => Ok(Some(ClientCertificate { certificate, key })),
            None => Err(format!("{certificate} needs its key, in sslkey")),
        }
    }

    fn protocol_versions(&self) -> Result<Vec<&'static SupportedProtocolVersion>> {
        let lowest = self
            .choice("ssl_min_protocol_version", &PROTOCOL_VERSIONS)?
            .unwrap_or(u8::MIN);
        let highest = self
            .choice("ssl_max_protocol_version", &PROTOCOL_VERSIONS)?
            .unwrap_or(u8::MAX);
        let allowed = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter(|(minor, _)| (lowest..=highest).contains(minor));
        let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
        if versions.is_empty() {
            return Err(format!(
                "{} leaves neither TLSv1.2 nor TLSv1.3",
                self.name("ssl_max_protocol_version")
            ));
        }
        Ok(versions)
    }
}
