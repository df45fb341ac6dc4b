//! What the user asks about, spelled as for kubectl.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::core::v1::Pod;

use crate::lifecycle::object::{DAEMON_SET, DEPLOYMENT, POD, STATEFUL_SET};
use crate::{api, convert};

const NAME_LIMIT: usize = 253;
/// Each kind with kubectl's short name for it.
const KINDS: [(&str, &str); 7] = [
    (POD, "po"),
    ("Deployment", "deploy"),
    ("StatefulSet", "sts"),
    ("DaemonSet", "ds"),
    ("ReplicaSet", "rs"),
    ("Job", "job"),
    ("CronJob", "cj"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    kind: &'static str,
    pub name: String,
}

impl Target {
    pub fn is_pod(&self) -> bool {
        self.kind == POD
    }

    /// Whether it is of a kind that has rollouts.
    pub fn rolls(&self) -> bool {
        [DEPLOYMENT, STATEFUL_SET, DAEMON_SET].contains(&self.kind)
    }

    /// The narrowest filter that lets all of its startups through. An empty namespace is any.
    pub(super) fn filter(&self, namespace: &str) -> api::ListStartupsRequest {
        let mut filter = api::ListStartupsRequest { namespace: namespace.to_owned(), ..Default::default() };
        if self.is_pod() {
            filter.pod.clone_from(&self.name);
        } else if self.maker().is_none() {
            filter.workload.clone_from(&self.name);
        }
        filter
    }

    /// Whether this workload controls the pod, directly or through a ReplicaSet or a Job.
    pub(super) fn controls(&self, pod: &Pod) -> bool {
        let mut controllers = pod.metadata.owner_references.iter().flatten().filter(|it| it.controller == Some(true));
        controllers.any(|owner| self.is(&owner.kind, &owner.name))
            || convert::pod(pod).1.workload.is_some_and(|workload| self.is(&workload.kind, &workload.name))
    }

    /// Whether an agent's pod is this or belongs to it, going by names alone.
    pub(super) fn names(&self, pod: &api::Pod) -> bool {
        let through_maker = self.maker() == Some(&pod.workload_kind)
            && self.name.rsplit_once('-').is_some_and(|(maker, _)| maker == pod.workload_name)
            && pod.name.strip_prefix(&self.name).is_some_and(|suffix| suffix.starts_with('-'));
        self.is(POD, &pod.name) || self.is(&pod.workload_kind, &pod.workload_name) || through_maker
    }

    pub(super) fn is(&self, kind: &str, name: &str) -> bool {
        self.kind == kind && self.name == name
    }

    /// The kind that may have made this one, and under which agents then file its pods.
    fn maker(&self) -> Option<&str> {
        match self.kind {
            "ReplicaSet" => Some("Deployment"),
            "Job" => Some("CronJob"),
            _ => None,
        }
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').unwrap_or((POD, text));
        let kind = kind.to_ascii_lowercase();
        let word = kind.strip_suffix(".apps").or(kind.strip_suffix(".batch")).unwrap_or(&kind);
        let singular = word.strip_suffix('s').unwrap_or(word);
        let (kind, _) =
            KINDS
                .into_iter()
                .find(|(long, short)| word == *short || singular.eq_ignore_ascii_case(long))
                .ok_or("the kind must be pod, deploy, sts, ds, rs, job or cronjob; a namespace goes after -n")?;
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        if name.len() > NAME_LIMIT || !name.starts_with(char::is_alphanumeric) || !name.bytes().all(allowed) {
            return Err("a name is up to 253 lower-case letters, digits, '-' and '.', as `kubectl get` shows it");
        }
        Ok(Self { kind, name: name.to_owned() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.kind.to_ascii_lowercase(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_spelled_as_for_kubectl() {
        let read = |text: &str| text.parse::<Target>().map(|target| target.to_string()).ok();
        for (text, meaning) in [
            ("web", "pod/web"),
            ("pods/web", "pod/web"),
            ("Deployment.apps/web", "deployment/web"),
            ("sts/db", "statefulset/db"),
            ("cronjobs.batch/a.b", "cronjob/a.b"),
        ] {
            assert_eq!(read(text).as_deref(), Some(meaning));
        }
        for text in ["", "deploy/", "svc/web", "pod/a/b", "pod/..", "Web"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_replica_set_is_told_from_its_deployments_others() {
        let pod = api::Pod {
            name: "web-5d-x".into(),
            workload_kind: "Deployment".into(),
            workload_name: "web".into(),
            ..api::Pod::default()
        };
        let targets = ["deploy/web", "rs/web-5d", "web-5d-x", "rs/web-5", "sts/web", "web"];
        let named = targets.map(|text| text.parse::<Target>().unwrap().names(&pod));
        assert_eq!(named, [true, true, true, false, false, false]);
    }
}
