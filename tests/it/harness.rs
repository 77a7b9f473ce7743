//! The promises of `support` that other tests rely on without checking.

use std::net::TcpStream;

use crate::support::{Peer, Sdk, Stats, Valkey};

#[tokio::test]
async fn peers_start_with_nothing_counted() {
    for sdk in Sdk::JSON_RPC.into_iter().chain([Sdk::Python1Rest, Sdk::Python1Grpc]) {
        let peer = Peer::start(sdk).await;
        assert_eq!(peer.stats().await, Stats::default(), "{sdk:?}");
    }
}

#[tokio::test]
async fn valkey_comes_back_at_the_same_address() {
    let mut valkey = Valkey::start().await;
    valkey.restart().await;
    TcpStream::connect(valkey.address).unwrap();
}
