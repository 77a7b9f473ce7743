//! The addresses behind a URL's name.

use std::io;
use std::net::{IpAddr, SocketAddr};

use http::Uri;
use url::Url;

use super::proxy::Proxies;
use super::tcp;

/// Whether connections to the URL go to addresses that a lookup here finds, and that may be different processes.
pub(crate) fn has_own_addresses(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let name = host.trim_end_matches('.').to_ascii_lowercase();
    if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || name.rsplit('.').next() == Some("localhost") {
        return false;
    }
    let scheme = if matches!(url.scheme(), "https" | "grpcs") { "https" } else { "http" };
    let uri = url.port_or_known_default().and_then(|port| Uri::try_from(format!("{scheme}://{host}:{port}")).ok());
    uri.is_some_and(|uri| Proxies::from_env().for_uri(&uri).is_none())
}

/// Sorted, so that the resolver's order changes nothing.
pub(crate) async fn addresses_of(url: &Url) -> io::Result<Vec<SocketAddr>> {
    let port = url.port_or_known_default().unwrap_or_default();
    let mut addresses = tcp::resolve(url.host_str().unwrap_or_default(), port).await?;
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// Whether the internet cannot reach it. The shared range of RFC 6598 counts, since clusters give it to pods.
pub(crate) fn is_private(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn localhost_and_an_address_are_one_process_each() {
        for url in ["http://localhost:1", "http://a.LOCALHOST.", "http://10.0.0.1", "grpc://10.0.0.1:1", "http://[::1]"]
        {
            assert!(!has_own_addresses(&url.parse().unwrap()), "{url}");
        }
    }

    #[test]
    fn the_ranges_of_pods_are_private_and_those_of_the_internet_are_not() {
        let private = |ip: &str| is_private(ip.parse().unwrap());
        assert!(["10.1.2.3", "100.64.0.1", "127.0.0.2", "fd00::1", "::ffff:192.168.0.1"].into_iter().all(private));
        assert!(!["100.128.0.1", "203.0.113.9", "2001:db8::1"].into_iter().any(private));
    }
}
