//! The client's side of login and change-user, for the native and SHA-2 plugins.

use mysql_common::auth::plugins::caching_sha2_password::scramble_sha256;
use mysql_common::auth::plugins::mysql_native_password::scramble_native;
use mysql_common::crypto;

use super::{Caps, Command, Extended, Packet, Raw, length_encoded};
use crate::support::{Endpoint, User};

const UTF8MB4_GENERAL_CI: u8 = 45;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Greeting {
    pub version: String,
    pub id: u32,
    pub nonce: Vec<u8>,
    pub offered: u32,
    pub collation: u8,
    /// MariaDB keeps its extended capabilities in the last four reserved bytes.
    pub extended: u32,
    pub plugin: String,
}

impl Greeting {
    pub fn parse(packet: &Packet) -> Self {
        let (version, rest) = split_at_nul(&packet.payload[1..]);
        let word = |bytes: [usize; 4]| u32::from_le_bytes(bytes.map(|index| rest[index]));
        Self {
            version,
            id: word([0, 1, 2, 3]),
            nonce: [&rest[4..12], &rest[31..43]].concat(),
            offered: word([13, 14, 18, 19]),
            collation: rest[15],
            extended: word([27, 28, 29, 30]),
            plugin: split_at_nul(&rest[44..]).0,
        }
    }

    pub fn offers(&self) -> Caps {
        Caps::from_bits_retain(self.offered)
    }
}

fn split_at_nul(bytes: &[u8]) -> (String, &[u8]) {
    let end = memchr::memchr(0, bytes).unwrap();
    (
        String::from_utf8_lossy(&bytes[..end]).into_owned(),
        &bytes[end + 1..],
    )
}

/// How to log in. Change the fields, or use `with` and `without`.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: User,
    /// Asked for where they are offered. `CLIENT_SSL` turns TLS on.
    pub capabilities: Caps,
    /// Claimed even if they are not offered, as some real clients do.
    pub unoffered: Caps,
    /// MariaDB's extended capabilities, asked for where they are offered.
    pub extended: Extended,
    pub collation: u8,
    /// The plugin of the first answer; by default the one in the greeting.
    pub plugin: Option<&'static str>,
    pub attributes: Vec<(String, String)>,
    /// Sends the TLS request and the ClientHello in one write.
    pub eager_tls: bool,
    /// Answers a native login with the greeting's nonce, as the C clients do in a change of user.
    pub keeps_nonce: bool,
}

impl Login {
    pub fn new(user: &User) -> Self {
        Self {
            user: user.clone(),
            capabilities: Caps::CLIENT_LONG_PASSWORD
                | Caps::CLIENT_LONG_FLAG
                | Caps::CLIENT_PROTOCOL_41
                | Caps::CLIENT_TRANSACTIONS
                | Caps::CLIENT_SECURE_CONNECTION
                | Caps::CLIENT_PLUGIN_AUTH
                | Caps::CLIENT_CONNECT_ATTRS
                | Caps::CLIENT_LOCAL_FILES
                | Caps::CLIENT_MULTI_STATEMENTS
                | Caps::CLIENT_MULTI_RESULTS
                | Caps::CLIENT_PS_MULTI_RESULTS,
            unoffered: Caps::empty(),
            extended: Extended::empty(),
            collation: UTF8MB4_GENERAL_CI,
            plugin: None,
            attributes: Vec::new(),
            eager_tls: false,
            keeps_nonce: false,
        }
    }

    pub fn with(mut self, capabilities: Caps) -> Self {
        self.capabilities |= capabilities;
        self
    }

    pub fn without(mut self, capabilities: Caps) -> Self {
        self.capabilities -= capabilities;
        self
    }

    pub async fn at(&self, endpoint: &Endpoint) -> Raw {
        let raw = self.try_at(endpoint).await;
        raw.unwrap_or_else(|error| panic!("{self:?} failed at {endpoint:?}: {error:?}"))
    }

    pub async fn try_at(&self, endpoint: &Endpoint) -> Result<Raw, Packet> {
        let mut raw = Raw::dial(endpoint.address).await?;
        let last = self
            .exchange(&mut raw, endpoint.database.as_deref())
            .await
            .pop()
            .unwrap();
        if last.is_ok() { Ok(raw) } else { Err(last) }
    }

