//! The fixed set of reasons for which a step fails, and how messages map to them.

use super::kind;

macro_rules! reasons {
    ($($constant:ident = $name:literal,)*) => {
        $(pub const $constant: &str = $name;)*
        #[cfg(test)]
        pub const ALL: &[&str] = &[$($name),*];
    };
}

reasons! {
    REJECTED = "rejected",
    SOURCE_MISSING = "source_missing",
    ATTACH_FAILED = "attach_failed",
    MOUNT_FAILED = "mount_failed",
    DRIVER_MISSING = "driver_missing",
    PREPARE_FAILED = "prepare_failed",
    NO_ADDRESSES = "no_addresses",
    NETWORK_NOT_READY = "network_not_ready",
    NETWORK_FAILED = "network_failed",
    RUNTIME_FAILED = "runtime_failed",
    IMAGE_MISSING = "image_missing",
    IMAGE_DENIED = "image_denied",
    IMAGE_RATE_LIMITED = "image_rate_limited",
    IMAGE_INVALID = "image_invalid",
    REGISTRY_UNREACHABLE = "registry_unreachable",
    PULL_FAILED = "pull_failed",
    CONFIG_INVALID = "config_invalid",
    HOOK_FAILED = "hook_failed",
    PROBE_FAILED = "probe_failed",
    EXITED = "exited",
    OUT_OF_MEMORY = "out_of_memory",
    TIMEOUT = "timeout",
    INTERRUPTED = "interrupted",
}

type Signs = &'static [(&'static str, &'static [&'static str])];

const TIMED_OUT: (&str, &[&str]) = (TIMEOUT, &["deadline exceeded", "deadlineexceeded", "timed out"]);
const UNREGISTERED: (&str, &[&str]) = (DRIVER_MISSING, &["not found in the list of registered", "is not registered"]);

const PULL: Signs = &[
    (IMAGE_RATE_LIMITED, &["toomanyrequests", "too many requests", "rate limit", "qps exceeded"]),
    (IMAGE_INVALID, &["invalid reference", "couldn't parse image", "no match for platform", "short name mode"]),
    (IMAGE_INVALID, &["no image found in image index", "no image found in manifest list"]),
    // The kubelet lists one error for each credential. If any of them got in, the others' refusals are not the cause.
    (IMAGE_MISSING, &["not found, ", "not found]", "manifest unknown, "]),
    (IMAGE_DENIED, &["unauthorized", "denied", "forbidden", "authorization failed", "no basic auth"]),
    (IMAGE_MISSING, &["not found", "manifest unknown", "name unknown", "not present with pull policy"]),
    // CRI-O, if the reply's body is not a registry's.
    (IMAGE_MISSING, &["statuscode: 404"]),
    (IMAGE_DENIED, &["statuscode: 401", "statuscode: 403"]),
    (IMAGE_RATE_LIMITED, &["statuscode: 429"]),
    (REGISTRY_UNREACHABLE, &["dial tcp", "no such host", "x509", "tls:", "connection reset", "is unavailable"]),
    (REGISTRY_UNREACHABLE, &["internal server error", "bad gateway", "service unavailable", "gateway time"]),
    TIMED_OUT,
];
const VOLUME: Signs = &[
    UNREGISTERED,
    (ATTACH_FAILED, &["attachvolume", "multi-attach", "waitforattach"]),
    (SOURCE_MISSING, &["not found", "non-existent", "type check failed"]),
    TIMED_OUT,
];
const SANDBOX: Signs = &[
    (NO_ADDRESSES, &["no ip addresses", "failed to assign an ip", "failed to allocate", "no more ips"]),
    (NO_ADDRESSES, &["assigned 0 out of", "range is full", "not enough ips", "could not allocate ip", "no ips"]),
    (SOURCE_MISSING, &["cannot find a network-attachment-definition"]),
    (NETWORK_FAILED, &["network", "cni"]),
    TIMED_OUT,
];

/// The reason for a failed step of this kind that left this message.
pub fn classify(step: &str, message: &str) -> &'static str {
    find(step, message).0
}

/// The same, with the place in the message of the last phrase that shows it, if any does.
pub fn find(step: &str, message: &str) -> (&'static str, Option<usize>) {
    let (signs, otherwise): (Signs, _) = match step {
        kind::PULL => (PULL, PULL_FAILED),
        kind::VOLUME => (VOLUME, MOUNT_FAILED),
        kind::DRA => (&[UNREGISTERED, TIMED_OUT], PREPARE_FAILED),
        kind::SANDBOX => (SANDBOX, RUNTIME_FAILED),
        kind::POST_START => (&[], HOOK_FAILED),
        kind::START => (&[], RUNTIME_FAILED),
        _ => (&[TIMED_OUT], RUNTIME_FAILED),
    };
    // A word that is quoted or has a slash is a name, which may hold any of the phrases.
    let is_a_name = |word: &str| word.contains('/') || word.matches('"').count() > 1;
    let blanked = |word: &str| if is_a_name(word) { " ".repeat(word.len()) } else { word.to_ascii_lowercase() };
    let words: String = message.split_inclusive(' ').map(blanked).collect();
    let place = |phrases: &[&str]| phrases.iter().filter_map(|phrase| words.rfind(phrase)).max();
    signs.iter().find_map(|(reason, phrases)| Some((*reason, Some(place(phrases)?)))).unwrap_or((otherwise, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_map_to_their_cause_whatever_the_names_in_them() {
        for (step, message, expected) in [
            (kind::PULL, r#"failed to resolve "x.io/denied:1": x.io/a:1: not found"#, IMAGE_MISSING),
            (kind::PULL, "failed to resolve reference: x.io/forbidden-fruit:1: not found", IMAGE_MISSING),
            (kind::PULL, "pull access denied, repository does not exist", IMAGE_DENIED),
            (kind::PULL, "reading manifest 1 in a/b: StatusCode: 404, ...", IMAGE_MISSING),
            (kind::PULL, "unexpected status: 429 Too Many Requests", IMAGE_RATE_LIMITED),
            (kind::PULL, "pull QPS exceeded", IMAGE_RATE_LIMITED),
            (kind::PULL, "dial tcp 10.0.0.1:443: connection refused", REGISTRY_UNREACHABLE),
            (kind::VOLUME, r#"SetUp failed for volume "a" : configmap "late" not found"#, SOURCE_MISSING),
            (kind::VOLUME, "driver name x not found in the list of registered CSI drivers", DRIVER_MISSING),
            (kind::SANDBOX, "failed to setup network: no IP addresses available", NO_ADDRESSES),
            (kind::DRA, "the device is on fire", PREPARE_FAILED),
        ] {
            assert_eq!(classify(step, message), expected, "{message}");
        }
    }
}
