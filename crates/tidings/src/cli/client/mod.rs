//! Calling a server's API. Every request has a deadline and every answer a bound, and no redirect
//! is followed.

mod failure;
mod fields;
mod patience;

use std::{cell::Cell, time::Duration};

use anyhow::{Result, anyhow};
pub use failure::{Failure, Problem, cause};
pub use fields::Fields;
use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::{BodyExt, Limited};
pub use patience::Pauses;
use secrecy::ExposeSecret;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use tidings_engine::OrganizationId;
use url::Url;

use super::{
    exit::{Exit, usage},
    output::Output,
    secrets,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// More than the server allows a request's body, or an endpoint's test.
const TIMEOUT: Duration = Duration::from_secs(90);
/// A page has 8 MiB of events, which grow when they are written out.
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// The most that a page may have.
pub const PAGE_ITEMS: usize = 200;

pub const HELP: &str = "\
The key comes from TIDINGS_KEY, else TIDINGS_OPERATOR_KEY. With _FILE after its name, a variable gives a path.";

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Remote {
    /// The server
    #[arg(
        long,
        global = true,
        env = "TIDINGS_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8484"
    )]
    url: String,
    /// The organization to act in, which an operator key needs
    #[arg(long, global = true, env = "TIDINGS_ORGANIZATION", value_name = "ID")]
    organization: Option<OrganizationId>,
    #[command(flatten)]
    output: Output,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    pub organization: Option<OrganizationId>,
    has_answered: Cell<bool>,
    /// It has answered as Tidings does.
    is_known: Cell<bool>,
}

/// Of a list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
}

/// An error does not quote it, since it may hold a password.
pub fn http_url(flag: &str, text: &str) -> Result<Url> {
    match Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
    {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err(usage(format!("{flag} must not hold a user or a password"))),
        None => Err(usage(format!("{flag} must be an http:// or https:// URL"))),
    }
}

pub fn builder(url: &Url) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let builder = builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
    // A proxy could read plain HTTP, which also must work on a system that has no trusted roots.
    if url.scheme() == "http" {
        builder.no_proxy().tls_certs_only([])
    } else {
        builder
    }
}

impl Remote {
    pub fn open(self) -> Result<(Client, Output)> {
        let base = http_url("--url", &self.url)?;
        let key = secrets::optional(secrets::KEY).transpose();
        let key = key.or_else(|| secrets::optional(secrets::OPERATOR_KEY).transpose()).ok_or_else(|| {
            usage(
                "set TIDINGS_KEY, or for a server on this machine TIDINGS_OPERATOR_KEY_FILE=tidings-data/operator.key",
            )
        })??;
        let mut headers = HeaderMap::new();
        let bearer = format!("Bearer {}", key.expose_secret());
        headers.insert(
            header::AUTHORIZATION,
            secrets::header_value("the key", &bearer)?,
        );
        if let Some(id) = &self.organization {
            headers.insert("x-organization-id", HeaderValue::try_from(id.as_str())?);
        }
        let agent = concat!("tidings/", env!("CARGO_PKG_VERSION"));
        let http = builder(&base)
            .user_agent(agent)
            .default_headers(headers)
            .build();
        let http = http.map_err(|error| anyhow!("cannot use HTTPS: {}", cause(&error)))?;
        let (has_answered, is_known) = Default::default();
        Ok((
            Client {
                http,
                base,
                organization: self.organization,
                has_answered,
                is_known,
            },
            self.output,
        ))
    }
}

impl Client {
    /// Here and below, `path` follows `/api/`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &Fields) -> Result<T, Failure> {
        let mut url = self.url(path)?;
        url.query_pairs_mut().extend_pairs(query.pairs());
        self.exchange(self.http.get(url)).await
    }

    /// Whether it asks for a key as Tidings does. None is sent.
    pub async fn is_tidings(&self) -> Result<bool> {
        let keyless = builder(&self.base).build()?.post(self.url("events")?);
        match self.exchange::<IgnoredAny>(keyless).await {
            Err(Failure::Refused { problem, .. }) if problem.code == "unauthorized" => Ok(true),
            Err(failure) if failure.exit() == Exit::Unavailable => Err(failure.into()),
            _ => Ok(false),
        }
    }

    pub async fn delete(&self, path: &str) -> Result<(), Failure> {
        self.exchange(self.http.delete(self.url(path)?)).await
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        json: String,
    ) -> Result<T, Failure> {
        let request = self
            .http
            .request(method, self.url(path)?)
            .header(header::CONTENT_TYPE, "application/json");
        self.exchange(request.body(json)).await
    }

    /// Hands over a list page by page, up to `limit` items. Returns whether there are more.
    pub async fn pages(
        &self,
        path: &str,
        query: &Fields,
        mut limit: usize,
        mut take: impl FnMut(&[Box<RawValue>]) -> Result<()>,
    ) -> Result<bool> {
        let mut cursor = None;
        loop {
            let query = query
                .clone()
                .with("limit", limit.min(PAGE_ITEMS))
                .with("cursor", cursor);
            let page: Page = self.get(path, &query).await?;
            take(&page.data)?;
            (limit, cursor) = (limit.saturating_sub(page.data.len()), page.next_cursor);
            if limit == 0 || cursor.is_none() {
                return Ok(cursor.is_some());
            }
        }
    }

    fn url(&self, path: &str) -> Result<Url, Failure> {
        // Such an id would turn the route into another.
        if path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(Failure::Usage(
                "an id of `.` or `..` cannot be part of a URL",
            ));
        }
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/api/{path}",
            self.base.path().trim_end_matches('/')
        ));
        Ok(url)
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        request: reqwest::RequestBuilder,
    ) -> Result<T, Failure> {
        let server = || self.base.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            if error.is_connect() {
                Failure::Unreachable {
                    server: server(),
                    why: cause(&error),
                }
            } else {
                Failure::Unanswered {
                    server: server(),
                    why: cause(&error),
                }
            }
        })?;
        self.has_answered.set(true);
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body
            .map_err(|error| Failure::Unanswered {
                server: server(),
                why: cause(&*error),
            })?
            .to_bytes();
        if !head.status.is_success() {
            return Err(Failure::of(&head, &body));
        }
        let json = if head.status == http::StatusCode::NO_CONTENT {
            b"null"
        } else {
            &body[..]
        };
        serde_json::from_slice(json)
            .inspect(|_| self.is_known.set(true))
            .map_err(|_| Failure::Foreign { server: server() })
    }
}
