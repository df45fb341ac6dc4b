mod drivers;
mod fake;
mod mounted;
mod volumes;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Plugins, SetUp};
use crate::drive::manifest::{self, Instance, Manifest};

/// A kubelet root and a state directory in one.
struct Node(TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        fs::create_dir(node.path("plugins_registry")).unwrap();
        node
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    fn load(&self, yaml: &str) -> anyhow::Result<Manifest> {
        fs::write(self.path("pod.yaml"), yaml)?;
        Ok(manifest::load(&[self.path("pod.yaml")], &mut Vec::new())?.remove(0))
    }

    /// Why the manifest does not get as far as its set-up.
    async fn refusal(&self, yaml: &str) -> String {
        let checking = async { SetUp::check(&self.load(yaml)?, &Plugins::discover(self.0.path()).await).await };
        format!("{:#}", checking.await.expect_err(yaml))
    }

    /// The pod's directory is `pods/UID`.
    async fn set_up(&self, uid: &str, yaml: &str) -> SetUp {
        let (manifest, plugins) = (self.load(yaml).unwrap(), Plugins::discover(self.0.path()).await);
        SetUp::check(&manifest, &plugins).await.unwrap();
        let instance = Instance {
            manifest: Arc::new(manifest),
            uid: uid.into(),
            name: "shop".into(),
            node: "node".into(),
            directory: self.path("pods").join(uid),
            log_directory: self.path("logs"),
            labels: Default::default(),
        };
        SetUp::new(Arc::new(instance), Arc::new(plugins)).unwrap()
    }
}

const BESIDE: &str = "
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}, binaryData: {logo: /wA=}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2}}
";

/// A pod whose one container mounts the volume `v` at `/v`. Each argument is more fields, in flow style.
fn pod(volume: &str, mount: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: shop, labels: {{tier: web}}}}, spec: {{volumes: [{{name: v, {volume}}}], \
         containers: [{{name: app, image: app, volumeMounts: [{{name: v, mountPath: /v, {mount}}}]}}], {spec}}}}}{BESIDE}"
    )
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}