    /// Answers the greeting, and returns every packet received up to the OK or the error.
    pub async fn exchange(&self, raw: &mut Raw, database: Option<&str>) -> Vec<Packet> {
        let mut wanted = self.capabilities;
        wanted.set(Caps::CLIENT_CONNECT_WITH_DB, database.is_some());
        raw.capabilities = wanted & raw.greeting.offers();
        raw.extended = self.extended & Extended::from_bits_retain(raw.greeting.extended);

        let mut response = (raw.capabilities | self.unoffered)
            .bits()
            .to_le_bytes()
            .to_vec();
        response.extend((1_u32 << 30).to_le_bytes());
        response.push(self.collation);
        response.extend([0; 19]);
        response.extend(raw.extended.bits().to_le_bytes());
        if wanted.contains(Caps::CLIENT_SSL) {
            assert!(
                raw.capabilities.contains(Caps::CLIENT_SSL),
                "TLS is not offered"
            );
            raw.encrypt(&response, self.eager_tls).await;
        }
        response.extend(self.credentials(raw));
        if let Some(database) = database {
            response.extend(terminated(database));
        }
        response.extend(self.plugin_and_attributes(raw));
        raw.send(&response).await;
        self.authenticate(raw).await
    }

    /// COM_CHANGE_USER to this login's user. Returns the OK or the error.
    pub async fn change_user(&self, raw: &mut Raw, database: &str) -> Packet {
        let mut command = vec![Command::COM_CHANGE_USER as u8];
        command.extend(self.credentials(raw));
        command.extend(terminated(database));
        command.extend([self.collation, 0]);
        command.extend(self.plugin_and_attributes(raw));
        raw.send_command(&command).await;
        self.authenticate(raw).await.pop().unwrap()
    }

    fn first_plugin<'a>(&self, raw: &'a Raw) -> &'a str {
        self.plugin.unwrap_or(&raw.greeting.plugin)
    }

    fn credentials(&self, raw: &Raw) -> Vec<u8> {
        let answer = self.answer(raw, self.first_plugin(raw), &raw.greeting.nonce);
        [terminated(&self.user.name), length_encoded(&answer)].concat()
    }

    fn plugin_and_attributes(&self, raw: &Raw) -> Vec<u8> {
        let mut bytes = Vec::new();
        if raw.capabilities.contains(Caps::CLIENT_PLUGIN_AUTH) {
            bytes.extend(terminated(self.first_plugin(raw)));
        }
        if raw.capabilities.contains(Caps::CLIENT_CONNECT_ATTRS) {
            let texts = self
                .attributes
                .iter()
                .flat_map(|(name, value)| [name, value]);
            let block: Vec<u8> = texts
                .flat_map(|text| length_encoded(text.as_bytes()))
                .collect();
            bytes.extend(length_encoded(&block));
        }
        bytes
    }

    fn answer(&self, raw: &Raw, plugin: &str, nonce: &[u8]) -> Vec<u8> {
        let password = self.user.password.as_bytes();
        match plugin {
            _ if password.is_empty() => Vec::new(),
            "mysql_native_password" => scramble_native(nonce, password).unwrap().into(),
            "caching_sha2_password" => scramble_sha256(nonce.try_into().unwrap(), password)
                .unwrap()
                .into(),
            "sha256_password" => self.password_or_key_request(raw, 1),
            other => panic!("no support for the plugin {other}"),
        }
    }

    fn password_or_key_request(&self, raw: &Raw, request: u8) -> Vec<u8> {
        let secure = raw.capabilities.contains(Caps::CLIENT_SSL);
        if secure {
            terminated(&self.user.password)
        } else {
            vec![request]
        }
    }

    async fn authenticate(&self, raw: &mut Raw) -> Vec<Packet> {
        let mut nonce = raw.greeting.nonce.clone();
        let mut received = Vec::new();
        loop {
            let expected = raw.sequence;
            let packet = raw.receive().await;
            assert_eq!(packet.sequence, expected, "out of order: {packet:?}");
            received.push(packet.clone());
            let answer = match &packet.payload[..] {
                [0 | 0xFF, ..] => return received,
                [0xFE, switch @ ..] => {
                    let (plugin, data) = split_at_nul(switch);
                    if !(self.keeps_nonce && plugin == "mysql_native_password") {
                        nonce = data[..20].to_vec();
                    }
                    self.answer(raw, &plugin, &nonce)
                }
                // The server's cache knew the password, and the OK follows unasked.
                [1, 3] => continue,
                [1, 4] => self.password_or_key_request(raw, 2),
                [1, public_key @ ..] => {
                    let password = terminated(&self.user.password);
                    let masked = password
                        .iter()
                        .zip(nonce.iter().cycle())
                        .map(|(a, b)| a ^ b);
                    crypto::encrypt(&masked.collect::<Vec<u8>>(), public_key).unwrap()
                }
                _ => panic!("not part of a login: {packet:?}"),
            };
            raw.send(&answer).await;
        }
    }
}

fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}
