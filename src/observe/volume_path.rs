//! How the kubelet names a volume's directories.

/// A plugin's directory begins with this, as in `kubernetes.io~csi`.
const IN_TREE: &str = "kubernetes.io~";

pub fn plugin_name(directory: &str) -> &str {
    directory.strip_prefix(IN_TREE).unwrap_or(directory)
}

/// The kubelet fills these volumes itself, on its own disk or a tmpfs, and marks them with a `ready` file.
pub fn is_built_in(plugin: &str) -> bool {
    matches!(plugin, "configmap" | "downward-api" | "empty-dir" | "git-repo" | "projected" | "secret")
}

/// The directory name of the volume that a container's mount comes from, if it can be a PersistentVolume.
pub fn persistent_volume<'a>(host_path: &'a str, pod: &str) -> Option<&'a str> {
    let (_, within_pod) = host_path.split_once(&format!("/pods/{pod}/"))?;
    match within_pod.split('/').collect::<Vec<_>>()[..] {
        ["volumes", plugin, volume, ..] if !is_built_in(plugin_name(plugin)) => Some(volume),
        ["volume-subpaths", volume, ..] => Some(volume),
        _ => None,
    }
}

/// The pod and the volume whose mount point this is. The root is ignored, as it may be reached by a link.
pub fn mounted_volume(mount_point: &str) -> Option<(&str, &str)> {
    match mount_point.rsplit('/').collect::<Vec<_>>()[..] {
        ["mount", volume, "kubernetes.io~csi", "volumes", pod, "pods", ..]
        | [volume, _, "volumes", pod, "pods", ..] => Some((pod, volume)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_mount_names_its_persistent_volume() {
        assert_eq!(persistent_volume("/k/pods/u/volumes/kubernetes.io~csi/pv-1/mount", "u"), Some("pv-1"));
        assert_eq!(persistent_volume("/k/pods/u/volume-subpaths/pv-2/app/0", "u"), Some("pv-2"));
        assert_eq!(persistent_volume("/k/pods/u/volumes/kubernetes.io~secret/token", "u"), None);
        assert_eq!(persistent_volume("/k/pods/other/volumes/kubernetes.io~nfs/pv-3", "u"), None);
    }

    #[test]
    fn only_a_volumes_own_mount_point_counts() {
        assert_eq!(mounted_volume("/k/pods/u/volumes/kubernetes.io~csi/pv/mount"), Some(("u", "pv")));
        assert_eq!(mounted_volume("/k/pods/u/volumes/kubernetes.io~nfs/mount"), Some(("u", "mount")));
        assert_eq!(mounted_volume("/k/pods/u/volumes/kubernetes.io~nfs/pv/mount"), None);
        assert_eq!(mounted_volume("/k/plugins/kubernetes.io/csi/d/0a/globalmount"), None);
    }
}
