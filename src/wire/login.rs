//! The client's request to log in or change user, and the server's steps in answering it.

use std::ops::Range;

use mysql_common::io::BufMutExt;

use super::{Capabilities, Cursor, Malformed};

/// Flags, packet size, collation and reserved space. Sent alone, they ask for TLS.
const PREAMBLE: usize = 32;

/// The login methods that the proxy must tell apart; all others are relayed blindly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    Native,
    CachingSha2,
    Sha256,
    /// Sends the password as it is, whatever the transport.
    ClearText,
    Ed25519,
    Other,
}

impl Plugin {
    fn named(name: &[u8]) -> Self {
        match name {
            b"mysql_native_password" => Self::Native,
            b"caching_sha2_password" => Self::CachingSha2,
            b"sha256_password" => Self::Sha256,
            b"mysql_clear_password" | b"dialog" => Self::ClearText,
            b"client_ed25519" => Self::Ed25519,
            _ => Self::Other,
        }
    }

    /// What a client of a SHA-2 login sends to be given the server's RSA key.
    pub fn key_request(self) -> &'static [u8] {
        if self == Self::Sha256 { &[1] } else { &[2] }
    }

    /// Ends a login as a wrong password does. The server counts an abandoned or broken handshake
    /// against the proxy's host and in time blocks it; a wrong password it does not count so.
    pub fn wrong_proof(self) -> &'static [u8] {
        match self {
            // Its signature has one length.
            Self::Ed25519 => &[0xFF; 64],
            _ => &[],
        }
    }
}

/// A handshake response or a COM_CHANGE_USER.
#[derive(Debug, Clone)]
pub struct Login<'a> {
    /// What the client asked for, of what it was offered.
    pub capabilities: Capabilities,
    pub user: &'a [u8],
    pub database: &'a [u8],
    pub collation: Option<u16>,
    pub plugin: Plugin,
    payload: &'a [u8],
    /// The proof of the password, with its length.
    proof: Range<usize>,
    plugin_name: Range<usize>,
    attributes: &'a [u8],
}

impl<'a> Login<'a> {
    pub fn asks_for_tls(payload: &[u8]) -> bool {
        let flags = Cursor::new(payload, "login").u16().unwrap_or(0);
        Capabilities::from_bits_truncate(flags.into()).contains(Capabilities::SSL)
    }

    /// Some clients ask for it though it is not offered, and then compress all that they send.
    pub fn asks_for_compression(payload: &[u8]) -> bool {
        const ZLIB: u8 = 1 << 5;
        payload.first().is_some_and(|flags| flags & ZLIB != 0)
    }

    pub fn parse(payload: &'a [u8], offered: Capabilities) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(payload, "login packet");
        let basic = cursor.u32()?;
        let required = Capabilities::PROTOCOL_41 | Capabilities::SECURE_CONNECTION;
        if !Capabilities::from_words(basic, 0).contains(required) {
            return Err(Malformed(
                "login packet: the client's protocol is older than MySQL 4.1",
            ));
        }
        let _max_packet = cursor.u32()?;
        let collation = cursor.u8()?;
        cursor.bytes(19)?;
        // MYSQL is the one flag that says who the client is rather than what it wants.
        let capabilities =
            Capabilities::from_words(basic, cursor.u32()?) & (offered | Capabilities::MYSQL);

        let user = cursor.c_string();
        let proof_at = cursor.position();
        if capabilities.contains(Capabilities::LENGTH_ENCODED_AUTH) {
            cursor.string()?;
        } else {
            cursor.short_string()?;
        }
        let proof = proof_at..cursor.position();
        let database = match capabilities.contains(Capabilities::CONNECT_WITH_DB) {
            true => cursor.c_string(),
            false => &[],
        };
        Ok(Self::with_tail(
            payload,
            cursor,
            capabilities,
            user,
            proof,
            database,
            Some(collation.into()),
        ))
    }

