//! Turning a raw connection into a TLS one that accepts any certificate.

use std::mem;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncWriteExt, BufReader, BufWriter};
use tokio_rustls::TlsConnector;

use super::{Raw, frames};
use crate::support::within;

impl Raw {
    /// With `eager`, the request stays buffered until the ClientHello joins it.
    pub(super) async fn encrypt(&mut self, request: &[u8], eager: bool) {
        let plain = mem::replace(
            &mut self.stream,
            BufReader::new(Box::new(tokio::io::empty())),
        );
        let mut plain = BufWriter::new(plain);
        plain
            .write_all(&frames(self.sequence, request))
            .await
            .unwrap();
        self.sequence += 1;
        if !eager {
            plain.flush().await.unwrap();
        }
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trusting))
            .with_no_client_auth();
        let name = ServerName::try_from("localhost").unwrap();
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, plain);
        let encrypted = within("the TLS handshake", handshake).await.unwrap();
        self.certificate = encrypted
            .get_ref()
            .1
            .peer_certificates()
            .map(|chain| chain[0].to_vec());
        self.stream = BufReader::new(Box::new(encrypted));
    }
}

#[derive(Debug)]
struct Trusting;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        default_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
