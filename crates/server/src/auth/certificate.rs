//! Bearer tokens for users whose kubeconfig has a client certificate and no token.
//!
//! The user signs their certificate chain and an expiry time with their private key. The server
//! verifies the chain against the hub's client CA, and reads the user name and groups from the
//! certificate as the hub would. The token therefore authenticates exactly that user, the key never
//! leaves the user's machine, and the hub itself does not accept the token.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use rustls::{
    RootCertStore, SignatureScheme,
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::UserInfo;
use crate::build_crypto_provider;

/// The token format is `PREFIX.EXPIRY.CERTIFICATE[.CERTIFICATE...].SIGNATURE`. The signature covers
/// all preceding text.
const TOKEN_PREFIX: &str = "landfall-certificate-v1.";
/// The maximum lifetime of a token.
pub const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);
const SIGNATURE_SCHEMES: [SignatureScheme; 4] = [
    SignatureScheme::ED25519,
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::RSA_PSS_SHA256,
];

/// An error from signing or verifying a token.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CertificateTokenError {
    #[error("the client certificate is not in PEM form")]
    InvalidCertificate,
    #[error("the client key is not an RSA, ECDSA or Ed25519 key in PEM form")]
    InvalidKey,
    #[error("the token is malformed")]
    Malformed,
    #[error("the token has expired; create a new one, and check the client's clock")]
    Expired,
    #[error(
        "the token's lifetime exceeds {} minutes; check the client's clock",
        MAX_TOKEN_LIFETIME.as_secs() / 60
    )]
    LifetimeTooLong,
    #[error("the certificate is not trusted by the hub's client CA: {0}")]
    Untrusted(rustls::Error),
    #[error("the token was not signed with the certificate's key")]
    InvalidSignature,
    #[error("the certificate has no common name")]
    MissingCommonName,
}

/// Creates a token from `chain_pem`, signed with `key_pem` and valid for `lifetime`.
pub fn sign_token(
    chain_pem: &[u8],
    key_pem: &[u8],
    lifetime: Duration,
) -> Result<String, CertificateTokenError> {
    let mut token = format!(
        "{TOKEN_PREFIX}{}",
        UnixTime::now().as_secs() + lifetime.as_secs()
    );
    for certificate in CertificateDer::pem_slice_iter(chain_pem) {
        token = format!(
            "{token}.{}",
            BASE64.encode(certificate.map_err(|_| CertificateTokenError::InvalidCertificate)?)
        );
    }
    let key = PrivateKeyDer::from_pem_slice(key_pem)
        .ok()
        .and_then(|key| any_supported_type(&key).ok());
    let signer = key
        .and_then(|key| key.choose_scheme(&SIGNATURE_SCHEMES))
        .ok_or(CertificateTokenError::InvalidKey)?;
    let signature = signer
        .sign(token.as_bytes())
        .map_err(|_| CertificateTokenError::InvalidKey)?;
    Ok(format!("{token}.{}", BASE64.encode(signature)))
}

pub(super) fn is_certificate_token(token: &str) -> bool {
    token.starts_with(TOKEN_PREFIX)
}

/// Verifies tokens against the CAs from which the hub accepts client certificates.
#[derive(Clone)]
pub(super) struct ClientCaVerifier(Arc<dyn ClientCertVerifier>);

impl ClientCaVerifier {
    /// Returns `None` if `pem` contains no usable certificate.
    pub fn from_pem(pem: &str) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        WebPkiClientVerifier::builder_with_provider(roots.into(), build_crypto_provider())
            .build()
            .ok()
            .map(Self)
    }

    /// Returns the user of `token` if its expiry, chain and signature are valid at `now`.
    pub fn verify_token(
        &self,
        token: &str,
        now: UnixTime,
    ) -> Result<UserInfo, CertificateTokenError> {
        let (signed, signature) = token
            .rsplit_once('.')
            .ok_or(CertificateTokenError::Malformed)?;
        let mut parts = signed
            .strip_prefix(TOKEN_PREFIX)
            .ok_or(CertificateTokenError::Malformed)?
            .split('.');
        let expiry: u64 = parts
            .next()
            .and_then(|to_string| to_string.parse().ok())
            .ok_or(CertificateTokenError::Malformed)?;
        match expiry.checked_sub(now.as_secs()) {
            None => return Err(CertificateTokenError::Expired),
            Some(remaining) if remaining > (MAX_TOKEN_LIFETIME + MAX_CLOCK_SKEW).as_secs() => {
                return Err(CertificateTokenError::LifetimeTooLong);
            }
            Some(_) => {}
        }

        let decode = |part| {
            BASE64
                .decode(part)
                .map_err(|_| CertificateTokenError::Malformed)
        };
        let chain = parts
            .map(|part| decode(part).map(CertificateDer::from))
            .collect::<Result<Vec<_>, _>>()?;
        let (leaf, intermediates) = chain
            .split_first()
            .ok_or(CertificateTokenError::Malformed)?;
        self.0
            .verify_client_cert(leaf, intermediates, now)
            .map_err(CertificateTokenError::Untrusted)?;
        let (_, leaf) =
            X509Certificate::from_der(leaf).map_err(|_| CertificateTokenError::Malformed)?;
        if !is_signed_by(&leaf, signed.as_bytes(), &decode(signature)?) {
            return Err(CertificateTokenError::InvalidSignature);
        }
        read_subject(&leaf)
    }
}

