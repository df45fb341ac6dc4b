//! Whether a live kubelet manages a runtime. It would kill every pod that it does not know.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// Under its root. A dead kubelet leaves them behind, but nothing accepts.
const SOCKETS: [&str; 2] = ["pod-resources/kubelet.sock", "device-plugins/kubelet.sock"];

/// The evidence that a kubelet manages the runtime at `socket`, if there is any.
pub fn managing(socket: &Path, kubelet_root: &Path, proc_root: &Path) -> Option<String> {
    let processes = fs::read_dir(proc_root).into_iter().flatten().flatten();
    let kubelets: Vec<_> = processes.filter_map(|process| Kubelet::at(process.path())).collect();
    if let Some(kubelet) = kubelets.iter().find(|kubelet| kubelet.uses(socket) == Some(true)) {
        return Some(format!("process {} is its kubelet", kubelet.process.file_name()?.display()));
    }
    let elsewhere = |kubelet: &Kubelet| kubelet.named_endpoint.is_some() && kubelet.uses(socket) == Some(false);
    if !kubelets.is_empty() && kubelets.iter().all(elsewhere) {
        return None;
    }
    let live = SOCKETS.iter().map(|name| kubelet_root.join(name)).find(|path| UnixStream::connect(path).is_ok())?;
    Some(format!("a kubelet listens at {}", live.display()))
}

struct Kubelet {
    /// Its directory in /proc.
    process: PathBuf,
    named_endpoint: Option<String>,
    default_endpoint: &'static str,
}

impl Kubelet {
    fn at(process: PathBuf) -> Option<Self> {
        let default_endpoint = match fs::read_to_string(process.join("comm")).ok()?.trim_end() {
            "kubelet" => "/run/containerd/containerd.sock",
            "k3s-server" | "k3s-agent" => "/run/k3s/containerd/containerd.sock",
            _ => return None,
        };
        // A zombie has no command line.
        let line = fs::read_to_string(process.join("cmdline")).ok().filter(|line| !line.is_empty())?;
        let named_endpoint = flag(&line, "--container-runtime-endpoint")
            .map(str::to_owned)
            .or_else(|| configured_endpoint(&as_seen_by(&process, flag(&line, "--config")?)));
        Some(Self { process, named_endpoint, default_endpoint })
    }

    /// Unset if either socket cannot be seen.
    fn uses(&self, socket: &Path) -> Option<bool> {
        let endpoint = self.named_endpoint.as_deref().unwrap_or(self.default_endpoint);
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        Some(identity(&as_seen_by(&self.process, endpoint.trim_start_matches("unix://")))? == identity(socket)?)
    }
}

fn flag<'a>(command_line: &'a str, name: &str) -> Option<&'a str> {
    command_line.split(['\0', '=']).skip_while(|word| *word != name).nth(1)
}

fn configured_endpoint(path: &Path) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configuration {
        container_runtime_endpoint: String,
    }
    let configuration: Configuration = serde_saphyr::from_str(&fs::read_to_string(path).ok()?).ok()?;
    Some(configuration.container_runtime_endpoint)
}

/// The process may have other mounts and another working directory.
fn as_seen_by(process: &Path, path: &str) -> PathBuf {
    path.strip_prefix('/').map_or_else(|| process.join("cwd").join(path), |path| process.join("root").join(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_kubelet_counts_if_it_is_alive_and_not_known_to_use_another_runtime() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let evidence = || managing(&at("proc/7/root/ours.sock"), root.path(), &at("proc"));
        for directory in ["proc/7/root", "pod-resources"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        for file in ["proc/7/root/ours.sock", "proc/7/root/other.sock", SOCKETS[0]] {
            fs::write(at(file), "").unwrap();
        }
        assert_eq!(evidence(), None);

        fs::remove_file(at(SOCKETS[0])).unwrap();
        let _listener = UnixListener::bind(at(SOCKETS[0])).unwrap();
        assert!(evidence().unwrap().starts_with("a kubelet listens at"));

        fs::write(at("proc/7/comm"), "kubelet\n").unwrap();
        fs::write(at("proc/7/root/k.yaml"), "containerRuntimeEndpoint: unix:///ours.sock\nport: 1").unwrap();
        for (arguments, expected) in [
            ("--config\0/k.yaml", Some("process 7 is its kubelet")),
            ("--config=/k.yaml\0--container-runtime-endpoint=unix:///other.sock", None),
        ] {
            fs::write(at("proc/7/cmdline"), format!("kubelet\0{arguments}\0")).unwrap();
            assert_eq!(evidence().as_deref(), expected);
        }
    }
}
