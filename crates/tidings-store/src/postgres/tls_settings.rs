//! Resolves libpq's TLS settings. Each setting is either honoured or rejected by name, and none is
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

/// The parameters that are rejected whatever their value, each with the reason.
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

/// The values of a setting that is either off or on.
const BOOLEANS: [(&str, bool); 2] = [("0", false), ("1", true)];

/// The error is a message that names the setting at fault. It never quotes a setting's value,
/// unless that is a path.
type Result<T> = std::result::Result<T, String>;

pub(super) fn is_tls_parameter(key: &str) -> bool {
    PARAMETERS.iter().any(|(parameter, _)| *parameter == key)
}

/// The environment variables and the home directory, which libpq reads besides the URL.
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
    Unchecked,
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
struct Setting {
    /// The name of the parameter or of the variable, whichever gave it.
    name: &'static str,
    value: OsString,
    is_from_url: bool,
}

/// The settings that were given, by the name of their URL parameter.
struct GivenSettings<'a> {
    by_parameter: HashMap<&'static str, Setting>,
    home: Option<&'a Path>,
}

impl TlsSettings {
    /// Works out the settings from the URL's decoded `parameters` and the environment.
    pub fn resolve(
        parameters: &HashMap<String, String>,
        environment: &Environment,
    ) -> Result<Self> {
        let given = GivenSettings::gather(parameters, environment)?;
        given.reject_unsupported()?;

        let mode = given.mode()?;
        let roots = given.roots(mode)?;
        let negotiation = given.negotiation(mode)?;
        let channel_binding = given.channel_binding()?;
        let client_certificate = given.client_certificate(mode)?;
        let sends_sni = given.choice("sslsni", &BOOLEANS)?.unwrap_or(true);
        let protocol_versions = given.protocol_versions()?;

        // The driver only needs to know whether to use TLS. The certificate is checked by Tidings'
        // own verifier.
        let driver_mode = match mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        };
        Ok(Self {
            mode: driver_mode,
            negotiation,
            channel_binding,
            roots,
            checks_host_name: mode == Mode::VerifyFull,
            client_certificate,
            sends_sni,
            protocol_versions,
        })
    }
}

impl<'a> GivenSettings<'a> {
    fn gather(parameters: &HashMap<String, String>, environment: &'a Environment) -> Result<Self> {
        let mut by_parameter = HashMap::new();
        for (parameter, variable) in PARAMETERS {
            if let Some(value) = parameters.get(parameter) {
                // An empty value is most often a shell's variable that was never set.
                if value.is_empty() {
                    return Err(format!("{parameter} is empty"));
                }
                let setting = Setting {
                    name: parameter,
                    value: value.into(),
                    is_from_url: true,
                };
                by_parameter.insert(parameter, setting);
            } else if let Some(variable) = variable
                && let Some(value) = environment.variables.get(&OsString::from(variable))
                && !value.is_empty()
            {
                let setting = Setting {
                    name: variable,
                    value: value.clone(),
                    is_from_url: false,
                };
                by_parameter.insert(parameter, setting);
            }
        }
        Ok(Self {
            by_parameter,
            home: environment.home.as_deref(),
        })
    }

