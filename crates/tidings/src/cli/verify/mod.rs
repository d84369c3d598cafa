//! `tidings verify`: checks a request that a receiver got, and says why a signature does not match.
//! It needs no server.
//!
//! A signature alone cannot tell a wrong secret from a changed body. So a cause is named only when
//! it is proved: by a match once the usual mistake is undone, or by the request's other signatures.

pub mod bodies;
mod check;
mod key;
mod request;
mod secret;
mod signature;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use tidings_core::{EventTime, standard::VerifyingKey};
use tidings_engine::Time;

use self::{
    check::{Checker, Diagnosis},
    key::Key,
    request::Request,
    signature::Signature,
};
use super::{exit::usage_error, output::Output, secrets::SIGNING_SECRET, values};
use crate::input::variable;

pub const HELP: &str = "\
The secret comes from TIDINGS_SIGNING_SECRET, or from the file that TIDINGS_SIGNING_SECRET_FILE \
names.";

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
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = values::one_of(Signature::ALL, Signature::as_str))]
    signatures: Vec<Signature>,
    /// When the request arrived, or how long ago [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::past_time)]
    at: Option<EventTime>,
    #[command(flatten)]
    output: Output,
}

/// The result of checking one signature.
struct Verdict<'a> {
    key: &'a Key,
    result: Result<(), Diagnosis>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        body,
        header,
        headers,
        public_key,
        signatures,
        at,
        output,
    } = arguments;

    let keys = load_keys(public_key.as_deref())?;
    let has_key_for = |wanted: &Signature| keys.iter().any(|key| key.signature() == *wanted);
    if keys.is_empty() || !signatures.iter().all(has_key_for) {
        return Err(usage_error(format!(
            "standard and skribly need {SIGNING_SECRET}, and ed25519 needs --public-key"
        )));
    }
    if header.is_empty() && headers.is_none() {
        return Err(usage_error(
            "give the request's headers, with -H 'name: value' or --headers FILE",
        ));
    }

    let request =
        Request::read(body.as_deref(), &header, headers.as_deref()).map_err(usage_error)?;
    let arrived_at: Time = match at {
        Some(at) => at.timestamp().into(),
        None => jiff::Timestamp::now().into(),
    };
    let checker = Checker {
        request: &request,
        keys: &keys,
        now: arrived_at.since(Time::EPOCH),
    };

    let mut verdicts = Vec::new();
    for key in keys_to_check(&keys, &signatures, &request) {
        let result = checker.check(key);
        verdicts.push(Verdict { key, result });
    }

    // An invalid signature decides the exit code even if printing failed too.
    let printed = verdicts
        .iter()
        .try_for_each(|verdict| verdict.print(output));
    let are_all_valid = verdicts.iter().all(|verdict| verdict.result.is_ok());
    ensure!(are_all_valid, "the request does not verify");
    printed
}

/// Makes the keys from the environment's signing secret and from `--public-key`.
fn load_keys(public_key: Option<&str>) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    // Quotes around the secret are one of the mistakes that a verdict names.
    let secret = variable::secret_with_any_quotes(SIGNING_SECRET).map_err(usage_error)?;
    if let Some(secret) = secret {
        keys.push(Key::Standard(secret.clone()));
        keys.push(Key::Skribly(secret));
    }
    if let Some(text) = public_key {
        let key = VerifyingKey::from_public_key(text)
            .map_err(|why| usage_error(format!("--public-key {why}")))?;
        keys.push(Key::Ed25519(Box::new(key)));
    }
    Ok(keys)
}

/// Chooses the keys for the `wanted` signatures or, if the user named none, for those that the
/// request has. `keys` must not be empty.
fn keys_to_check<'a>(keys: &'a [Key], wanted: &[Signature], request: &Request) -> Vec<&'a Key> {
    let is_chosen = |key: &&Key| {
        if wanted.is_empty() {
            request.has(key.signature())
        } else {
            wanted.contains(&key.signature())
        }
    };
    let mut chosen: Vec<_> = keys.iter().filter(is_chosen).collect();

    // If no key fits, the first is checked anyway, so that its verdict says what the request lacks.
    if chosen.is_empty() {
        chosen.push(&keys[0]);
    }
    chosen
}

impl Verdict<'_> {
    fn print(&self, output: Output) -> Result<()> {
        let signature = self.key.signature();
        let is_valid = self.result.is_ok();
        let (reason, detail) = match &self.result {
            Ok(()) => (None, self.key.explanation()),
            Err(diagnosis) => (Some(diagnosis.reason), diagnosis.detail.as_str()),
        };

        let json = json!({
            "signature": signature,
            "valid": is_valid,
            "reason": reason,
            "detail": detail,
        });
        let validity = if is_valid { "valid" } else { "not valid" };
        output.print_line(&json, format_args!("{signature}: {validity}. {detail}"))
    }
}
