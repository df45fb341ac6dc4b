//! The API server's objects, through the engine of `podspan cluster`.

use serde_json::{Value, from_value};

use super::startups::replay;
use super::{Target, text, texts};
use crate::convert::{object as convert, quantity};
use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::object::{Object, POD};
use crate::lifecycle::time::{Micros, Time};
use crate::recording::Entry;

pub const TARGETS: &[Target] = &[
    Target::new("objects", objects, || texts(&[ROLLOUT, OTHERS])),
    Target::new(
        "quantity",
        |input| quantity::millis(&from_value(text(input).into()).unwrap()) > 0,
        || texts(&["1.5Gi", "250m", "1e3"]),
    ),
];

const ROLLOUT: &str = r#"
{"kind": "Deployment", "metadata": {"name": "web", "uid": "w", "generation": 2},
  "spec": {"replicas": 2, "minReadySeconds": 5, "strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}}},
  "status": {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 1, "availableReplicas": 1}}
{"kind": "ReplicaSet", "metadata": {"name": "web-1", "namespace": "", "creationTimestamp": "1970-01-01T00:00:02Z",
  "annotations": {"deployment.kubernetes.io/revision": "2"},
  "ownerReferences": [{"kind": "Deployment", "name": "web", "uid": "w", "controller": true}]}}
{"kind": "Pod", "metadata": {"name": "web-1-a", "uid": "p", "creationTimestamp": "1970-01-01T00:00:03Z",
  "labels": {"pod-template-hash": "1"}, "ownerReferences": [{"kind": "ReplicaSet", "name": "web-1", "controller": true}]},
  "status": {"conditions": [{"type": "PodScheduled", "status": "False",
    "message": "0/1 nodes are available: 1 node(s) had untolerated taint {a: b}. preemption: no"}]}}
{"kind": "Event", "metadata": {"uid": "p"}, "reason": "TriggeredScaleUp", "message": "[{workers 1->2 (max: 3)}]",
  "firstTimestamp": "1970-01-01T00:00:04Z"}
{"kind": "Event", "metadata": {"uid": "w"}, "reason": "FailedCreate", "message": "is forbidden: exceeded quota: q",
  "firstTimestamp": "1970-01-01T00:00:05Z"}"#;

const OTHERS: &str = r#"
{"kind": "StatefulSet", "metadata": {"name": "db", "uid": "s", "generation": 1}, "spec": {"replicas": 3,
  "updateStrategy": {"rollingUpdate": {"partition": 1, "maxUnavailable": "50%"}}}, "status": {"replicas": 1}}
{"kind": "DaemonSet", "metadata": {"name": "d", "uid": "d", "generation": 1}, "status": {"desiredNumberScheduled": 9}}
{"kind": "ControllerRevision", "revision": 1, "metadata": {"name": "db-1", "namespace": "",
  "creationTimestamp": "1970-01-01T00:00:02Z",
  "ownerReferences": [{"kind": "StatefulSet", "name": "db", "uid": "s", "controller": true}]}}
{"kind": "Pod", "metadata": {"uid": "q", "deletionTimestamp": "1970-01-01T00:00:09Z", "deletionGracePeriodSeconds": 5,
  "ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}]}, "spec": {"nodeName": "n"}}"#;

/// The input is a run of JSON objects, which arrive a second apart.
fn objects(input: &[u8]) -> bool {
    let documents = serde_json::Deserializer::from_slice(input).into_iter::<Value>().map_while(Result::ok);
    let converted = documents.filter_map(|it| Some((it["metadata"]["uid"].as_str().unwrap_or("").into(), object(it)?)));
    let listed = [Object::Listing(POD.into()), Object::Listed(POD.into())].map(|it| (String::new(), it));
    let entry = |((pod, object), second): ((String, Object), i64)| {
        let at = Time(0) + Micros::seconds(second);
        Ok(Entry { seen: at, fact: Fact { at, source: Source::Pods, pod, what: What::Object(object.into()) } })
    };
    replay(listed.into_iter().chain(converted).zip(0..).map(entry), 7)
}

fn object(document: Value) -> Option<Object> {
    match document["kind"].clone().as_str()? {
        "Pod" => Some(Object::Pod(convert::pod(&from_value(document).ok()?))),
        "Deployment" => Some(Object::Workload(convert::deployment(from_value(document).ok()?))),
        "StatefulSet" => Some(Object::Workload(convert::stateful_set(from_value(document).ok()?))),
        "DaemonSet" => Some(Object::Workload(convert::daemon_set(from_value(document).ok()?))),
        "ReplicaSet" => convert::replica_set(from_value(document).ok()?).map(Object::Revision),
        "ControllerRevision" => convert::controller_revision(from_value(document).ok()?).map(Object::Revision),
        _ => convert::event(&from_value(document).ok()?).map(|(_, object)| object),
    }
}
