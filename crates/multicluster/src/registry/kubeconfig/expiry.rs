//! Reads the expiry that a credential declares. Signatures are not verified.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::Deserialize;

/// Returns the earliest expiry among the DER certificates of `chain` and the JWT `token`.
pub(super) fn find_earliest_expiry<'a>(
    chain: impl Iterator<Item = &'a Vec<u8>>,
    token: Option<&str>,
) -> Option<Timestamp> {
    let certificates = chain.filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
    let expiries =
        certificates.map(|(_, certificate)| certificate.validity().not_after.timestamp());
    Timestamp::from_second(expiries.chain(token.and_then(parse_token_expiry)).min()?).ok()
}

fn parse_token_expiry(token: &str) -> Option<i64> {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
    }
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<Claims>(&claims).ok()?.exp)
}
