//! Why the API server refused a controller's pod. A webhook's or a validation's own words may quote the pod's
//! environment, so they are left out.

use super::cut;
use crate::lifecycle::object::Refusal;

/// The built-in admission plugins, whose sentences hold only names and figures.
const QUOTABLE: [(&str, &[&str]); 6] = [
    ("quota", &["exceeded quota", "failed quota", "status unknown for quota", "insufficient quota"]),
    ("pod_security", &["violates PodSecurity"]),
    ("service_account", &["error looking up service account"]),
    ("limit_range", &["usage per Container", "usage per Pod", "limit to request ratio per"]),
    ("class_missing", &["no PriorityClass with name", "pod rejected: RuntimeClass"]),
    ("namespace_terminating", &["because it is being terminated"]),
];

pub fn refusal(message: &str) -> Refusal {
    let refusal = |reason: &str, message: &str| Refusal { reason: reason.to_owned(), message: cut(message) };
    if let Some((before, after)) = message.split_once("webhook \"") {
        let name = after.split('"').next().unwrap_or_default();
        let verdict = if before.ends_with("failed calling ") { "did not answer" } else { "denied the pod" };
        return refusal("webhook", &format!("the admission webhook {name} {verdict}"));
    }
    let cause = message.split_once("is forbidden: ").map(|(_, cause)| cause);
    let by_a_plugin = cause.filter(|cause| !cause.starts_with("ValidatingAdmissionPolicy"));
    let known = |cause: &str| QUOTABLE.iter().find(|(_, signs)| signs.iter().any(|sign| cause.contains(sign)));
    match by_a_plugin.and_then(|cause| Some((known(cause)?.0, cause))) {
        Some((reason, cause)) => refusal(reason, cause),
        None => refusal("other", "the API server refused it; kubectl describe on the workload shows why"),
    }
}

#[test]
fn only_the_api_servers_own_words_are_kept() {
    let quota = refusal(r#"pods "a-x" is forbidden: exceeded quota: ration, requested: pods=1"#);
    assert_eq!((&*quota.reason, &*quota.message), ("quota", "exceeded quota: ration, requested: pods=1"));
    for (message, reason) in [
        (r#"admission webhook "policy.test" denied the request: exceeded quota CANARY"#, "webhook"),
        (r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' denied request: exceeded quota CANARY"#, "other"),
        (r#"Pod "a" is invalid: spec.containers[0].env[0]: Invalid value: "CANARY""#, "other"),
    ] {
        let found = refusal(message);
        assert!(found.reason == reason && !found.message.contains("CANARY"), "{found:?}");
    }
}
