//! Compiles the protos, with no `protoc`.

mod a2a;
mod gateway;
mod json;
mod payload;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;
use tonic_prost_build::Config;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let descriptors = protox::compile(protos_in("proto/baton/v1")?, ["proto"])?;
    fs::write(out.join("baton.v1.bin"), descriptors.encode_to_vec())?;

    gateway::compile(descriptors.clone(), &out)?;

    let mut config = Config::new();
    config.bytes([".baton.v1"]);
    // A request's fingerprint is taken from its encoding, which must not depend on the order of a hash map.
    config.btree_map([".baton.v1"]);
    // These are rare and large; boxed, they leave each token's event small.
    config
        .boxed(".baton.v1.Event.kind.task")
        .boxed(".baton.v1.Event.kind.outcome")
        .boxed(".baton.v1.Event.kind.question");
    json::derive(&mut config, &descriptors);
    payload::write(&out, "baton.v1", &descriptors)?;
    let services = tonic_prost_build::configure().build_transport(true).codec_path("crate::proto::codec::Codec");
    services.compile_fds_with_config(descriptors, config)?;
    a2a::compile(&out)
}

fn protos_in(folder: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}
