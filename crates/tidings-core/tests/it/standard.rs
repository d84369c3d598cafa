//! Standard Webhooks signatures.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use proptest::prelude::*;
use tidings_core::{
    VerifyError,
    standard::{self, KeyError, SigningKey, VerifyingKey},
};

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const SENT_AT: u64 = 1_614_265_330;

fn unix_time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn signed_headers(secrets: &[&str], body: &[u8]) -> HeaderMap {
    let keys: Vec<_> = secrets
        .iter()
        .map(|secret| SigningKey::from_secret(secret).unwrap())
        .collect();
    let id = "msg_p5jXN8AQM9LWM0D4loKWxJek";
    let signature = standard::sign(&keys, id, SENT_AT, body);
    HeaderMap::from_iter([
        (standard::ID, id.parse().unwrap()),
        (standard::TIMESTAMP, SENT_AT.into()),
        (standard::SIGNATURE, signature.parse().unwrap()),
    ])
}

fn verify(secret: &str, headers: &HeaderMap, body: &[u8], now: u64) -> Result<(), VerifyError> {
    let key = VerifyingKey::from_secret(secret).unwrap();
    standard::verify(&[key], headers, body, unix_time(now))
}

#[test]
fn the_specifications_test_vector_holds() {
    let headers = signed_headers(&[SECRET], br#"{"test": 2432232314}"#);
    assert_eq!(
        headers[standard::SIGNATURE],
        "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    );
}

#[test]
fn a_secret_without_the_prefix_is_keyed_with_its_bytes() {
    assert_eq!(
        signed_headers(&["sixteen letters!"], b"{}"),
        signed_headers(&["whsec_c2l4dGVlbiBsZXR0ZXJzIQ=="], b"{}")
    );
}

#[test]
fn either_of_two_signing_secrets_verifies() {
    let headers = signed_headers(&[SECRET, "the other secret"], b"{}");
    assert_eq!(verify(SECRET, &headers, b"{}", SENT_AT), Ok(()));
    assert_eq!(verify("the other secret", &headers, b"{}", SENT_AT), Ok(()));
    assert_eq!(
        verify("a third secret", &headers, b"{}", SENT_AT),
        Err(VerifyError::Mismatch)
    );
}

#[test]
fn the_tolerance_is_five_minutes_each_way() {
    let headers = signed_headers(&[SECRET], b"{}");
    for (now, expected) in [
        (SENT_AT + 300, Ok(())),
        (SENT_AT - 300, Ok(())),
        (SENT_AT + 301, Err(VerifyError::OutsideTolerance)),
        (SENT_AT - 301, Err(VerifyError::OutsideTolerance)),
    ] {
        assert_eq!(verify(SECRET, &headers, b"{}", now), expected);
    }
}

#[test]
fn a_missing_or_garbled_header_is_named() {
    let mut headers = signed_headers(&[SECRET], b"{}");
    headers.insert(standard::TIMESTAMP, u64::MAX.into());
    assert_eq!(
        verify(SECRET, &headers, b"{}", SENT_AT),
        Err(VerifyError::InvalidTimestamp)
    );

    headers.remove(standard::ID);
    assert_eq!(
        verify(SECRET, &headers, b"{}", SENT_AT),
        Err(VerifyError::MissingHeader(standard::ID))
    );
}

#[test]
fn unusable_secrets_are_rejected_and_keys_do_not_print() {
    assert_eq!(
        SigningKey::from_secret("whsec_not base64").unwrap_err(),
        KeyError::NotBase64
    );
    assert_eq!(
        SigningKey::from_secret("whsec_").unwrap_err(),
        KeyError::Empty
    );
    assert_eq!(VerifyingKey::from_secret("").unwrap_err(), KeyError::Empty);
    assert_eq!(
        format!("{:?}", SigningKey::from_secret(SECRET).unwrap()),
        "SigningKey { .. }"
    );
}

#[test]
fn an_ed25519_signature_is_sent_beside_an_hmac_and_verifies_with_the_public_key() {
    // The first key pair of RFC 8032, section 7.1.
    let private =
        SigningKey::from_private_key("whsk_nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=").unwrap();
    let public = private.public_key().unwrap();
    assert_eq!(public, "whpk_11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=");

    let mut headers = signed_headers(&[SECRET], b"{}");
    let keys = [VerifyingKey::from_public_key(&public).unwrap()];
    assert_eq!(
        standard::verify(&keys, &headers, b"{}", unix_time(SENT_AT)),
        Err(VerifyError::Mismatch)
    );

    let both_keys = [SigningKey::from_secret(SECRET).unwrap(), private];
    let signature = standard::sign(
        &both_keys,
        headers[standard::ID].to_str().unwrap(),
        SENT_AT,
        b"{}",
    );
    assert!(signature.starts_with("v1,"));
    assert!(signature.contains(" v1a,"));

    headers.insert(standard::SIGNATURE, signature.parse().unwrap());
    assert_eq!(
        standard::verify(&keys, &headers, b"{}", unix_time(SENT_AT)),
        Ok(())
    );
    assert_eq!(
        standard::verify(&keys, &headers, b"[]", unix_time(SENT_AT)),
        Err(VerifyError::Mismatch)
    );
    assert_eq!(verify(SECRET, &headers, b"{}", SENT_AT), Ok(()));
    assert_eq!(
        VerifyingKey::from_public_key("whpk_AAAA").unwrap_err(),
        KeyError::NotEd25519
    );
}

proptest! {
    #![proptest_config(crate::seeded_config())]

    #[test]
    fn what_is_signed_verifies_and_a_changed_byte_does_not(
        mut body in prop::collection::vec(any::<u8>(), 1..200),
        position: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let headers = signed_headers(&[SECRET], &body);
        prop_assert_eq!(verify(SECRET, &headers, &body, SENT_AT), Ok(()));

        *position.get_mut(&mut body) ^= flip;
        prop_assert_eq!(verify(SECRET, &headers, &body, SENT_AT), Err(VerifyError::Mismatch));
    }
}
