//! A fleet's certificate authority. Its keys are P-256, which costs the servers far less CPU than
//! RSA.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

/// A self-signed CA that issues a fleet's server and client certificates.
pub(crate) struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

fn build_certificate_params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Generates a P-256 key pair.
pub(crate) fn generate_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

impl CertificateAuthority {
    /// Generates a key and a self-signed CA certificate.
    pub fn new() -> Self {
        let mut params = build_certificate_params("landfall-lab", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, generate_key()).expect("sign the CA"))
    }

    /// Returns the CA certificate in PEM.
    pub fn to_pem(&self) -> String {
        self.0.pem()
    }

    /// Returns the CA certificate in DER.
    pub fn to_der(&self) -> Vec<u8> {
        self.0.der().to_vec()
    }

    /// Issues a serving certificate for `hosts`.
    pub fn issue_server_certificate(&self, hosts: &[&str]) -> Identity {
        self.sign_certificate(build_certificate_params("server", hosts))
    }

    /// Issues a client certificate that Kubernetes authenticates as `user` in `group`.
    pub fn issue_client_certificate(&self, user: &str, group: &str) -> Identity {
        let mut params = build_certificate_params(user, &[]);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        self.sign_certificate(params)
    }

    fn sign_certificate(&self, params: CertificateParams) -> Identity {
        let key = generate_key();
        Identity {
            cert: params
                .signed_by(&key, &self.0)
                .expect("sign a certificate")
                .pem(),
            key: key.serialize_pem(),
        }
    }

    /// Builds the TLS configuration of an HTTP/2 and HTTP/1.1 server for `hosts`.
    pub fn build_server_config(&self, hosts: &[&str]) -> Arc<ServerConfig> {
        let Identity { cert, key } = self.issue_server_certificate(hosts);
        let cert =
            CertificateDer::from_pem_slice(cert.as_bytes()).expect("parse the issued certificate");
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).expect("parse the issued key");
        let config = with_ring_provider(ServerConfig::builder_with_provider)
            .with_no_client_auth()
            .with_single_cert(vec![cert], key);
        let mut config = config.expect("a matching key");
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Arc::new(config)
    }

    /// Builds the TLS configuration of an HTTP/2 client that trusts only this CA.
    pub fn build_client_config(&self) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).expect("trust the lab's CA");
        let mut config = with_ring_provider(ClientConfig::builder_with_provider)
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(config)
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, which loopback does not need"
)]
fn with_ring_provider<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    builder(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
}
