//! What proves an account to the server: its password, or the hash that a native login is made of.

use aws_lc_rs::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use zeroize::Zeroizing;

use crate::wire::Plugin;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secret<'a> {
    Password(&'a [u8]),
    /// SHA1(password). It serves the native login only.
    NativeHash(&'a [u8]),
}

type Bytes = Zeroizing<Vec<u8>>;

fn hash(algorithm: &'static Algorithm, parts: &[&[u8]]) -> Bytes {
    let mut context = Context::new(algorithm);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().to_vec().into()
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(a, b)| a ^ b).collect()
}

impl Secret<'_> {
    /// The answer to `nonce`, if this plugin takes one that the secret can give. An empty password
    /// has an empty one.
    pub fn proof(self, plugin: Plugin, nonce: &[u8]) -> Option<Vec<u8>> {
        Some(match (self, plugin) {
            (Self::Password([]), Plugin::Native | Plugin::CachingSha2 | Plugin::Sha256) => {
                Vec::new()
            }
            (Self::Password(password), Plugin::Native) => {
                return Secret::NativeHash(&hash(&SHA1, &[password])).proof(plugin, nonce);
            }
            (Self::NativeHash(once), Plugin::Native) => {
                xor(once, &hash(&SHA1, &[nonce, &hash(&SHA1, &[once])]))
            }
            (Self::Password(password), Plugin::CachingSha2) => {
                let once = hash(&SHA256, &[password]);
                xor(&once, &hash(&SHA256, &[&hash(&SHA256, &[&once]), nonce]))
            }
            _ => return None,
        })
    }

    /// SHA1(password), from a native login's proof and the hash that the server has stored, if they fit.
    pub fn recover_native_hash(stored: &[u8], nonce: &[u8], proof: &[u8]) -> Option<Bytes> {
        let once = Zeroizing::new(xor(proof, &hash(&SHA1, &[nonce, stored])));
        (**hash(&SHA1, &[&once]) == *stored).then_some(once)
    }
}

#[cfg(test)]
mod tests {
    use mysql_common::auth::plugins::caching_sha2_password::scramble_sha256;
    use mysql_common::auth::plugins::mysql_native_password::scramble_native;

    use super::*;

    #[test]
    fn proofs_are_those_of_a_driver_and_a_native_one_gives_its_hash_back() {
        let (nonce, password) = (b"01234567890123456789", b"secret");
        let proof = |plugin| Secret::Password(password).proof(plugin, nonce).unwrap();
        assert_eq!(
            proof(Plugin::CachingSha2),
            scramble_sha256(nonce, password).unwrap()
        );
        let native = proof(Plugin::Native);
        assert_eq!(native, scramble_native(nonce, password).unwrap());

        let once = hash(&SHA1, &[password]);
        let stored = hash(&SHA1, &[&once]);
        assert_eq!(
            Secret::recover_native_hash(&stored, nonce, &native),
            Some(once)
        );
        assert_eq!(Secret::recover_native_hash(&[7; 20], nonce, &native), None);
    }
}
