//! The certificate that the proxy shows to clients.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::Settings;

const OWN_CERT: &str = "self-signed-cert.pem";
const OWN_KEY: &str = "self-signed-key.pem";

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot read a PEM {what} from {}: {cause}", path.display())]
    Unreadable {
        what: &'static str,
        path: PathBuf,
        cause: pem::Error,
    },
    #[error("cannot use the certificate {} with the key {}: {cause}", cert.display(), key.display())]
    Unusable {
        cert: PathBuf,
        key: PathBuf,
        cause: rustls::Error,
    },
    #[error("cannot make a self-signed certificate in {}: {cause}", directory.display())]
    NotMade {
        directory: PathBuf,
        cause: io::Error,
    },
}

#[derive(Clone)]
pub struct Certificate {
    config: Arc<ServerConfig>,
    configured: bool,
}

impl Certificate {
    /// Reads the configured files, or else the self-signed pair in the data directory, which is
    /// made on first use and then kept so that clients can pin it. The directory must exist.
    pub fn load(settings: &Settings) -> Result<Self, CertificateError> {
        if let (Some(cert), Some(key)) = (&settings.tls.cert, &settings.tls.key) {
            return Self::read(cert, key, true);
        }
        let directory = &settings.data_dir;
        let (cert, key) = (directory.join(OWN_CERT), directory.join(OWN_KEY));
        if !cert.exists() {
            make_self_signed(&cert, &key).map_err(|cause| CertificateError::NotMade {
                directory: directory.clone(),
                cause,
            })?;
        }
        Self::read(&cert, &key, false)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(self.config.clone())
    }

    /// Whether the operator gave it. TLS is then offered even if the server has none.
    pub fn is_configured(&self) -> bool {
        self.configured
    }

    fn read(cert: &Path, key: &Path, configured: bool) -> Result<Self, CertificateError> {
        let unreadable = |what, path: &Path| {
            let path = path.to_owned();
            move |cause| CertificateError::Unreadable { what, path, cause }
        };
        let chain = CertificateDer::pem_file_iter(cert)
            .and_then(Iterator::collect)
            .map_err(unreadable("certificate", cert))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(unreadable("private key", key))?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_no_client_auth()
                    .with_single_cert(chain, private)
            })
            .map_err(|cause| CertificateError::Unusable {
                cert: cert.to_owned(),
                key: key.to_owned(),
                cause,
            })?;
        Ok(Self {
            config: Arc::new(config),
            configured,
        })
    }
}

/// The certificate appears last, so a crash half-way leaves a state that the next start redoes.
fn make_self_signed(cert: &Path, key: &Path) -> io::Result<()> {
    let names = ["localhost", "127.0.0.1", "::1"].map(String::from);
    let made = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
    write_whole(key, &made.signing_key.serialize_pem(), 0o600)?;
    write_whole(cert, &made.cert.pem(), 0o644)
}

fn write_whole(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut options = OpenOptions::new();
    let mut file = options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn settings(directory: &Path) -> Settings {
        let text = format!("backend = 'mysql://wlm@db'\ndata_dir = {directory:?}");
        Settings::from_toml(&text).unwrap()
    }

    #[test]
    fn the_self_signed_certificate_is_made_once_and_its_key_is_private() {
        let directory = tempfile::tempdir().unwrap();
        let settings = settings(directory.path());
        assert!(!Certificate::load(&settings).unwrap().is_configured());
        let first = fs::read(directory.path().join(OWN_CERT)).unwrap();
        Certificate::load(&settings).unwrap();
        assert_eq!(fs::read(directory.path().join(OWN_CERT)).unwrap(), first);
        let key = fs::metadata(directory.path().join(OWN_KEY)).unwrap();
        assert_eq!(key.permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_key_that_belongs_to_another_certificate_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        make_self_signed(&path("a.crt"), &path("a.key")).unwrap();
        make_self_signed(&path("b.crt"), &path("b.key")).unwrap();
        let mut settings = settings(directory.path());
        (settings.tls.cert, settings.tls.key) = (Some(path("a.crt")), Some(path("a.key")));
        assert!(Certificate::load(&settings).unwrap().is_configured());
        settings.tls.key = Some(path("b.key"));
        let error = Certificate::load(&settings).err().unwrap().to_string();
        assert!(
            error.contains("a.crt") && error.contains("b.key"),
            "{error}"
        );
    }
}
