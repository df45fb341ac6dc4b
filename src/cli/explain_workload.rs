//! `podspan explain` on a workload: its latest rollout, and then the pods of that revision.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::explain::{Output, print_newest_patch, print_patch, with_waits};
use crate::api::{Rollout, Startup};
use crate::client::{Address, Finder, Service, Target, join, warn};
use crate::lifecycle::object::DEPLOYMENT;
use crate::lifecycle::time::{Micros, Time};
use crate::report::{self, Style, duration, paragraph, percentiles, printable, waterfall};

const POLL: Duration = Duration::from_secs(1);
/// How long after a change its rollout may take to show.
const FIRST_SIGHT: Duration = Duration::from_secs(2);
const NOT_INSTALLED: &str = "podspan cluster is not there to ask. Install it with the chart's cluster.enabled=true, or \
    name it with --cluster-api";
const NOT_READ_BACK: &str = "Rollouts are not read back: open the trace named rollout in the backend itself";
const NOT_SEEN: &str = "podspan cluster has seen no rollout of it since it began";

pub async fn run(
    finder: &Finder,
    target: &Target,
    given: Option<Address>,
    follow: bool,
    output: Output,
) -> Result<ExitCode> {
    let service = Service::find(finder, given).await;
    let asked = match &service {
        Ok(Some(service)) if follow => to_its_end(service, target, output).await?.map(Ok),
        Ok(Some(service)) if target.rolls() => service.latest_rollout(target).await.transpose(),
        _ => None,
    };
    let service = service.as_ref().map(Option::as_ref);
    let (mut rollout, missing) = match (asked, service) {
        (Some(Ok(rollout)), _) => (Some(rollout), String::new()),
        (Some(Err(ref error)), _) | (None, Err(&ref error)) => (None, format!("{error:#}")),
        (None, Ok(Some(service))) if service.is_certain() => (None, NOT_SEEN.to_owned()),
        (None, Ok(_)) if matches!(finder, Finder::Backend { .. }) => (None, NOT_READ_BACK.to_owned()),
        (None, Ok(_)) => (None, NOT_INSTALLED.to_owned()),
    };
    if follow {
        rollout
            .as_ref()
            .with_context(|| format!("--follow has no rollout to follow, so name a pod of {target}: {missing}"))?;
    }
    let startups = match finder.find(target).await {
        // A rollout may have no pod yet.
        Err(error) if let Some(rollout) = &rollout => {
            (rollout.waves > 0).then(|| warn(&format!("the pods' own steps are left out: {error:#}")));
            Vec::new()
        }
        found => with_waits(found?, service.unwrap_or_default(), target).await,
    };
    let old_nodes = rollout.iter().flat_map(|it| &it.steps).filter_map(|step| step.attributes.get("k8s.node.name"));
    let nodes: BTreeSet<&str> =
        startups.iter().flat_map(|it| &it.pod).map(|pod| &pod.node).chain(old_nodes).map(String::as_str).collect();
    let terminations = if target.rolls() { finder.terminations(target, nodes).await } else { Vec::new() };
    if let Some(rollout) = &mut rollout {
        join::add_pods(rollout, &startups.iter().chain(&terminations).collect::<Vec<_>>());
    }

    let unfinished = follow && rollout.as_ref().is_some_and(|rollout| rollout.outcome != "complete");
    match (output, rollout.as_ref().and_then(|it| Some((it, it.advice.first()?)))) {
        (Output::Patch, Some((rollout, advice))) => print_patch(advice, &rollout.workload_kind, &rollout.workload)?,
        (Output::Patch, None) => print_newest_patch(&startups)?,
        (Output::Json, _) => {
            let document =
                json!({"startups": startups, "terminations": terminations, "rollouts": Vec::from_iter(rollout)});
            writeln!(stdout(), "{document}")?;
        }
        (Output::Text, _) => draw(rollout.as_ref(), startups, &terminations, target.rolls().then_some(&missing))?,
    }
    Ok(if unfinished { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn draw(
    rollout: Option<&Rollout>,
    startups: Vec<Startup>,
    terminations: &[Startup],
    missing: Option<&String>,
) -> Result<()> {
    let (mut out, style) = (stdout(), Style::for_stdout());
    let startups = if missing.is_some() { of_the_revision(startups, rollout) } else { startups };
    let mut sections = Vec::from_iter(rollout.map(|rollout| report::rollout(rollout, &style)));
    if let Some(worst) = slowest(&startups) {
        sections.extend([percentiles(&startups, &style), format!("The slowest:\n{}", waterfall(worst, &style))]);
    }
    if let (None, Some(missing)) = (rollout, missing) {
        sections.extend(slowest(terminations).map(|worst| {
            let (count, all) = (terminations.len(), duration(terminations.iter().map(|it| it.duration_seconds).sum()));
            format!(
                "Pods stopped on these nodes: {count}, which took {all} in all. The slowest:\n{}",
                waterfall(worst, &style)
            )
        }));
        let lacks = "The rollout itself is missing: its waves, minReadySeconds, refused pods and why a pod waited for its node.";
        sections.push(paragraph(&format!("{lacks} {missing}."), &style));
    }
    Ok(write!(out, "{}", sections.join("\n"))?)
}

pub fn slowest(traces: &[Startup]) -> Option<&Startup> {
    traces.iter().max_by(|one, other| one.duration_seconds.total_cmp(&other.duration_seconds))
}

/// The startups since the rollout began. With no rollout, those of the newest pod's ReplicaSet.
fn of_the_revision(mut startups: Vec<Startup>, rollout: Option<&Rollout>) -> Vec<Startup> {
    let replica_set = |startup: &Startup| {
        let pod = startup.pod.as_ref().filter(|pod| pod.workload_kind == DEPLOYMENT)?;
        pod.name.rsplit_once('-').map(|(replica_set, _)| replica_set.to_owned())
    };
    let newest = startups.iter().rfind(|startup| startup.trigger.is_empty()).and_then(replica_set);
    match rollout.and_then(|rollout| rollout.start).map(|start| Time::from(start) - Micros::SECOND) {
        Some(since) => startups.retain(|startup| startup.start.map(Time::from) >= Some(since)),
        None => startups.retain(|startup| replica_set(startup) == newest),
    }
    startups
}

/// Prints a line whenever the rollout waits for something else. One that is superseded is followed into the next.
async fn to_its_end(service: &Service<'_>, target: &Target, output: Output) -> Result<Option<Rollout>> {
    let (began, mut told, mut found) = (Instant::now(), String::new(), String::new());
    loop {
        let latest = service.latest_rollout(target).await?;
        match &latest {
            Some(rollout) if rollout.end.is_none() => {
                let state =
                    format!("{} of {} available. {}", rollout.available_pods, rollout.desired_pods, rollout.message);
                let finding = rollout.findings.first().filter(|it| it.code != found);
                let lines = [(state != told).then_some(&state), finding.map(|finding| &finding.summary)];
                for line in lines.into_iter().flatten().filter(|_| output == Output::Text) {
                    writeln!(stdout(), "{:>7.1} s  {}", rollout.duration_seconds, printable(line))?;
                }
                (told, found) = (state, finding.map_or(found, |finding| finding.code.clone()));
            }
            Some(rollout) if rollout.outcome == "superseded" && !told.is_empty() => told.clear(),
            _ if told.is_empty() && began.elapsed() < FIRST_SIGHT => {}
            _ => {
                (!told.is_empty() && output == Output::Text).then(|| writeln!(stdout())).transpose()?;
                return Ok(latest);
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
