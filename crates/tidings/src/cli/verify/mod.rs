//! `tidings verify`: checks a request that a receiver got, and says why a signature does not match.
//! It needs no server.
//!
//! A signature alone cannot tell a wrong secret from a changed body. So a cause is named only when
//! it is proved: by a match once the usual mistake is undone, or by the request's other signatures.

pub mod bodies;
mod check;
mod request;
mod secret;
mod signature;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use check::{Check, Key};
use request::Request;
use serde_json::json;
use tidings_core::{EventTime, standard::VerifyingKey};
use tidings_engine::Time;

use self::signature::Signature;
use super::{
    exit::usage,
    output::Output,
    secrets::{self, SIGNING_SECRET},
    values,
};

pub const HELP: &str = "The secret comes from TIDINGS_SIGNING_SECRET, or from the file that TIDINGS_SIGNING_SECRET_FILE names.";

#[derive(clap::Args)]
pub struct Arguments {
    /// A file with the body as it arrived [default: standard input]
    body: Option<PathBuf>,
    /// One of the request's headers; repeatable
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A file with a header on each line
    #[arg(long, value_name = "FILE")]
    headers: Option<PathBuf>,
    /// The endpoint's `whpk_…`, for ed25519
    #[arg(long, value_name = "KEY")]
    public_key: Option<String>,
    /// Check only these, separated by commas [default: those that the request has and that there is
    /// a key for]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::word(Signature::ALL, Signature::as_str))]
    signatures: Vec<Signature>,
    /// When the request arrived, or how long ago [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::past)]
    at: Option<EventTime>,
    #[command(flatten)]
    output: Output,
}

pub fn run(
    Arguments {
        body,
        header,
        headers,
        public_key,
        signatures,
        at,
        output,
    }: Arguments,
) -> Result<()> {
    let mut keys = Vec::new();
    if let Some(secret) = secrets::optional(SIGNING_SECRET)? {
        keys.extend([Key::Standard(secret.clone()), Key::Skribly(secret)]);
    }
    if let Some(key) = public_key {
        let key = VerifyingKey::from_public_key(&key)
            .map_err(|why| usage(format!("--public-key {why}")))?;
        keys.push(Key::Ed25519(key.into()));
    }
    if keys.is_empty()
        || !signatures
            .iter()
            .all(|&wanted| keys.iter().any(|key| key.signature() == wanted))
    {
        return Err(usage(format!(
            "standard and skribly need {SIGNING_SECRET}, and ed25519 needs --public-key"
        )));
    }
    if header.is_empty() && headers.is_none() {
        return Err(usage(
            "give the request's headers, with -H 'name: value' or --headers FILE",
        ));
    }
    let request = Request::read(body.as_deref(), &header, headers.as_deref()).map_err(usage)?;
    let now = at
        .map_or_else(
            || Time::from(jiff::Timestamp::now()),
            |at| at.timestamp().into(),
        )
        .since(Time::EPOCH);
    let check = Check {
        request: &request,
        keys: &keys,
        now,
    };

    let is_wanted = |key: &&Key| match &signatures[..] {
        [] => request.has(key.signature()),
        named => named.contains(&key.signature()),
    };
    let mut chosen = Vec::from_iter(keys.iter().filter(is_wanted));
    // The verdict then says what is missing.
    if chosen.is_empty() {
        chosen.push(&keys[0]);
    }
    let verdicts = Vec::from_iter(
        chosen
            .into_iter()
            .map(|key| (key.signature(), check.verdict(key))),
    );
    let printed = verdicts.iter().try_for_each(|(signature, verdict)| {
        let (reason, detail) = match verdict {
            Ok(detail) => (None, *detail),
            Err(fault) => (Some(fault.reason), &*fault.detail),
        };
        let json = json!({"signature": signature, "valid": reason.is_none(), "reason": reason, "detail": detail});
        output.line(
            &json,
            format_args!("{signature}: {}. {detail}", if reason.is_none() { "valid" } else { "not valid" }),
        )
    });
    ensure!(
        verdicts.iter().all(|(_, verdict)| verdict.is_ok()),
        "the request does not verify"
    );
    printed
}
