//! Greetings, logins and the steps between: what the proxy rewrites still says the same.

use wlm_proxy::sql::Dialect;
use wlm_proxy::wire::{AuthStep, Capabilities, Greeting, Login, Plugin, ServerError};

pub fn check(packet: &[u8]) {
    let all = Capabilities::all();
    let oldest = Capabilities::PROTOCOL_41 | Capabilities::SECURE_CONNECTION;
    for offered in [all, all - Capabilities::LENGTH_ENCODED_AUTH, oldest] {
        greeting(packet, offered);
        login(packet, offered);
        if let Ok(login) = Login::parse_change_user(packet, offered) {
            without_proof(&login, |packet| {
                Login::parse_change_user(packet, offered).unwrap()
            });
        }
        // A denial that passed for anything else would let a client in.
        let step = AuthStep::parse(packet, offered);
        assert_eq!(step == AuthStep::Accepted, packet.first() == Some(&0));
        assert!(ServerError::parse(packet).is_none() || step == AuthStep::Denied);
    }
}

fn greeting(packet: &[u8], offered: Capabilities) {
    let Ok(sent) = Greeting::parse(packet) else {
        return;
    };
    Dialect::of_server(&sent.version);
    let kept = sent.capabilities & (offered | Capabilities::MYSQL);
    let rewritten = sent.offering(sent.connection_id, kept);
    let seen = Greeting::parse(&rewritten).unwrap();
    assert_eq!(rewritten.len(), packet.len());
    assert_eq!(
        (seen.version, seen.connection_id, seen.collation),
        (sent.version, sent.connection_id, sent.collation)
    );
    assert_eq!((seen.nonce, seen.capabilities), (sent.nonce, kept));
}

fn login(packet: &[u8], offered: Capabilities) {
    let Ok(sent) = Login::parse(packet, offered) else {
        return;
    };
    assert!((offered | Capabilities::MYSQL).contains(sent.capabilities));
    assert_eq!(
        sent.capabilities.contains(Capabilities::SSL),
        Login::asks_for_tls(packet) && offered.contains(Capabilities::SSL)
    );

    // The server offers more than the proxy did, and must still read the same user.
    let mut forwarded = packet.to_vec();
    Login::set_capabilities(&mut forwarded, sent.capabilities);
    let seen = Login::parse(&forwarded, Capabilities::all()).unwrap();
    assert_same_client(&seen, &sent);
    assert_eq!(seen.plugin, sent.plugin);
    without_proof(&sent, |packet| Login::parse(packet, offered).unwrap());
}

/// Only a login that names a plugin which the proxy knows is ever stripped.
fn without_proof(sent: &Login, parse: impl Fn(&[u8]) -> Login) {
    if sent.plugin != Plugin::Other {
        let stripped = sent.without_proof();
        let seen = parse(&stripped);
        assert_same_client(&seen, sent);
        assert_eq!(seen.plugin, Plugin::Other);
        assert_eq!(seen.without_proof(), stripped, "a proof is left");
    }
}

fn assert_same_client(seen: &Login, sent: &Login) {
    assert_eq!(
        (seen.capabilities, seen.user, seen.database, seen.collation),
        (sent.capabilities, sent.user, sent.database, sent.collation)
    );
    for name in ["program_name", "client_tags"] {
        assert_eq!(seen.attribute(name), sent.attribute(name));
    }
}
