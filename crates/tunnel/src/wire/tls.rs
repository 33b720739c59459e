//! The certificate of the hub's tunnel listener, and the TLS configurations that serve and pin it.

use std::sync::Arc;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName, UnixTime,
        pem::{self, PemObject},
    },
    version::TLS13,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::secret_data::{MissingKey, get_required_text};

/// The name of the hub Secret that stores the tunnel's certificate.
pub const IDENTITY_SECRET: &str = "landfall-tunnel";
const CA_KEY: &str = "ca.crt";
const CERTIFICATE_KEY: &str = "tls.crt";
const PRIVATE_KEY_KEY: &str = "tls.key";
/// The DNS name in the certificate, independent of the URL that agents dial.
const HUB_SERVER_NAME: &str = "hub.landfall.invalid";

/// An error from building a TLS configuration from a Secret.
#[derive(Debug, thiserror::Error)]
pub enum TlsConfigError {
    #[error(transparent)]
    MissingKey(#[from] MissingKey),
    #[error("the hub's CA is not a PEM certificate")]
    ParseCa,
    #[error("{CERTIFICATE_KEY} is not valid PEM")]
    ParseCertificate(#[source] pem::Error),
    /// Omits the parser's message, which could quote a line of the key.
    #[error("{PRIVATE_KEY_KEY} is not valid PEM")]
    ParsePrivateKey,
    #[error("cannot build the TLS configuration")]
    Build(#[from] Error),
}

/// Generates a CA and one server certificate, as the Secret [`IDENTITY_SECRET`]. Neither expires,
/// because a member may be offline for a long time and its clock may be wrong.
pub fn generate_identity_secret() -> Result<Secret, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority
        .distinguished_name
        .push(DnType::CommonName, "Landfall tunnel CA");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let mut hub = CertificateParams::new([HUB_SERVER_NAME.to_owned()])?;
    hub.distinguished_name
        .push(DnType::CommonName, HUB_SERVER_NAME);
    let certificate = hub.signed_by(&key, &authority)?;
    let data = [
        (CA_KEY, authority.pem()),
        (CERTIFICATE_KEY, certificate.pem()),
        (PRIVATE_KEY_KEY, key.serialize_pem()),
    ];
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(IDENTITY_SECRET.into()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(
            data.map(|(key, pem)| (key.into(), ByteString(pem.into())))
                .into(),
        ),
        ..Secret::default()
    })
}

/// Returns the CA in the Secret `identity`, after checking that agents can use it.
pub fn read_ca(identity: &Secret) -> Result<&str, TlsConfigError> {
    let ca = get_required_text(identity, CA_KEY)?;
    build_connector(ca)?;
    Ok(ca)
}

/// Builds a TLS 1.3 acceptor from the certificate and key in the Secret `identity`.
pub fn build_acceptor(identity: &Secret) -> Result<TlsAcceptor, TlsConfigError> {
    let chain =
        CertificateDer::pem_slice_iter(get_required_text(identity, CERTIFICATE_KEY)?.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(TlsConfigError::ParseCertificate)?;
    let key =
        PrivateKeyDer::from_pem_slice(get_required_text(identity, PRIVATE_KEY_KEY)?.as_bytes())
            .or(Err(TlsConfigError::ParsePrivateKey))?;
    let config = ServerConfig::builder_with_provider(build_crypto_provider())
        .with_protocol_versions(&[&TLS13])?;
    Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
}

/// Builds a TLS 1.3 connector that trusts only `ca`.
pub fn build_connector(ca: &str) -> Result<TlsConnector, TlsConfigError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), build_crypto_provider()).build();
    let verifier = HubNameVerifier(verifier.or(Err(TlsConfigError::ParseCa))?);
    let config = ClientConfig::builder_with_provider(build_crypto_provider())
        .with_protocol_versions(&[&TLS13])?;
    Ok(Arc::new(
        config
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth(),
    )
    .into())
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the only linked backend"
)]
fn build_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Verifies the certificate against [`HUB_SERVER_NAME`], so that a load balancer can route by the
/// SNI name that the agent sends.
#[derive(Debug)]
struct HubNameVerifier(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for HubNameVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let name =
            ServerName::try_from(HUB_SERVER_NAME).expect("HUB_SERVER_NAME is a valid DNS name");
        self.0
            .verify_server_cert(certificate, intermediates, &name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
