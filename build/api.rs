//! Generates the startups API's messages, with the serde attributes that give their proto3 JSON form.

use std::path::PathBuf;

const TIMESTAMPS: [&str; 9] = [
    "Rollout.start",
    "Rollout.end",
    "Startup.start",
    "Startup.end",
    "Startup.ready_to_start_containers",
    "Step.start",
    "Step.end",
    "ReportStepRequest.start",
    "ReportStepRequest.end",
];
const OTHER_OPTIONALS: [&str; 4] =
    ["Startup.clock_skew_seconds", "Startup.pod", "Startup.sli_seconds", "Startup.current_step"];

pub fn compile() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/podspan");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_files(["podspan/v1/startups.proto", "podspan/v1/steps.proto"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("podspan.v1.descriptors"), compiler.encode_file_descriptor_set())?;

    let derive = r#"#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, rename_all = "camelCase")]"#;
    // No server: the store holds encoded messages, and `serve::grpc` sends them as they are.
    let mut builder =
        tonic_prost_build::configure().build_server(false).btree_map(".").message_attribute(".podspan.v1", derive);
    for request in ["ListStartupsRequest", "WatchStartupsRequest"] {
        builder = builder.message_attribute(format!(".podspan.v1.{request}"), "#[serde(deny_unknown_fields)]");
    }
    for field in TIMESTAMPS {
        builder = builder.field_attribute(format!(".podspan.v1.{field}"), r#"#[serde(with = "timestamp")]"#);
    }
    for field in TIMESTAMPS.iter().chain(&OTHER_OPTIONALS) {
        let omit = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
        builder = builder.field_attribute(format!(".podspan.v1.{field}"), omit);
    }
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
