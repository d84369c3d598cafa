//! Measures the delivery rate on an empty store in three variants: to HTTPS receivers, from
//! batches, and to a slow receiver.

use std::{fs, sync::Arc};

use anyhow::{Context, Result};
use rcgen::CertifiedKey;
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    receiver::{Behavior, SLOW_RESPONSE_TIME},
    samples::Samples,
    table::{Baseline, Table},
};

const ORGANIZATION: Organizations = Organizations::single("fresh", 1);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    measure_https_and_batches(options, table)?;
    for max_concurrency in [64, 1024] {
        measure_slow_receiver(options, max_concurrency, table)?;
    }
    Ok(())
}

fn measure_https_and_batches(options: &Options, table: &mut Table) -> Result<()> {
    let load = Load::lasting(options.run_length(), ORGANIZATION);
    let batched_load = Load {
        batch_size: 100,
        ..load
    };
    let certificate = Certificate::generate()?;
    let ca_path = certificate.ca_file.path();
    let ca_path = ca_path.to_str().context("the path is not text")?;

    let mut https_rates = Samples::default();
    let mut deliveries_per_handshake = Samples::default();
    let mut batched_rates = Samples::default();
    for _ in 0..options.runs {
        let harness = Harness::with_tls(certificate.acceptor.clone())?;
        let mut installation = Installation::on_sqlite(options)?;
        let server = installation.start(&["--ca-file", ca_path])?;
        harness.subscribe(&server, ORGANIZATION, Behavior::Ok)?;

        let (rate, deliveries) =
            harness.measure(&server, load, |ledger| (ledger.rate(), ledger.deliveries))?;
        let handshakes = harness.receiver.connections_accepted();
        https_rates.push(rate);
        deliveries_per_handshake.push((deliveries / handshakes) as f64);
        server.kill();

        let batched_rate = rate_on_fresh_store(options, batched_load, Behavior::Ok, None)?;
        batched_rates.push(batched_rate);
    }

    let measured =
        format!("{https_rates}/s, with {deliveries_per_handshake} deliveries for each handshake");
    table.add("HTTPS receivers, fan-out 1", measured);
    table.add("Batches of 100, fan-out 1", format!("{batched_rates}/s"));
    Ok(())
}

/// Compares the rate to a slow receiver with the highest rate that `max_concurrency` allows.
fn measure_slow_receiver(options: &Options, max_concurrency: u32, table: &mut Table) -> Result<()> {
    let allowed_rate = f64::from(max_concurrency) / SLOW_RESPONSE_TIME.as_secs_f64();

    // The server takes about a second to speed up to the allowed rate, so this run is twice as long
    // as the others.
    let seconds = 2 * options.seconds as usize;
    let load = Load {
        batch_size: 100,
        ..Load::of_events(allowed_rate as usize * seconds, ORGANIZATION)
    };
    let rate = rate_on_fresh_store(options, load, Behavior::Slow, Some(max_concurrency))?;

    let title = format!("A receiver that takes 200 ms, `maxConcurrency` {max_concurrency}");
    let allowed_rate = Samples::single(allowed_rate);
    let allowed = Baseline::new("the allowed", &allowed_rate);
    table.add_rate(&title, &Samples::single(rate), allowed, 90.0);
    Ok(())
}

fn rate_on_fresh_store(
    options: &Options,
    load: Load,
    behavior: Behavior,
    max_concurrency: Option<u32>,
) -> Result<f64> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    let settings = |_| json!({"maxConcurrency": max_concurrency});
    harness.subscribe_with(&server, load.organizations, behavior, settings)?;
    harness.measure(&server, load, Ledger::rate)
}

/// A self-signed certificate for a receiver on loopback.
struct Certificate {
    acceptor: TlsAcceptor,
    /// The file with which the server is told to trust the certificate.
    ca_file: NamedTempFile,
}

impl Certificate {
    fn generate() -> Result<Self> {
        let CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let ca_file = NamedTempFile::new()?;
        fs::write(&ca_file, cert.pem())?;

        let provider = Arc::new(aws_lc_rs::default_provider());
        let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![cert.into()], key)?;
        let acceptor = TlsAcceptor::from(Arc::new(config));

        Ok(Self { acceptor, ca_file })
    }
}
