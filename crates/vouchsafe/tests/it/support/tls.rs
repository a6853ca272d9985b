//! A certificate for this machine, from an authority of its own.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// Each is PEM text.
pub struct Certificates {
    pub authority: String,
    pub cert: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let (authority, key) =
            (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        let cert = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        Self { authority: authority.pem(), cert: cert.pem(), key: key.serialize_pem() }
    }

    pub fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let (cert, key) = (
            CertificateDer::from_pem_slice(self.cert.as_bytes()).unwrap(),
            PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap(),
        );
        let builder = rustls::ServerConfig::builder_with_provider(upstream::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        Arc::new(builder.with_no_client_auth().with_single_cert(vec![cert], key).unwrap()).into()
    }
}