    pub fn parse_change_user(
        payload: &'a [u8],
        capabilities: Capabilities,
    ) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(payload, "change-user packet");
        cursor.u8()?;
        let user = cursor.c_string();
        let proof_at = cursor.position();
        cursor.short_string()?;
        let proof = proof_at..cursor.position();
        let database = cursor.c_string();
        let collation = cursor.u16().ok();
        Ok(Self::with_tail(
            payload,
            cursor,
            capabilities,
            user,
            proof,
            database,
            collation,
        ))
    }

    /// Both packets end alike, and clients leave any of that end out.
    fn with_tail(
        payload: &'a [u8],
        mut cursor: Cursor<'a>,
        capabilities: Capabilities,
        user: &'a [u8],
        proof: Range<usize>,
        database: &'a [u8],
        collation: Option<u16>,
    ) -> Self {
        let name_at = cursor.position();
        let name = match capabilities.contains(Capabilities::PLUGIN_AUTH) {
            true => cursor.c_string(),
            false => &[],
        };
        let attributes = match capabilities.contains(Capabilities::CONNECT_ATTRS) {
            true => cursor.string().unwrap_or_default(),
            false => &[],
        };
        // The servers drop quotes around a name, so rules must too.
        let user = match user {
            [b'\'', name @ .., b'\''] => name,
            name => name,
        };
        let plugin_name = name_at..name_at + name.len();
        let plugin = Plugin::named(name);
        Self {
            capabilities,
            user,
            database,
            collation,
            plugin,
            payload,
            proof,
            plugin_name,
            attributes,
        }
    }

    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// The proof of the password that came with it.
    pub fn proof(&self) -> &'a [u8] {
        let mut cursor = Cursor::new(&self.payload[self.proof.clone()], "login packet");
        cursor.string().unwrap_or_default()
    }

    /// What it takes to log in again as this does. `collation` stands in if it names none.
    pub fn profile(&self, collation: u16) -> LoginProfile {
        LoginProfile {
            capabilities: self.capabilities - Capabilities::SSL,
            collation: self.collation.unwrap_or(collation),
            user: self.user.into(),
            attributes: self.attributes.into(),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&'a [u8]> {
        let mut cursor = Cursor::new(self.attributes, "connection attributes");
        std::iter::from_fn(|| Some((cursor.string().ok()?, cursor.string().ok()?)))
            .find_map(|(key, value)| (key == name.as_bytes()).then_some(value))
    }

    /// The packet without its proof and naming no real plugin, so that the server asks again.
    pub fn without_proof(&self) -> Vec<u8> {
        [
            &self.payload[..self.proof.start],
            &[0],
            &self.payload[self.proof.end..self.plugin_name.start],
            b"wlm_ask_again",
            &self.payload[self.plugin_name.end..],
        ]
        .concat()
    }

    /// Overwrites the flags of a handshake response that [`Login::parse`] accepted, and returns
    /// its preamble.
    pub fn set_capabilities(payload: &mut [u8], capabilities: Capabilities) -> &[u8] {
        payload[..4].copy_from_slice(&capabilities.basic());
        payload[PREAMBLE - 4..PREAMBLE].copy_from_slice(&capabilities.extended());
        &payload[..PREAMBLE]
    }

    /// The start of a handshake response of the proxy's own, with these flags beside the basic ones.
    pub fn preamble(flags: Capabilities) -> Vec<u8> {
        let mut payload = vec![0; PREAMBLE];
        let basic = Capabilities::MYSQL
            | Capabilities::PROTOCOL_41
            | Capabilities::SECURE_CONNECTION
            | Capabilities::PLUGIN_AUTH;
        Self::set_capabilities(&mut payload, basic | flags);
        payload[8] = super::answer::UTF8MB4 as u8;
        payload
    }

    /// The server asks again if the account does not use the native password.
    pub fn native(flags: Capabilities, user: &str, proof: &[u8]) -> Vec<u8> {
        let (preamble, plugin) = (Self::preamble(flags), b"mysql_native_password\0");
        [
            &preamble,
            user.as_bytes(),
            &[0, proof.len() as u8],
            proof,
            plugin,
        ]
        .concat()
    }

    /// A well-formed handshake response for `user`, with no password.
    pub fn placeholder(user: &str) -> Vec<u8> {
        Self::native(Capabilities::empty(), user, &[])
    }
}

