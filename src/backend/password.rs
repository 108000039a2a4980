//! The RSA envelope in which the SHA-2 logins carry a password over a plain connection.

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use zeroize::Zeroizing;

/// `password` includes its closing NUL. Gives nothing if the key is bad or the password too long.
pub fn encrypt(password: &[u8], nonce: &[u8], public_pem: &[u8]) -> Option<Vec<u8>> {
    let key = public_key(public_pem)?;
    let mut room = vec![0; key.ciphertext_size()];
    let sealed = key.encrypt(
        &OAEP_SHA1_MGF1SHA1,
        &Zeroizing::new(mask(password, nonce)),
        &mut room,
        None,
    );
    Some(sealed.ok()?.to_vec())
}

/// Ties a password to one login. It is its own inverse.
pub fn mask(text: &[u8], nonce: &[u8]) -> Vec<u8> {
    let pairs = text.iter().zip(nonce.iter().cycle());
    pairs.map(|(byte, mask)| byte ^ mask).collect()
}

pub(super) fn public_key(pem: &[u8]) -> Option<OaepPublicEncryptingKey> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?;
    OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(&der).ok()?).ok()
}
