//! The gauges of the startups under way.

use std::collections::HashMap;

use metrics::{Label, gauge};

use super::catalog;
use crate::api::trouble::sandbox_failures;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Time;
use crate::lifecycle::trace::TraceId;

/// With this many failed attempts, a sandbox is failing rather than unlucky.
const SANDBOX_FAILURES: u32 = 3;

#[derive(Default)]
pub struct UnderWay(HashMap<TraceId, Position>);

struct Position {
    step: Label,
    start: Time,
    as_of: Time,
    stuck: bool,
    sandbox_failing: bool,
}

impl UnderWay {
    pub fn put(&mut self, startup: &Startup, step: Label) {
        let position = Position {
            step: step.clone(),
            start: startup.start,
            as_of: startup.as_of,
            stuck: startup.stuck,
            sandbox_failing: sandbox_failures(startup) >= SANDBOX_FAILURES,
        };
        if let Some(before) = self.0.insert(startup.trace_id, position).filter(|before| before.step != step) {
            self.publish(&before.step);
        }
        self.publish(&step);
    }

    pub fn remove(&mut self, startup: &Startup) {
        if let Some(before) = self.0.remove(&startup.trace_id) {
            self.publish(&before.step);
        }
    }

    /// Sets every gauge that a pod entering or leaving this step can change.
    pub fn publish(&self, step: &Label) {
        let pods = || self.0.values().filter(|pod| pod.step == *step);
        let oldest = pods().map(|pod| pod.as_of.since(pod.start)).max().unwrap_or_default();
        gauge!(catalog::STARTING_PODS, vec![step.clone()]).set(pods().count() as f64);
        gauge!(catalog::STUCK_PODS, vec![step.clone()]).set(pods().filter(|pod| pod.stuck).count() as f64);
        gauge!(catalog::OLDEST_AGE, vec![step.clone()]).set(oldest.as_seconds());
        gauge!(catalog::SANDBOX_FAILING_PODS).set(self.0.values().filter(|pod| pod.sandbox_failing).count() as f64);
    }
}
