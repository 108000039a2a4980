//! Whether a client's address fits the host part of an account, as the server would judge it.

use std::net::IpAddr;

use ipnet::IpNet;

pub async fn fits(host: &str, address: IpAddr) -> bool {
    if let Some(fits) = fits_by_address(host, address) {
        return fits;
    }
    let resolved = tokio::net::lookup_host((host, 0)).await;
    resolved.is_ok_and(|mut found| found.any(|found| found.ip().to_canonical() == address))
}

/// `None` for a plain host name, which only a look-up can decide.
fn fits_by_address(host: &str, address: IpAddr) -> Option<bool> {
    if host.is_empty() {
        return Some(true);
    }
    if let Some((base, mask)) = host.split_once('/') {
        let network = host
            .parse()
            .ok()
            .or_else(|| IpNet::with_netmask(base.parse().ok()?, mask.parse().ok()?).ok());
        return Some(network.is_some_and(|network: IpNet| network.contains(&address)));
    }
    if let Ok(exact) = host.parse::<IpAddr>() {
        return Some(exact.to_canonical() == address);
    }
    if host.eq_ignore_ascii_case("localhost") {
        return Some(false);
    }
    // A name with wildcards would need a reverse look-up, and so fits no address.
    host.contains(['%', '_']).then(|| {
        let pattern = regex::escape(host).replace('%', ".*").replace('_', ".");
        let pattern = regex::bytes::Regex::new(&format!("(?i-u)^{pattern}$"));
        pattern.is_ok_and(|pattern| pattern.is_match(address.to_string().as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_host_admits_its_addresses_and_no_others() {
        for (host, inside, outside) in [
            ("192.0.2.7", "192.0.2.7", "192.0.2.70"),
            ("192.0.2.%", "192.0.2.70", "192.0.20.7"),
            ("192.0.2._", "192.0.2.7", "192.0.2.70"),
            ("192.0.2.0/255.255.255.128", "192.0.2.127", "192.0.2.128"),
            ("192.0.2.0/25", "192.0.2.127", "192.0.2.128"),
            ("2001:DB8:%", "2001:db8::1", "2001:db9::1"),
        ] {
            assert_eq!(
                fits_by_address(host, inside.parse().unwrap()),
                Some(true),
                "{host}"
            );
            assert_eq!(
                fits_by_address(host, outside.parse().unwrap()),
                Some(false),
                "{host}"
            );
        }
    }

    #[test]
    fn names_admit_nobody_by_address_alone() {
        let address = "192.0.2.7".parse().unwrap();
        assert_eq!(fits_by_address("%", address), Some(true));
        assert_eq!(fits_by_address("localhost", address), Some(false));
        assert_eq!(fits_by_address("%.example.com", address), Some(false));
        assert_eq!(fits_by_address("app.example.com", address), None);
    }
}
