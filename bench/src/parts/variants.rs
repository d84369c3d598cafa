use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    process::Installation,
    receiver::SLOW,
    station::Station,
    table::{Samples, Table},
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let (load, (tls, root)) = (
        Load::lasting(options.run_length(), Customers::one("fresh", 1)),
        certificate()?,
    );
    let [mut https, mut each, mut batched] = <[Samples; 3]>::default();
    for _ in 0..options.runs {
        let (station, mut installation) = (
            Station::new(Some(tls.clone()))?,
            Installation::new(options)?,
        );
        let server = installation.start(&[
            "--ca-file",
            root.path().to_str().context("the path is not text")?,
        ])?;
        station.subscribe(&server, load.customers, "ok", None)?;
        let (rate, deliveries) =
            station.measure(&server, load, |ledger| (ledger.rate(), ledger.deliveries))?;
        https.push(rate);
        each.push((deliveries / station.receiver.connections.load(Relaxed)) as f64);
        drop(server);

        batched.push(on_fresh_store(
            options,
            Load { batch: 100, ..load },
            "ok",
            None,
            Ledger::rate,
        )?);
    }
    table.reported(
        "HTTPS receivers, fan-out 1",
        format!("{https}/s, with {each} deliveries for each handshake"),
    );
    table.reported("Batches of 100, fan-out 1", format!("{batched}/s"));

    for concurrency in [64, 1024] {
        let allowed = f64::from(concurrency) / SLOW.as_secs_f64();
        // The pace takes about a second to grow, so a run is longer than the others.
        let load = Load {
            batch: 100,
            ..Load::of(
                allowed as usize * 2 * options.seconds as usize,
                load.customers,
            )
        };
        let rate = on_fresh_store(options, load, "slow", Some(concurrency), Ledger::rate)?;
        let row = format!("A receiver that takes 200 ms, `maxConcurrency` {concurrency}");
        table.share(
            &row,
            &Samples::from_iter([rate]),
            ("the allowed", &Samples::from_iter([allowed])),
            90.0,
        );
    }
    Ok(())
}

fn on_fresh_store(
    options: &Options,
    load: Load,
    kind: &str,
    max_concurrency: Option<u32>,
    read: fn(&Ledger) -> f64,
) -> Result<f64> {
    let (station, mut installation) = (Station::new(None)?, Installation::new(options)?);
    let server = installation.start(&[])?;
    station.subscribe(&server, load.customers, kind, max_concurrency)?;
    station.measure(&server, load, read)
}

/// A receiver's, and the file with which the server trusts it.
fn certificate() -> Result<(TlsAcceptor, NamedTempFile)> {
    let (rcgen::CertifiedKey { cert, signing_key }, root) = (
        rcgen::generate_simple_self_signed(["127.0.0.1".into()])?,
        NamedTempFile::new()?,
    );
    std::fs::write(&root, cert.pem())?;
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![cert.into()], key)?;
    Ok((Arc::new(config).into(), root))
}
