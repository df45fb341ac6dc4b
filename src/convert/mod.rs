//! Reduces a Kubernetes Pod or Event to the engine's types. Commands, environment values, headers and the
//! workload's own messages stop here.

mod container;
mod error_class;
mod event;
mod injected;
mod message;
pub mod object;
pub mod quantity;
mod refusal;
mod spec;
mod status;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

pub use self::event::warning;
pub use self::message::{cut, cut_error};
use crate::lifecycle::fact::PodStatus;
use crate::lifecycle::spec::PodSpec;
use crate::lifecycle::time::Time;

/// Holds the UID of the static pod that an API object mirrors.
const MIRROR: &str = "kubernetes.io/config.mirror";
/// Holds the moment when the kubelet first received a pod.
pub const CONFIG_SEEN: &str = "kubernetes.io/config.seen";

/// The UID that the node knows the pod by, what it asks for, and how it stands.
pub fn pod(pod: &Pod) -> (String, PodSpec, PodStatus) {
    let uid = annotation(pod, MIRROR).or(pod.metadata.uid.as_deref()).unwrap_or_default();
    (uid.to_owned(), spec::spec(pod), status::status(pod, false))
}

/// How it stands, with the messages that may quote its command or a hook's output.
pub fn status_with_output(pod: &Pod) -> PodStatus {
    status::status(pod, true)
}

pub fn rfc3339(text: &str) -> Option<Time> {
    text.parse::<jiff::Timestamp>().ok().map(Time::from)
}

fn annotation<'a>(pod: &'a Pod, key: &str) -> Option<&'a str> {
    pod.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The API writes 1970 for some things that never happened.
fn time(time: &Option<meta::Time>) -> Option<Time> {
    time.as_ref().map(|time| Time::from(time.0)).filter(|time| time.0 > 0)
}

/// The API leaves an empty list out.
fn each<T>(list: &Option<Vec<T>>) -> std::slice::Iter<'_, T> {
    list.as_deref().unwrap_or_default().iter()
}
