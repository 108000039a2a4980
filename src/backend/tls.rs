//! Checking the server's certificate as far as `ssl-mode` asks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::SignatureVerificationAlgorithm as Algorithm;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;

use super::error::SetupError;
use super::x509::Certificate;
use crate::config::{BackendUrl, SslMode};

pub(super) fn connector(url: &BackendUrl) -> Result<TlsConnector, SetupError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Verifier {
        trusted: url.ssl_ca.as_deref().map(Trusted::read).transpose()?,
        check_name: url.ssl_mode == SslMode::VerifyIdentity,
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// Adds the settings to change to a failed handshake. An old server may answer with an alert, with
/// a MySQL packet or by closing, so all that is not about its certificate is taken alike.
pub(super) fn explain(error: io::Error) -> io::Error {
    if let Some(Error::InvalidCertificate(_)) = error.get_ref().and_then(|it| it.downcast_ref()) {
        return error;
    }
    io::Error::other(format!(
        "{error}; the proxy needs TLS 1.3, or 1.2 with an ECDHE cipher: allow one in the server's \
         tls_version and ssl_cipher, or set ssl-mode=disabled in --backend"
    ))
}

/// The contents of `ssl-ca`.
#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trusted {
    fn read(path: &Path) -> Result<Self, SetupError> {
        let bad = |problem: String| SetupError::file("ssl-ca", path, problem);
        let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|cause| bad(cause.to_string()))?;
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(certificates.clone()) {
            (0, _) => Err(bad("it holds no PEM certificate".into())),
            _ => Ok(Self {
                certificates,
                roots,
            }),
        }
    }

    /// Directly, and by an authority that may sign for any name.
    fn has_signed(&self, certificate: &Certificate, algorithms: &[&'static dyn Algorithm]) -> bool {
        let used = certificate.signature_algorithm.value();
        let algorithms = algorithms
            .iter()
            .filter(|it| *it.signature_alg_id() == *used);
        self.roots.roots.iter().any(|root| {
            *root.subject == *certificate.issuer.value()
                && root.name_constraints.is_none()
                && verifies(
                    &webpki::spki_for_anchor(root),
                    algorithms.clone(),
                    &certificate.signed,
                    &certificate.signature,
                )
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without it any certificate will do, which keeps out only a passive listener.
    trusted: Option<Trusted>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let certificate = Certificate::parse(der)?;
        let algorithms = self.algorithms.all;
        // The library builds no chain for a certificate that is its own authority, nor for version 1.
        let is_listed = trusted.certificates.contains(der);
        let is_outside_chains = is_listed || certificate.is_version_1;
        if !is_outside_chains {
            let (parsed, roots) = (ParsedCertificate::try_from(der)?, &trusted.roots);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        } else if is_listed || trusted.has_signed(&certificate, algorithms) {
            check_dates(&certificate, now)?;
        } else {
            return Err(CertificateError::UnknownIssuer.into());
        }

        if self.check_name {
            if is_outside_chains && !certificate.has_alternative_names()? {
                check_common_name(&certificate, name)?;
            } else {
                verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key;
        let schemes = self.algorithms.mapping.iter();
        let algorithms = schemes
            .filter(|it| it.0 == signed.scheme)
            .flat_map(|it| it.1);
        if !verifies(&key, algorithms, message, signed.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether `key` made `signature`, by any of `algorithms`.
fn verifies<'a>(
    key: &SubjectPublicKeyInfoDer,
    mut algorithms: impl Iterator<Item = &'a &'static dyn Algorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    webpki::RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.validity()?;
    match now.as_secs().cast_signed() {
        now if now < *validity.start() => Err(CertificateError::NotValidYet),
        now if now > *validity.end() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// What the mysql client goes by when a certificate lists no other names.
fn check_common_name(certificate: &Certificate, name: &ServerName) -> Result<(), CertificateError> {
    let own = certificate.common_name()?.unwrap_or_default();
    if own.eq_ignore_ascii_case(name.to_str().as_bytes()) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext {
        expected: name.to_owned(),
        presented: vec![String::from_utf8_lossy(&own).into_owned()],
    })
}
