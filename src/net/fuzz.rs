//! Holds the readers of a reply's cookies and compression to their rules.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use futures_util::FutureExt;
use http::header::{CONTENT_ENCODING, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

use super::{Affinity, Body, decompress, next_chunk};
use crate::error::Result;

/// Each line is a `Set-Cookie`. What is kept is bounded, and cannot replace a cookie that a request has.
pub(crate) fn cookies(lines: &[u8]) {
    let values = lines.split(|byte| *byte == b'\n').filter_map(|line| HeaderValue::from_bytes(line).ok());
    let affinity = Affinity::default();
    affinity.take_cookies(&values.map(|value| (SET_COOKIE, value)).collect());
    let kept = affinity.cookies();
    assert!(kept.len() <= 8 && kept.iter().all(|cookie| cookie.len() <= 1024 && !cookie.contains(';')));

    let mut request = HeaderMap::from_iter([(COOKIE, HeaderValue::from_static("own=1"))]);
    affinity.add_cookies(&mut request);
    let others = kept.iter().map(String::as_str).filter(|cookie| !cookie.starts_with("own="));
    assert!(request[COOKIE].to_str().unwrap().split("; ").eq(["own=1"].into_iter().chain(others)));
}

/// Any bytes end in a body or an error, in small pieces, and come back whole if they are compressed first.
pub(crate) fn compression(bytes: &[u8]) {
    for coding in ["gzip", "deflate"] {
        _ = decompressed(coding, bytes.to_vec());
    }
    let level = Compression::fast();
    let (mut gzip, mut zlib) = (GzEncoder::new(Vec::new(), level), ZlibEncoder::new(Vec::new(), level));
    let mut bare = DeflateEncoder::new(Vec::new(), level);
    for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut bare] {
        encoder.write_all(bytes).unwrap();
    }
    for (coding, compressed) in [("gzip", gzip.finish()), ("deflate", zlib.finish()), ("deflate", bare.finish())] {
        assert_eq!(decompressed(coding, compressed.unwrap()).unwrap(), bytes);
    }
}

fn decompressed(coding: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let response = http::Response::builder().header(CONTENT_ENCODING, coding).body(Body::from(Bytes::from(bytes)));
    let (mut body, mut whole) = (decompress::response(response.unwrap()).into_body(), Vec::new());
    while let Some(piece) = next_chunk(&mut body).now_or_never().unwrap()? {
        assert!(piece.len() <= 128 << 10);
        whole.extend(piece);
    }
    Ok(whole)
}
