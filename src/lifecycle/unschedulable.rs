//! The fixed set of reasons for which no node fits a pod, and how the scheduler's sentence maps to them.

pub const GATED: &str = "gated";
/// No scheduler has said anything about the pod.
pub const UNTRIED: &str = "untried";
/// A node may have fitted, but a later stage failed, such as making a volume there.
pub const SCHEDULER_ERROR: &str = "scheduler_error";
pub const OTHER: &str = "other";

/// In the order of the scheduler's filters. `pkg/scheduler/apis/config/v1/default_plugins.go`.
const SIGNS: [(&str, &[&str]); 13] = [
    ("no_nodes", &["no nodes available"]),
    ("cordoned", &["were unschedulable"]),
    ("taint", &["untolerated taint", "had taint"]),
    ("node_affinity", &["node affinity/selector", "didn't satisfy plugin(s) [nodeaffinity]", "requested node name"]),
    ("host_port", &["free ports"]),
    ("too_many_pods", &["too many pods"]),
    ("insufficient_memory", &["insufficient memory"]),
    ("insufficient_cpu", &["insufficient cpu"]),
    ("insufficient_resource", &["insufficient "]),
    ("volume", &["volume", "free storage", "available disk"]),
    ("topology_spread", &["topology spread"]),
    ("pod_affinity", &["pod affinity", "anti-affinity"]),
    ("device", &["allocate all claims", "resourceclaim"]),
];

pub fn all() -> impl Iterator<Item = &'static str> {
    SIGNS.iter().map(|(reason, _)| *reason).chain([SCHEDULER_ERROR, OTHER, GATED, UNTRIED])
}

/// Each node is listed under the first filter that it failed, so the last filter named is the nearest miss.
pub fn classify(message: &str) -> &'static str {
    let verdict = message.split("preemption:").next().unwrap_or_default().to_ascii_lowercase();
    // What stands in braces or quotes is a name, which may hold any of these words.
    let words: String = verdict.split(['{', '}', '"']).step_by(2).collect();
    let filter = |clause: &str| SIGNS.iter().position(|(_, signs)| signs.iter().any(|sign| clause.contains(sign)));
    words.split(", ").filter_map(filter).max().map_or(OTHER, |index| SIGNS[index].0)
}

/// Whether a pod that stops on the node itself can make room, and whether one that stops on another node can.
pub fn is_cured_by_a_stop(reason: &str, same_node: bool) -> bool {
    match reason {
        "pod_affinity" | "volume" | "device" => true,
        _ => same_node && (reason.starts_with("insufficient_") || ["host_port", "too_many_pods"].contains(&reason)),
    }
}

#[test]
fn the_nearest_miss_is_the_reason() {
    for (message, reason) in [
        ("0/3 nodes are available: 1 node(s) had untolerated taint {a: b}, 2 Insufficient cpu.", "insufficient_cpu"),
        ("0/1 nodes are available: 1 node(s) had untolerated taint {volume: insufficient cpu}.", "taint"),
        ("0/2 nodes are available: 2 Insufficient example.com/gpu.", "insufficient_resource"),
        ("0/1 nodes are available: 1 node(s) were unschedulable. preemption: 1 Insufficient cpu.", "cordoned"),
        ("0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.", "volume"),
        ("0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules.", "pod_affinity"),
        ("the moon is full", OTHER),
    ] {
        assert_eq!(classify(message), reason, "{message}");
    }
}