    /// Returns the name by which a setting was given, for use in a message.
    fn name(&self, parameter: &'static str) -> &'static str {
        self.by_parameter
            .get(parameter)
            .map_or(parameter, |setting| setting.name)
    }

    fn is_in_url(&self, parameter: &str) -> bool {
        self.by_parameter
            .get(parameter)
            .is_some_and(|setting| setting.is_from_url)
    }

    /// Parses a setting that must be one of a few words. Returns `None` if it is not given.
    fn choice<T: Copy>(&self, parameter: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(setting) = self.by_parameter.get(parameter) else {
            return Ok(None);
        };
        if let Some((_, meaning)) = choices.iter().find(|(word, _)| setting.value == *word) {
            return Ok(Some(*meaning));
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Err(format!("{} must be {}", setting.name, words.join(" or ")))
    }

    /// Returns the file whose path a setting gives.
    fn named_file(&self, parameter: &str) -> Option<PemFile> {
        let setting = self.by_parameter.get(parameter)?;
        Some(PemFile {
            setting: setting.name,
            path: setting.value.clone().into(),
        })
    }

    /// Returns the file of this name in `~/.postgresql`, if there is one.
    fn default_file(&self, name: &str) -> Option<PemFile> {
        let path = self.home?.join(".postgresql").join(name);
        path.exists().then_some(PemFile {
            setting: "libpq's default file",
            path,
        })
    }

    fn reject_unsupported(&self) -> Result<()> {
        for (parameter, reason) in UNSUPPORTED {
            if let Some(setting) = self.by_parameter.get(parameter) {
                return Err(format!("{} is not supported: {reason}", setting.name));
            }
        }
        // These two are accepted only with the values that demand nothing.
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        self.choice("sslcompression", &[("0", ())])?;
        Ok(())
    }

    fn has_system_roots(&self) -> bool {
        self.by_parameter
            .get("sslrootcert")
            .is_some_and(|setting| setting.value == "system")
    }

    /// Returns the mode in force, which is `sslmode`, raised to `require` by any other setting that
    /// asks for TLS.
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
        let tls_requests = self.settings_that_request_tls(stated)?;

        match stated {
            // Disabling TLS overrides the variables that ask for it. A request in the URL is never
            // overridden, so the conflict is an error.
            Some(Mode::Disable) => {
                match tls_requests.iter().find(|request| self.is_in_url(request)) {
                    Some(request) => Err(format!(
                        "{request} asks for TLS, and {} is disable",
                        self.name("sslmode")
                    )),
                    None => Ok(Mode::Disable),
                }
            }
            None if self.has_system_roots() => Ok(Mode::VerifyFull),
            _ if tls_requests.is_empty() => Ok(stated.unwrap_or(Mode::Prefer)),
            _ => Ok(stated.unwrap_or(Mode::Require).max(Mode::Require)),
        }
    }

    /// Returns the parameters other than `sslmode` that ask for TLS.
    fn settings_that_request_tls(&self, stated_mode: Option<Mode>) -> Result<Vec<&'static str>> {
        let mut requests = Vec::new();
        if self.choice("ssl", &[("true", ())])?.is_some() {
            requests.push("ssl");
        }

        // In libpq, any `sslmode` overrides the variable PGREQUIRESSL.
        let requires_ssl = self.choice("requiressl", &BOOLEANS)? == Some(true);
        if requires_ssl && (stated_mode.is_none() || self.is_in_url("requiressl")) {
            requests.push("requiressl");
        }

        for parameter in ["sslrootcert", "sslcert"] {
            if self.by_parameter.contains_key(parameter) {
                requests.push(parameter);
            }
        }
        Ok(requests)
    }

    fn roots(&self, mode: Mode) -> Result<Roots> {
        if mode == Mode::Disable {
            return Ok(Roots::Unchecked);
        }

        let file = self
            .named_file("sslrootcert")
            .or_else(|| self.default_file("root.crt"));
        let roots = match file {
            _ if self.has_system_roots() => Roots::System,
            Some(file) => Roots::File(file),
            None if mode >= Mode::VerifyCa => Roots::System,
            None => return Ok(Roots::Unchecked),
        };

        if matches!(roots, Roots::System) && mode != Mode::VerifyFull {
            return Err(format!(
                "anyone can get a certificate from the system's roots, \
                 so set {} to verify-full, or {} to a file",
                self.name("sslmode"),
                self.name("sslrootcert"),
            ));
        }
        if let Some(revocation_list) = self.default_file("root.crl") {
            return Err(format!(
                "{revocation_list} is not supported: {NO_REVOCATION_LISTS}"
            ));
        }
        Ok(roots)
    }

    fn negotiation(&self, mode: Mode) -> Result<SslNegotiation> {
        let choices = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        let negotiation = self
            .choice("sslnegotiation", &choices)?
            .unwrap_or(SslNegotiation::Postgres);

        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err(format!(
                "{}=direct needs sslmode=require or stronger",
                self.name("sslnegotiation")
            ));
        }
        Ok(negotiation)
    }

    fn channel_binding(&self) -> Result<ChannelBinding> {
        let choices = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let stated = self.choice("channel_binding", &choices)?;
        Ok(stated.unwrap_or(ChannelBinding::Prefer))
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

        let key = self
            .named_file("sslkey")
            .or_else(|| self.default_file("postgresql.key"));
        let Some(key) = key else {
            return Err(format!("{certificate} needs its key, in sslkey"));
        };
        Ok(Some(ClientCertificate { certificate, key }))
    }

    fn protocol_versions(&self) -> Result<Vec<&'static SupportedProtocolVersion>> {
        let min_minor = self
            .choice("ssl_min_protocol_version", &PROTOCOL_VERSIONS)?
            .unwrap_or(u8::MIN);
        let max_minor = self
            .choice("ssl_max_protocol_version", &PROTOCOL_VERSIONS)?
            .unwrap_or(u8::MAX);

        let versions: Vec<_> = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter(|(minor, _)| (min_minor..=max_minor).contains(minor))
            .map(|(_, version)| version)
            .collect();
        if versions.is_empty() {
            return Err(format!(
                "{} leaves neither TLSv1.2 nor TLSv1.3",
                self.name("ssl_max_protocol_version")
            ));
        }
        Ok(versions)
    }
}
