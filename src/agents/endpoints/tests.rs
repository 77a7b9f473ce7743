//! How the addresses behind a name become endpoints.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::*;
use crate::agents::transport;
use crate::config::Secret;

fn endpoints_of(config: &AgentConfig, earlier: Option<&Endpoints>) -> Arc<Endpoints> {
    Endpoints::new("a", config, &Limits::default(), &transport, earlier).unwrap()
}

fn named(url: &str) -> AgentConfig {
    AgentConfig::at(url.parse().unwrap())
}

fn resolves_to(endpoints: &Endpoints, addresses: &[&str]) -> Vec<String> {
    endpoints.take_lookup(0, Ok(addresses.iter().map(|address| address.parse().unwrap()).collect()));
    names(endpoints)
}

fn names(endpoints: &Endpoints) -> Vec<String> {
    endpoints.all().iter().map(|endpoint| endpoint.name.to_string()).collect()
}

#[tokio::test]
async fn endpoints_follow_dns_and_one_that_has_left_keeps_its_load_and_its_credentials() {
    let endpoints = endpoints_of(&named("http://user:pw@pods.test/a?key=1"), None);
    let [one, two, three] = [1, 2, 3].map(|last| format!("http://pods.test/a at 10.0.0.{last}:80"));
    assert_eq!(resolves_to(&endpoints, &["10.0.0.1:80", "10.0.0.2:80"]), [one.clone(), two.clone()]);
    let _running = endpoints.all()[0].count();
    assert_eq!(resolves_to(&endpoints, &["10.0.0.2:80", "10.0.0.3:80"]), [two.clone(), three.clone()]);
    endpoints.take_lookup(0, Err(io::ErrorKind::TimedOut.into()));
    assert_eq!(names(&endpoints), [two, three]);

    let left = endpoints.named(&one, &transport).unwrap();
    assert!(endpoints.has_left(&left) && !left.is_anonymous && left.status.running() == 1);
}

#[tokio::test]
async fn a_public_name_is_one_endpoint_unless_it_is_listed() {
    let (url, addresses) = ("https://public.test", ["192.0.2.1:443", "192.0.2.2:443"]);
    assert_eq!(resolves_to(&endpoints_of(&named(url), None), &addresses), ["https://public.test/"]);
    let listed = AgentConfig::at_endpoints(vec![EndpointConfig::at(url.parse().unwrap())]);
    assert_eq!(resolves_to(&endpoints_of(&listed, None), &addresses).len(), 2);
}

#[tokio::test]
async fn a_names_weight_is_divided_among_its_addresses() {
    let entry = |url: &str, weight| EndpointConfig { weight, ..EndpointConfig::at(url.parse().unwrap()) };
    let config = AgentConfig::at_endpoints(vec![entry("http://canary.test", 1), entry("http://10.0.1.1", 3)]);
    let endpoints = endpoints_of(&config, None);
    resolves_to(&endpoints, &["10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"]);
    let canary = (0..120).filter(|_| endpoints.choose(&[]).unwrap().name.contains("canary")).count();
    assert_eq!(canary, 30);
}

#[tokio::test]
async fn a_reload_keeps_an_endpoint_unless_its_settings_have_changed() {
    let mut config = named("http://10.0.0.1");
    let first = endpoints_of(&config, None);
    let listed = AgentConfig::at_endpoints(config.entries());
    assert!(Arc::ptr_eq(&first.all()[0], &endpoints_of(&listed, Some(&first)).all()[0]));
    config.headers.insert("x-key".into(), Secret::new("new"));
    let (before, after) = (first.all().remove(0), endpoints_of(&config, Some(&first)).all().remove(0));
    assert!(!Arc::ptr_eq(&before, &after) && Arc::ptr_eq(&before.status, &after.status));
}

#[tokio::test]
async fn a_request_goes_to_its_address_and_names_the_configured_host() {
    for scheme in ["http", "https"] {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let endpoints = endpoints_of(&named(&format!("{scheme}://pods.test")), None);
        resolves_to(&endpoints, &[&listener.local_addr().unwrap().to_string()]);
        // The name is in the `Host` header, or in the TLS handshake.
        let names_the_host = async {
            let (mut socket, mut start) = (listener.accept().await.unwrap().0, Vec::new());
            while !String::from_utf8_lossy(&start).contains("pods.test") {
                assert!(socket.read_buf(&mut start).await.unwrap() > 0);
            }
        };
        let endpoint = endpoints.choose(&[]).unwrap();
        tokio::select! {
            biased;
            () = names_the_host => {}
            ended = endpoint.transport.prepare() => panic!("{ended:?}"),
        }
    }
}
