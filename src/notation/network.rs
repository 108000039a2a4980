//! Addresses and their ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::excerpt;

pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| {
        format!(
            "{} is not an address or a CIDR range such as 10.0.0.0/8",
            excerpt(text)
        )
    })?;
    // Clients are compared as IPv4 where they can be, so `::ffff:10.0.0.1` must be too.
    let canonical = network.addr().to_canonical();
    let as_v4 = network
        .prefix_len()
        .checked_sub(96)
        .filter(|_| canonical.is_ipv4());
    Ok(as_v4
        .and_then(|length| IpNet::new(canonical, length).ok())
        .unwrap_or(network))
}
