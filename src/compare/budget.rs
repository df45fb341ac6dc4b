//! The limits that the later startups must keep to.

use anyhow::{Result, ensure};

use super::sample::{Sample, StepName, Traces, Workload};
use super::{Change, Comparison, Pair, Statistic};
use crate::lifecycle::kind;
use crate::lifecycle::time::Micros;

#[derive(clap::Args)]
#[command(next_help_heading = "Budgets")]
pub struct Budgets {
    /// Fail if a workload in AFTER takes longer than this to start
    #[arg(long, value_name = "DURATION")]
    max_total: Option<Micros>,

    /// Fail if a workload's rollouts in AFTER take longer than this, or one did not complete
    #[arg(long, value_name = "DURATION")]
    max_rollout: Option<Micros>,

    /// Fail if these steps together take longer than this in a workload in AFTER. Can be repeated
    #[arg(long, value_name = "KIND[/SUBJECT]=DURATION", value_parser = step_budget)]
    max_step: Vec<StepBudget>,

    /// Fail if a workload has become slower by more than this share
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    max_regression: Option<f64>,

    /// A smaller change is no regression. The kubelet checks on containers once a second, so startups vary by that
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "max_regression")]
    min_change: Micros,
}

#[derive(Clone)]
struct StepBudget {
    /// With no subject, every step of the kind.
    steps: StepName,
    limit: Micros,
}

pub struct Breach<'a> {
    pub(super) workload: &'a Workload,
    pub(super) fault: Fault,
}

pub(super) enum Fault {
    NotReady(usize),
    NotComplete(usize),
    Total { time: Micros, limit: Micros },
    Step { steps: String, time: Micros, limit: Micros },
    Regression { change: Change, limit: f64 },
}

impl Budgets {
    /// `None` if no budget is set. A budget with nothing to judge is an error, so that it cannot pass by mistake.
    pub fn judge<'a>(&self, comparison: &'a Comparison) -> Result<Option<Vec<Breach<'a>>>> {
        let on_startups = self.max_total.is_some() || !self.max_step.is_empty() || self.max_regression.is_some();
        if !on_startups && self.max_rollout.is_none() {
            return Ok(None);
        }
        on_startups.then(|| self.check_applies(comparison)).transpose()?;
        ensure!(
            self.max_rollout.is_none()
                || comparison
                    .workloads
                    .iter()
                    .any(|(it, pair)| it.traces == Traces::Rollouts && pair.after.count() > 0),
            "AFTER has no rollout for --max-rollout to judge: save one with `podspan explain deploy/NAME -o json`"
        );
        let breaches = comparison.workloads.iter().flat_map(|(workload, pair)| {
            let faults = match workload.traces {
                Traces::Rollouts => self.faults_of_rollouts(pair, comparison.statistic),
                _ if on_startups => self.faults(workload, pair, comparison.statistic),
                _ => Vec::new(),
            };
            faults.into_iter().map(move |fault| Breach { workload, fault })
        });
        Ok(Some(breaches.collect()))
    }

    fn check_applies(&self, comparison: &Comparison) -> Result<()> {
        let firsts =
            || comparison.workloads.iter().filter(|(it, _)| it.traces == Traces::FirstStartups).map(|(_, pair)| pair);
        ensure!(
            firsts().any(|pair| pair.after.count() > 0),
            "AFTER has no first startup for the budget to judge: record while the pods start"
        );
        ensure!(
            self.max_regression.is_none()
                || firsts().any(|pair| !pair.before.succeeded.is_empty() && pair.after.count() > 0),
            "--max-regression has nothing to judge, as no workload in AFTER became ready in BEFORE: \
             use the same namespaces and names in both"
        );
        let samples = || firsts().flat_map(|pair| pair.before.succeeded.iter().chain(&pair.after.succeeded));
        let seen = || samples().flat_map(|sample| sample.steps.keys());
        for StepName { kind, subject } in self.max_step.iter().map(|budget| &budget.steps) {
            ensure!(
                kind::ALL.contains(&kind.as_str()) || seen().any(|step| step.kind == *kind),
                "--max-step names the unknown kind `{kind}`: use a reported step's, or one of {}",
                kind::ALL.join(", ")
            );
            // Of any kind, since a container whose image is cached has no pull.
            ensure!(
                subject.is_empty() || seen().any(|step| step.subject == *subject),
                "--max-step names `{subject}`, which is the subject of no step of a ready startup in either input: \
                 use the name of a container, volume, claim or interface"
            );
        }
        Ok(())
    }

    fn faults_of_rollouts(&self, pair: &Pair, statistic: Statistic) -> Vec<Fault> {
        let Some(limit) = self.max_rollout else { return Vec::new() };
        let incomplete = Some(pair.after.others.values().sum()).filter(|&count| count > 0).map(Fault::NotComplete);
        let slow = pair.total(statistic).after.filter(|&time| time > limit).map(|time| Fault::Total { time, limit });
        incomplete.into_iter().chain(slow).collect()
    }

    fn faults(&self, workload: &Workload, pair: &Pair, statistic: Statistic) -> Vec<Fault> {
        let not_ready = pair.after.others.values().sum();
        let mut faults = Vec::from_iter((not_ready > 0).then_some(Fault::NotReady(not_ready)));
        let change = pair.total(statistic);
        let Some(time) = change.after.filter(|_| workload.traces == Traces::FirstStartups) else { return faults };

        faults.extend(self.max_total.filter(|&limit| time > limit).map(|limit| Fault::Total { time, limit }));
        for budget in &self.max_step {
            let over = pair.after.measure(statistic, |sample| budget.spent(sample)).filter(|&time| time > budget.limit);
            faults.extend(over.map(|time| Fault::Step { steps: budget.steps.to_string(), time, limit: budget.limit }));
        }
        if let Some((before, limit)) = change.before.zip(self.max_regression)
            && change.increase() >= self.min_change
            && 100.0 * change.increase().0 as f64 > limit * before.0 as f64
        {
            faults.push(Fault::Regression { change, limit });
        }
        faults
    }
}

impl StepBudget {
    fn spent(&self, sample: &Sample) -> Micros {
        let StepName { kind, subject } = &self.steps;
        let covers = |step: &StepName| step.kind == *kind && (subject.is_empty() || step.subject == *subject);
        sample.steps.iter().filter(|(step, _)| covers(step)).map(|(_, time)| *time).sum()
    }
}

fn step_budget(text: &str) -> Result<StepBudget, &'static str> {
    let (steps, limit) =
        text.rsplit_once('=').ok_or("expected a step and its limit, such as pull=5s or pull/app=5s")?;
    let (kind, subject) = steps.split_once('/').unwrap_or((steps, ""));
    Ok(StepBudget { steps: StepName { kind: kind.into(), subject: subject.into() }, limit: limit.parse()? })
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("expected a percentage, such as 10 or 12.5%")
}