/// A login without its proof and its database.
#[derive(Debug, Clone)]
pub struct LoginProfile {
    pub capabilities: Capabilities,
    pub collation: u16,
    pub user: Box<[u8]>,
    attributes: Box<[u8]>,
}

impl LoginProfile {
    /// The start of its handshake response.
    pub fn preamble(&self, encrypt: bool) -> Vec<u8> {
        let mut payload = vec![0; PREAMBLE];
        let mut capabilities = self.capabilities;
        capabilities.set(Capabilities::SSL, encrypt);
        Login::set_capabilities(&mut payload, capabilities);
        payload[4..8].copy_from_slice(&(1u32 << 30).to_le_bytes());
        payload[8] = u8::try_from(self.collation).unwrap_or(super::answer::UTF8MB4 as u8);
        payload
    }

    /// `plugin` is the native or the caching SHA-2 one, whose proofs are short.
    pub fn handshake(&self, encrypt: bool, plugin: Plugin, proof: &[u8]) -> Vec<u8> {
        let mut payload = self.preamble(encrypt);
        self.put_user(&mut payload, proof);
        if self.capabilities.contains(Capabilities::CONNECT_WITH_DB) {
            payload.push(0);
        }
        self.with_tail(payload, plugin)
    }

    pub fn change_user(&self, plugin: Plugin, proof: &[u8]) -> Vec<u8> {
        let mut payload = vec![0x11];
        self.put_user(&mut payload, proof);
        payload.push(0);
        payload.extend(self.collation.to_le_bytes());
        self.with_tail(payload, plugin)
    }

    fn put_user(&self, payload: &mut Vec<u8>, proof: &[u8]) {
        payload.extend_from_slice(&self.user);
        payload.extend([0, proof.len() as u8]);
        payload.extend_from_slice(proof);
    }

    fn with_tail(&self, mut payload: Vec<u8>, plugin: Plugin) -> Vec<u8> {
        payload.extend_from_slice(match plugin {
            Plugin::CachingSha2 => b"caching_sha2_password\0",
            _ => b"mysql_native_password\0",
        });
        if self.capabilities.contains(Capabilities::CONNECT_ATTRS) {
            payload.put_lenenc_str(&self.attributes);
        }
        payload
    }
}

/// A packet from the server during a login.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthStep<'a> {
    Accepted,
    Denied,
    /// Start again with this plugin, or go on to the next factor.
    Switch {
        plugin: Plugin,
        nonce: &'a [u8],
    },
    /// The plugin's own data.
    More(&'a [u8]),
}

impl<'a> AuthStep<'a> {
    pub fn parse(payload: &'a [u8], capabilities: Capabilities) -> Self {
        let switch = |rest| {
            let mut cursor = Cursor::new(rest, "auth switch");
            let plugin = Plugin::named(cursor.c_string());
            let nonce = cursor.rest();
            Self::Switch {
                plugin,
                nonce: nonce.strip_suffix(&[0]).unwrap_or(nonce),
            }
        };
        match payload {
            [0x00, ..] => Self::Accepted,
            [0xFF, ..] => Self::Denied,
            [0xFE, rest @ ..] => switch(rest),
            [0x02, rest @ ..] if capabilities.contains(Capabilities::MULTI_FACTOR_AUTH) => {
                switch(rest)
            }
            [0x01, data @ ..] | data => Self::More(data),
        }
    }
}
