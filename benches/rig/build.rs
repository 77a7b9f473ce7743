//! Compiles Baton's protos, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/baton");
    let descriptors = protox::compile(["baton/v1/delegation.proto", "baton/v1/question.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().generate_default_stubs(true).compile_fds(descriptors)?)
}
