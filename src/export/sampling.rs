//! Which startups are traced. A startup is kept or left out whole, and the same way on every replay.

use super::environment::Environment;
use super::options::{self, Options};

use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::{Outcome, Subject, Trace, TraceId};
use crate::lifecycle::{code, kind};

pub struct Sampler {
    ratio: f64,
    slow: Micros,
    excluded_namespaces: Vec<String>,
}

impl Sampler {
    pub fn new(environment: &Environment, options: &Options) -> Self {
        Self {
            ratio: options.trace_sample_ratio.unwrap_or_else(|| standard_ratio(environment)),
            slow: options.trace_keep_slower_than,
            excluded_namespaces: options.exclude_namespace.iter().map(|name| name.trim().to_owned()).collect(),
        }
    }

    pub fn keeps(&self, trace: &Trace<impl Subject>) -> bool {
        // The rest of a scheduled pod's trace is its agent's, which does not know what went wrong here.
        let troubled = trace.outcome != Outcome::Scheduled && went_wrong(trace);
        self.admits(trace.subject.namespace())
            && (trace.stuck || self.draws(trace.trace_id) || trace.duration() > self.slow || troubled)
    }

    pub fn admits(&self, namespace: &str) -> bool {
        self.excluded_namespaces.iter().all(|excluded| excluded != namespace)
    }

    /// OpenTelemetry's consistent rule, so that a later sampler with the same ratio keeps the same traces.
    pub fn draws(&self, id: TraceId) -> bool {
        const RANGE: u128 = 1 << 56;
        u128::from_be_bytes(id.0) % RANGE >= ((1.0 - self.ratio) * RANGE as f64) as u128
    }
}

/// A probe that fails before it passes is how an ordinary container starts.
fn went_wrong<S>(startup: &Trace<S>) -> bool {
    matches!(startup.outcome, Outcome::Failed | Outcome::Deleted)
        || startup.findings.iter().any(|finding| finding.code != code::SOURCE_DOWN && !finding.after_the_end)
        || startup.steps.iter().any(|step| step.failure.is_some() && step.kind != kind::PROBE_ATTEMPT)
}

/// A startup's trace has no parent, so a parent-based sampler is its root sampler.
fn standard_ratio(environment: &Environment) -> f64 {
    let samplers = [
        ("always_on", Some(1.0)),
        ("always_off", Some(0.0)),
        ("traceidratio", None),
        ("parentbased_always_on", Some(1.0)),
        ("parentbased_always_off", Some(0.0)),
        ("parentbased_traceidratio", None),
    ];
    let ratio = match environment.choice("OTEL_TRACES_SAMPLER", &samplers) {
        Some(None) => {
            environment.parse("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", |text| options::ratio(text).ok())
        }
        fixed => fixed.flatten(),
    };
    ratio.unwrap_or(1.0)
}
