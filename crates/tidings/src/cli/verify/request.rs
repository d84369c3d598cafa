//! The request that is to be verified, as its user saved it.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use tidings_core::standard;

use super::signature::Signature;

/// Far more than the largest event in any format.
const MAX_BYTES: u64 = 16 << 20;

pub struct Request {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    pub fn read(body: Option<&Path>, given: &[String], file: Option<&Path>) -> Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(path) = file {
            let text = String::from_utf8(read_file(path)?)
                .with_context(|| format!("{} is not UTF-8", path.display()))?;
            for (number, line) in
                (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
            {
                let is_request_line = line.starts_with("POST ");
                if !line.is_empty() && !is_request_line {
                    add(&mut headers, line)
                        .with_context(|| format!("{}, line {number}", path.display()))?;
                }
            }
        }
        given
            .iter()
            .try_for_each(|line| add(&mut headers, line).context("--header"))?;
        let body = match body {
            Some(path) if path != "-" => read_file(path)?,
            _ => {
                ensure!(
                    body.is_some() || !io::stdin().is_terminal(),
                    "name a file with the body, or pipe it in"
                );
                read_all(io::stdin()).context("cannot read standard input")?
            }
        };
        Ok(Self { headers, body })
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Those of `webhook-signature` that begin with a version such as `v1,`, without it.
    pub fn entries(&self, version: &str) -> Vec<&str> {
        let all = self
            .header(standard::SIGNATURE)
            .unwrap_or_default()
            .split(' ');
        all.filter_map(|entry| entry.strip_prefix(version))
            .collect()
    }

    /// Under the present name and the older one.
    pub fn skribly_signatures(&self) -> Vec<&str> {
        ["x-skribly-signature", "x-skryba-signature"]
            .into_iter()
            .filter_map(|name| self.header(name))
            .collect()
    }

    pub fn has(&self, signature: Signature) -> bool {
        !match signature {
            Signature::Standard => self.entries("v1,"),
            Signature::Ed25519 => self.entries("v1a,"),
            Signature::Skribly => self.skribly_signatures(),
        }
        .is_empty()
    }
}

/// An error does not quote the line, which may hold a credential.
fn add(headers: &mut HeaderMap, line: &str) -> Result<()> {
    let parse = |(name, value): (&str, &str)| {
        Some((
            name.trim().parse::<HeaderName>().ok()?,
            value.trim().parse::<HeaderValue>().ok()?,
        ))
    };
    let (name, value) = line
        .split_once(':')
        .and_then(parse)
        .context("a header is written `name: value`")?;
    headers
        .try_insert(name, value)
        .map(drop)
        .context("there are too many headers")
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    File::open(path)
        .map_err(Into::into)
        .and_then(read_all)
        .with_context(|| format!("cannot read {}", path.display()))
}

fn read_all(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ensure!(
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_BYTES,
        "it is larger than 16 MiB"
    );
    Ok(bytes)
}
