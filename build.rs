//! Generates the gRPC code from `proto/`. protox does the parsing, so no `protoc` is needed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "build/api.rs"]
mod api;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_clients("proto/cri", &out)?;
    compile_clients("proto/containerd", &out)?;
    compile_clients("proto/prometheus", &out)?;
    if cfg!(feature = "run") {
        // Apart from the rest, as both sets of CRI declarations are the package `runtime.v1`.
        let out = out.join("drive");
        fs::create_dir_all(&out)?;
        for directory in fs::read_dir("proto/drive")? {
            compile_clients(directory?.path(), &out)?;
        }
    }
    set_cold_code_apart()?;
    api::compile()
}

/// Only with the flags of `.cargo/config.toml` alone: other flags may name a linker that takes no script.
fn set_cold_code_apart() -> Result<(), Box<dyn Error>> {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    if env::var("PROFILE")? == "release" && flags == "-C\x1fsymbol-mangling-version=v0" {
        println!("cargo::rerun-if-changed=build/cold-code.ld");
        println!("cargo::rustc-link-arg-bins=-T{}/build/cold-code.ld", env::var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}

fn compile_clients(directory: impl AsRef<Path>, out: &Path) -> Result<(), Box<dyn Error>> {
    let directory = directory.as_ref();
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, [directory])?;
    Ok(tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .out_dir(out)
        .compile_fds(descriptors)?)
}
