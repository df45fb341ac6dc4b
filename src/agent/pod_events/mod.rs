//! The one thing that podspan writes to a cluster, if asked to: an Event on a slow or stuck pod.

mod outbox;

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use tokio::sync::mpsc;

use crate::api::Advice;
use crate::lifecycle::engine::Output;
use crate::lifecycle::key;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::Outcome;
use crate::observe;
use crate::report::{duration, printable};

/// The API server's limit for a message is 1,024 bytes.
const PART_LIMIT: usize = 440;

#[derive(clap::Args)]
#[group(id = "pod-events")]
#[command(next_help_heading = "Events on pods")]
pub struct Options {
    /// Put one Event on each slow or stuck pod, so that `kubectl describe pod` gives the cause. Needs `create` on Events
    #[arg(long, env = "PODSPAN_POD_EVENTS", value_parser = clap::builder::BoolishValueParser::new())]
    pod_events: bool,

    /// A startup is slow once it has taken this long
    #[arg(long, env = "PODSPAN_POD_EVENTS_SLOWER_THAN", value_name = "DURATION", default_value = "30s")]
    pod_events_slower_than: Micros,

    /// The most Events that this node writes in a minute
    #[arg(long, env = "PODSPAN_POD_EVENTS_PER_MINUTE", value_name = "COUNT", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=600))]
    pod_events_per_minute: u32,
}

pub struct PodEvents {
    slower_than: Micros,
    queue: mpsc::Sender<Event>,
}

impl PodEvents {
    /// Nothing unless they are asked for. Those that wait are kept in `state_dir`.
    pub fn start(options: &Options, kubeconfig: Option<PathBuf>, state_dir: Option<&Path>) -> Option<Self> {
        let connect = move || {
            let kubeconfig = kubeconfig.clone();
            async move { observe::connect(kubeconfig.as_deref()).await }
        };
        let folder = state_dir.map(|directory| directory.join(outbox::FOLDER));
        let queue = options.pod_events.then(|| outbox::start(folder, options.pod_events_per_minute, connect))?;
        Some(Self { slower_than: options.pod_events_slower_than, queue })
    }

    pub fn note(&self, output: &Output) {
        if let Some(event) = event(output, self.slower_than)
            && self.queue.try_send(event).is_err()
        {
            outbox::report_overflow();
        }
    }
}

fn event(output: &Output, slower_than: Micros) -> Option<Event> {
    let (startup, reason, state) = match output {
        Output::Stuck(startup) => (startup, "StuckStartup", "Not Ready after"),
        // A Job's pod that is never Ready is under way for as long as it works.
        Output::Finished(startup) if !startup.stuck && startup.duration() > slower_than => match startup.outcome {
            Outcome::Ready => (startup, "SlowStartup", "Ready after"),
            Outcome::Failed => (startup, "SlowStartup", "Failed after"),
            _ => return None,
        },
        _ => return None,
    };
    let (spec, at) = (&startup.subject.spec, Some(meta::Time(startup.as_of.timestamp())));
    let advice =
        startup.advice.first().map(|it| format!(" Advice: {} ({}).", it.summary, Advice::of(None, it).promise()));
    let [cause, advice] = [cause(startup), advice.unwrap_or_default()].map(|text| shortened(&printable(&text)));
    let took = duration(startup.duration().as_seconds());
    Some(Event {
        metadata: meta::ObjectMeta {
            name: Some(format!("podspan.{}", startup.trace_id)),
            namespace: Some(spec.namespace.clone()),
            ..Default::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(spec.namespace.clone()),
            name: Some(spec.name.clone()),
            uid: Some(startup.subject.uid.clone()),
            ..Default::default()
        },
        type_: Some("Warning".into()),
        reason: Some(reason.into()),
        message: Some(format!("{state} {took}.{cause}{advice} Trace {}", startup.trace_id)),
        source: Some(EventSource { component: Some("podspan".into()), host: Some(spec.node.clone()) }),
        count: Some(1),
        first_timestamp: at.clone(),
        last_timestamp: at,
        ..Default::default()
    })
}

fn cause(startup: &Startup) -> String {
    let Some(finding) = startup.findings.first() else {
        let Some(cause) = startup.largest_cause() else { return String::new() };
        let step = format!("{} {}", cause.kind, cause.subject);
        return format!(" The longest step was {}: {}.", step.trim_end(), duration(cause.share.as_seconds()));
    };
    // Whoever reads the Event may have no right to see another namespace's pods.
    let own = format!("{}/", startup.subject.spec.namespace);
    let ahead = startup.steps.iter().flat_map(|step| &step.attributes).filter(|(key, _)| key == key::POD_AHEAD);
    let foreign = ahead.map(|(_, pod)| pod.to_string()).filter(|pod| !pod.starts_with(&own));
    let summary = foreign.fold(finding.summary.clone(), |text, pod| text.replace(&pod, "a pod of another namespace"));
    format!(" {summary} [{}].", finding.code)
}

fn shortened(text: &str) -> String {
    if text.len() > PART_LIMIT {
        format!("{}…", &text[..text.floor_char_boundary(PART_LIMIT)])
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::sample::{ready, starting};
    use crate::lifecycle::trace::Finding;

    fn message(output: Output, slower_than: i64) -> Option<String> {
        event(&output, Micros::seconds(slower_than))?.message
    }

    #[test]
    fn a_slow_or_stuck_startup_gets_one_and_a_quick_one_none() {
        let trace = ready(1).trace_id;
        let told = message(Output::Finished(ready(1).into()), 10).unwrap();
        assert_eq!(told, format!("Ready after 12.00 s. The longest step was wait.probe app: 4.00 s. Trace {trace}"));
        assert!(message(Output::Stuck(starting(1).into()), 30).unwrap().starts_with("Not Ready after 12.00 s."));
        assert_eq!(message(Output::Finished(ready(1).into()), 30), None);
        assert_eq!(message(Output::Finished(Startup { stuck: true, ..ready(1) }.into()), 10), None);
    }

    #[test]
    fn it_names_no_pod_of_another_namespace_and_keeps_the_trace_id_within_the_limit() {
        let mut startup = ready(1);
        startup.steps[0].attributes.push((key::POD_AHEAD.into(), "payroll/db-0".into()));
        let summary = format!("It waited for payroll/db-0\x1b {}", "é".repeat(2000));
        startup.findings = vec![Finding::new("admit_queue", "", Micros::SECOND, summary.clone())];
        startup.advice = vec![crate::lifecycle::trace::Advice::new("x", "", String::new(), "é".repeat(2000))];
        let told = message(Output::Finished(startup.into()), 10).unwrap();
        assert!(told.contains("for a pod of another namespace") && !told.contains(['\x1b', '/']), "{told}");
        assert!(told.len() <= 1024 && told.ends_with(&ready(1).trace_id.to_string()), "{told}");
    }
}
