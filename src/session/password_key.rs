//! The proxy's own RSA key, with which a SHA-2 login carries a password over a plain client connection.

use std::sync::OnceLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeySize, OAEP_SHA1_MGF1SHA1, OaepPrivateDecryptingKey, PrivateDecryptingKey};
use zeroize::Zeroizing;

use crate::backend::password::mask;
use crate::offload::step_aside;

/// The key that plain clients get when the server, whose own connection is secure, would send none.
/// Few proxies ever need it, so it is made on first use.
#[derive(Default)]
pub struct PasswordKey(OnceLock<Option<Pair>>);

struct Pair {
    private: OaepPrivateDecryptingKey,
    public_pem: String,
}

impl PasswordKey {
    async fn pair(&self) -> Option<&Pair> {
        let generate = || {
            let private = PrivateDecryptingKey::generate(KeySize::Rsa2048).ok()?;
            let der = private.public_key().as_der().ok()?;
            let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            let public_pem = pem::encode_config(&pem::Pem::new("PUBLIC KEY", der.as_ref()), unix);
            Some(Pair {
                private: OaepPrivateDecryptingKey::new(private).ok()?,
                public_pem,
            })
        };
        if self.0.get().is_none() {
            step_aside().await;
        }
        self.0.get_or_init(generate).as_ref()
    }

    pub async fn public_pem(&self) -> Option<&str> {
        self.pair().await.map(|pair| pair.public_pem.as_str())
    }

    pub async fn decrypt(&self, sealed: &[u8], nonce: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let key = &self.pair().await?.private;
        let mut room = Zeroizing::new(vec![0; key.min_output_size()]);
        Some(
            mask(
                key.decrypt(&OAEP_SHA1_MGF1SHA1, sealed, &mut room, None)
                    .ok()?,
                nonce,
            )
            .into(),
        )
    }
}