fn is_signed_by(certificate: &X509Certificate, message: &[u8], signature: &[u8]) -> bool {
    let key = &certificate.public_key().subject_public_key.data;
    let mapping = build_crypto_provider()
        .signature_verification_algorithms
        .mapping;
    let mut algorithms = mapping
        .iter()
        .filter(|(scheme, _)| SIGNATURE_SCHEMES.contains(scheme))
        .flat_map(|(_, scheme_algorithms)| *scheme_algorithms);
    algorithms.any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

/// Reads the subject as the API server does: the last common name is the user, and each
/// organization is a group.
fn read_subject(certificate: &X509Certificate) -> Result<UserInfo, CertificateTokenError> {
    let to_string = |attribute: &AttributeTypeAndValue| {
        attribute
            .as_str()
            .map(String::from)
            .map_err(|_| CertificateTokenError::Malformed)
    };
    let name = certificate
        .subject()
        .iter_common_name()
        .last()
        .map(to_string)
        .transpose()?;
    let name = name
        .filter(|name| !name.is_empty())
        .ok_or(CertificateTokenError::MissingCommonName)?;
    let mut groups = certificate
        .subject()
        .iter_organization()
        .map(to_string)
        .collect::<Result<Vec<_>, _>>()?;
    groups.push("system:authenticated".into());
    Ok(UserInfo {
        name,
        groups,
        ..UserInfo::default()
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
        ExtendedKeyUsagePurpose as Usage, IsCa, KeyPair,
    };

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn generate_ca() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn issue_certificate(ca: &CertifiedIssuer<KeyPair>, key: &KeyPair, usage: Usage) -> String {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "ann");
        params
            .distinguished_name
            .push(DnType::OrganizationName, "shop");
        params.extended_key_usages = vec![usage];
        params.signed_by(key, ca).unwrap().pem()
    }

    fn create_token(certificate: &str, key: &KeyPair, lifetime: Duration) -> String {
        sign_token(
            certificate.as_bytes(),
            key.serialize_pem().as_bytes(),
            lifetime,
        )
        .unwrap()
    }

    fn verify_with_ca(
        ca: &CertifiedIssuer<KeyPair>,
        token: &str,
    ) -> Result<UserInfo, CertificateTokenError> {
        ClientCaVerifier::from_pem(&ca.pem())
            .unwrap()
            .verify_token(token, UnixTime::now())
    }

    #[test]
    fn token_authenticates_the_certificate_user_and_groups() {
        let ca = generate_ca();
        for algorithm in [
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &rcgen::PKCS_ED25519,
        ] {
            let key = KeyPair::generate_for(algorithm).unwrap();
            let user = verify_with_ca(
                &ca,
                &create_token(
                    &issue_certificate(&ca, &key, Usage::ClientAuth),
                    &key,
                    MINUTE,
                ),
            )
            .unwrap();
            assert_eq!(
                (&*user.name, &*user.groups.join(",")),
                ("ann", "shop,system:authenticated")
            );
        }
    }

    #[test]
    fn rejects_a_certificate_without_its_key() {
        let ca = generate_ca();
        let key = KeyPair::generate().unwrap();
        let other_key = KeyPair::generate().unwrap();
        assert_eq!(
            verify_with_ca(
                &ca,
                &create_token(
                    &issue_certificate(&ca, &key, Usage::ClientAuth),
                    &other_key,
                    MINUTE
                )
            ),
            Err(CertificateTokenError::InvalidSignature)
        );
    }

    #[test]
    fn rejects_another_ca_and_a_server_certificate() {
        let hub_ca = generate_ca();
        let key = KeyPair::generate().unwrap();
        for certificate in [
            issue_certificate(&generate_ca(), &key, Usage::ClientAuth),
            issue_certificate(&hub_ca, &key, Usage::ServerAuth),
        ] {
            assert!(matches!(
                verify_with_ca(&hub_ca, &create_token(&certificate, &key, MINUTE)),
                Err(CertificateTokenError::Untrusted(_))
            ));
        }
    }

    #[test]
    fn rejects_a_token_that_is_expired_prolonged_or_too_long() {
        let ca = generate_ca();
        let key = KeyPair::generate().unwrap();
        let certificate = issue_certificate(&ca, &key, Usage::ClientAuth);
        let valid_token = create_token(&certificate, &key, MINUTE);
        let later = UnixTime::now().as_secs() + 120;
        let verifier = ClientCaVerifier::from_pem(&ca.pem()).unwrap();
        assert_eq!(
            verifier.verify_token(
                &valid_token,
                UnixTime::since_unix_epoch(Duration::from_secs(later))
            ),
            Err(CertificateTokenError::Expired)
        );
        let (_, rest) = valid_token
            .strip_prefix(TOKEN_PREFIX)
            .unwrap()
            .split_once('.')
            .unwrap();
        assert_eq!(
            verify_with_ca(&ca, &format!("{TOKEN_PREFIX}{later}.{rest}")),
            Err(CertificateTokenError::InvalidSignature)
        );
        assert_eq!(
            verify_with_ca(
                &ca,
                &create_token(&certificate, &key, MAX_TOKEN_LIFETIME * 2)
            ),
            Err(CertificateTokenError::LifetimeTooLong)
        );
    }
}
