//! Generates the gRPC code from `proto/`. protox does the parsing, so no `protoc` is needed.

use std::error::Error;
use std::fs;

#[path = "build/api.rs"]
mod api;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    compile_clients("proto/cri")?;
    compile_clients("proto/containerd")?;
    api::compile()
}

fn compile_clients(directory: &str) -> Result<(), Box<dyn Error>> {
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, [directory])?;
    Ok(tonic_prost_build::configure().build_server(false).build_transport(false).compile_fds(descriptors)?)
}
