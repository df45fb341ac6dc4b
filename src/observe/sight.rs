//! Whether each source sees the pods that run on the node. A wrong socket or directory may answer and show none.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::options::Options;
use super::runtime::Runtime;
use super::supervisor::Failure;
use super::{cgroups, files};
use crate::lifecycle::fact::Source;
use crate::lifecycle::spec::PodSpec;

/// Any one pod may have ended a moment before the API says so.
pub const WITNESSES: usize = 3;
/// A source is blind only if it is so again after this long.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// A pod that the API shows running on this node.
#[derive(Clone)]
pub struct Witness {
    pub uid: String,
    pub spec: Arc<PodSpec>,
}

/// Why the source sees none of the witnesses, if that is so.
pub async fn blindness(source: Source, options: &Options, witnesses: impl Fn() -> Vec<Witness>) -> Option<Failure> {
    look(source, options, witnesses()).await?;
    tokio::time::sleep(SECOND_LOOK).await;
    look(source, options, witnesses()).await
}

async fn look(source: Source, options: &Options, witnesses: Vec<Witness>) -> Option<Failure> {
    let PodSpec { namespace, name, .. } = &*witnesses.first()?.spec;
    let cause = format!("the API shows {namespace}/{name} running on this node");
    let advice = if source.is_runtime() {
        of_the_runtime(options.runtime_socket.as_deref(), &witnesses).await
    } else {
        let options = options.clone();
        tokio::task::spawn_blocking(move || of_directories(source, &options, &witnesses)).await.ok()?
    };
    Some(Failure::Broken { advice: advice?, cause })
}

/// A runtime that does not answer is reported by its source.
async fn of_the_runtime(socket: Option<&Path>, witnesses: &[Witness]) -> Option<String> {
    let runtime = Runtime::connect(socket).await.ok()?;
    for witness in witnesses {
        runtime.sandboxes(Some(&witness.uid)).await.ok().filter(Vec::is_empty)?;
    }
    Some(format!(
        "the runtime at {} has none of this node's pods: set --runtime-socket to the kubelet's containerRuntimeEndpoint",
        runtime.socket.display()
    ))
}

fn of_directories(source: Source, options: &Options, witnesses: &[Witness]) -> Option<String> {
    let lacks = |root: &Path, holds: &dyn Fn(&Witness) -> bool, cure: &str| {
        (!witnesses.iter().any(holds)).then(|| format!("{} has none of this node's pods: {cure}", root.display()))
    };
    let (kubelet, logs) =
        (files::kubelet_root(options.roots.kubelet_root.as_deref(), "pods"), &options.roots.pod_log_root);
    let has_logs =
        |Witness { uid, spec }: &Witness| logs.join(format!("{}_{}_{uid}", spec.namespace, spec.name)).exists();
    match source {
        Source::Files => lacks(
            kubelet,
            &|it| kubelet.join("pods").join(&it.uid).exists(),
            "set --kubelet-root to the kubelet's --root-dir",
        )
        .or_else(|| lacks(logs, &has_logs, "set --pod-log-root to the kubelet's podLogsDir")),
        Source::Cgroups => lacks(
            &options.cgroup_root,
            &|it| cgroups::has_pod(&options.cgroup_root, &it.uid),
            "mount the host's /sys/fs/cgroup there, or set --cgroup-root",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }

    #[tokio::test(start_paused = true)]
    async fn a_directory_is_blind_until_it_holds_one_of_the_running_pods() {
        let root = tempfile::tempdir().unwrap();
        let flag = |name: &str| format!("--{name}={}", root.path().join(name).display());
        let Flags { options } = Flags::parse_from(["podspan".into(), flag("kubelet-root"), flag("pod-log-root")]);
        let spec = Arc::new(PodSpec { namespace: "shop".into(), name: "web".into(), ..PodSpec::default() });
        let witnesses = || ["ended", "runs"].map(|uid| Witness { uid: uid.into(), spec: spec.clone() }).to_vec();
        assert!(blindness(Source::Files, &options, Vec::new).await.is_none());
        for (made, cure) in [
            ("kubelet-root/pods/of-an-old-kubelet", Some("--kubelet-root")),
            ("kubelet-root/pods/runs", Some("--pod-log-root")),
            ("pod-log-root/shop_web_runs", None),
        ] {
            std::fs::create_dir_all(root.path().join(made)).unwrap();
            let found = blindness(Source::Files, &options, witnesses).await.map(|it| format!("{it:?}"));
            assert_eq!(found.as_deref().and_then(|it| it.split(' ').find(|word| word.starts_with("--"))), cure);
        }
    }
}
