//! Reads the request that is to be verified, from the files and flags in which the user saved it.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use tidings_core::standard;

use super::signature::Signature;
use crate::input::file::read_text;

/// Begins an HMAC entry of `webhook-signature`.
pub const HMAC_PREFIX: &str = "v1,";
/// Begins an Ed25519 entry of `webhook-signature`.
pub const ED25519_PREFIX: &str = "v1a,";

/// The size limit of what is read, which is far more than the largest event in any format.
const MAX_BYTES: u64 = 16 << 20;

pub struct Request {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    /// Reads a request. A header in `header_flags` replaces one of the same name in `headers_file`.
    pub fn read(
        body_file: Option<&Path>,
        header_flags: &[String],
        headers_file: Option<&Path>,
    ) -> Result<Self> {
        let mut headers = match headers_file {
            Some(path) => read_headers(path)?,
            None => HeaderMap::new(),
        };
        for line in header_flags {
            insert_header(&mut headers, line).context("--header")?;
        }

        standard::rename_svix_headers(&mut headers);

        let body = read_body(body_file)?;
        Ok(Self { headers, body })
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the entries of `webhook-signature` that begin with `prefix`, without the prefix.
    pub fn standard_signatures(&self, prefix: &str) -> Vec<&str> {
        let header = self.header(standard::SIGNATURE).unwrap_or_default();
        header
            .split(' ')
            .filter_map(|entry| entry.strip_prefix(prefix))
            .collect()
    }

    /// Returns the Skribly signatures, from the header's current name and its older one.
    pub fn skribly_signatures(&self) -> Vec<&str> {
        ["x-skribly-signature", "x-skryba-signature"]
            .into_iter()
            .filter_map(|name| self.header(name))
            .collect()
    }

    pub fn has(&self, signature: Signature) -> bool {
        let found = match signature {
            Signature::Standard => self.standard_signatures(HMAC_PREFIX),
            Signature::Ed25519 => self.standard_signatures(ED25519_PREFIX),
            Signature::Skribly => self.skribly_signatures(),
        };
        !found.is_empty()
    }
}

/// Reads a file with a header on each line. Blank lines and a request line are skipped.
fn read_headers(path: &Path) -> Result<HeaderMap> {
    let text = read_text(path)?;
    let lines = text.lines().map(str::trim);

    let mut headers = HeaderMap::new();
    for (number, line) in (1..).zip(lines) {
        if line.is_empty() || line.starts_with("POST ") {
            continue;
        }
        insert_header(&mut headers, line)
            .with_context(|| format!("{}, line {number}", path.display()))?;
    }
    Ok(headers)
}

/// Adds the header in `line`. An error does not quote the line, which may hold a credential.
fn insert_header(headers: &mut HeaderMap, line: &str) -> Result<()> {
    let (name, value) = parse_header(line).context("a header is written `name: value`")?;
    headers
        .try_insert(name, value)
        .context("there are too many headers")?;
    Ok(())
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let name = name.trim().parse().ok()?;
    let value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
    Some((name, value))
}

/// Reads `file`, or standard input if there is none or it is `-`. Only `-` reads from a terminal.
fn read_body(file: Option<&Path>) -> Result<Vec<u8>> {
    if let Some(path) = file
        && path != "-"
    {
        return read_file(path);
    }
    ensure!(
        file.is_some() || !io::stdin().is_terminal(),
        "name a file with the body, or pipe it in"
    );
    read_limited(io::stdin()).context("cannot read standard input")
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let context = || format!("cannot read {}", path.display());
    let file = File::open(path).with_context(context)?;
    read_limited(file).with_context(context)
}

fn read_limited(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_BYTES, "it is larger than 16 MiB");
    Ok(bytes)
}
