//! `podspan explain`: asks the agents about a pod or a workload, and draws the answer.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::output::{Format, Printer};
use super::{explain_workload, web};
use crate::api::{Advice, Startup, Step};
use crate::client::{Access, Address, Agent, Cluster, Finder, Followed, Service, Target, backend, join, warn};
use crate::lifecycle::kind;
use crate::lifecycle::time::{Micros, Time};
use crate::report::{Style, printable, waterfall};

const REDRAW_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "explain")]
#[command(after_help = super::help::EXPLAIN)]
pub struct Options {
    /// A pod's name, or KIND/NAME with the kind pod, deploy, sts, ds, rs, job or cronjob
    #[arg(value_name = "POD|KIND/NAME")]
    target: Target,
    /// Its namespace [default: the context's; with --agent, --jaeger or --tempo, any]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Draw a pod's startup as it happens, or say what a rollout is waiting for, until it ends
    #[arg(short, long, conflicts_with = "backend")]
    follow: bool,
    /// Open the startup's page in a browser, through a port-forward. For a workload, its slowest pod's
    #[arg(long, conflicts_with_all = ["follow", "output", "backend"])]
    web: bool,
    /// What to print
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    /// Ask the agent at this URL, and no cluster
    #[arg(long, value_name = "URL", conflicts_with = "backend")]
    agent: Option<Address>,
    /// Ask the `podspan cluster` at this URL for rollouts and waits for a node [default: the one in the cluster]
    #[arg(long, value_name = "URL")]
    cluster_api: Option<Address>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    backend: backend::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Output {
    /// A waterfall; for a workload, its latest rollout and percentiles first
    Text,
    /// The API's document
    Json,
    /// The top advice, for `kubectl patch KIND/NAME --patch-file`
    Patch,
}

pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let valid = (1..=63).contains(&text.len()) && text.bytes().all(allowed);
    valid.then(|| text.to_owned()).ok_or("a namespace is 1 to 63 lower-case letters, digits and '-'")
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let Options { target, namespace, follow, web, output, agent, cluster_api, access, backend } = options;
    ensure!(
        !follow || target.is_pod() || target.rolls(),
        "--follow draws one startup or rollout: name a pod of {target}"
    );
    let finder = match (agent, backend.backend()?) {
        (_, Some(backend)) => Finder::Backend { backend: backend.into(), namespace: namespace.unwrap_or_default() },
        (Some(address), _) => {
            Finder::OneAgent { agent: Agent::At(address.clone()), address, namespace: namespace.unwrap_or_default() }
        }
        (None, None) => Finder::Cluster(Cluster::connect(access, namespace).await?),
    };
    if web {
        let startups = finder.find(&target).await?;
        web::show(&finder, explain_workload::slowest(&startups).context("there is no startup to show")?).await?;
        return Ok(ExitCode::SUCCESS);
    }
    if !target.is_pod() {
        return explain_workload::run(&finder, &target, cluster_api, follow, output).await;
    }
    let startups = if follow {
        vec![to_its_end(finder.follow(&target).await?, output).await?]
    } else {
        finder.find(&target).await?
    };
    let service =
        if startups.iter().any(waited_for_a_node) { Service::find(&finder, cluster_api).await } else { Ok(None) };
    let startups = with_waits(startups, service.unwrap_or_default().as_ref(), &target).await;

    if output == Output::Patch {
        print_newest_patch(&startups)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut printer = Printer::new(if output == Output::Json { Format::Json } else { Format::Text });
    startups.iter().try_for_each(|startup| printer.print(startup))?;
    for pod in startups.iter().flat_map(|startup| &startup.pod).filter(|_| output == Output::Text && !follow) {
        let terminations = finder.terminations(&target, [&*pod.node].into()).await;
        let mut its_own = terminations.iter().filter(|it| it.pod.as_ref().is_some_and(|other| other.uid == pod.uid));
        its_own.try_for_each(|termination| printer.print(termination))?;
    }
    printer.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn waited_for_a_node(startup: &Startup) -> bool {
    let length = |step: &Step| Some(Time::from(step.end?).since(step.start?.into()));
    startup.steps.iter().any(|it| it.kind == kind::SCHEDULE && length(it).is_none_or(|it| it > Micros::millis(200)))
}

/// The startups, each with what `podspan cluster` knows of its wait for a node.
pub(super) async fn with_waits(
    mut startups: Vec<Startup>,
    service: Option<&Service<'_>>,
    target: &Target,
) -> Vec<Startup> {
    let Some(service) = service.filter(|_| startups.iter().any(waited_for_a_node)) else { return startups };
    match service.waits(target).await {
        Ok(mut waits) => {
            waits.retain(|wait| startups.iter().any(|startup| startup.trace_id == wait.trace_id));
            startups.extend(waits);
        }
        Err(error) => warn(&format!("the wait for a node is not explained: {error:#}")),
    }
    join::one_for_each_trace(startups)
}

pub(super) fn print_newest_patch(startups: &[Startup]) -> Result<()> {
    let advised = startups.iter().filter_map(|startup| Some((startup, startup.advice.first()?)));
    let newest = advised.max_by_key(|(startup, _)| startup.start.map(Time::from));
    let (startup, advice) = newest.with_context(|| match startups.iter().rev().find_map(|it| it.findings.first()) {
        Some(finding) => printable(&format!("no patch applies, so mend this by hand: {}", finding.summary)).to_string(),
        None => "there is no advice, and so no patch: without -o patch you see where the time went".into(),
    })?;
    let pod = startup.pod.clone().unwrap_or_default();
    print_patch(advice, &pod.workload_kind, &pod.workload_name)
}

/// Only the patch goes to standard output. With none, the command fails, so that a pipeline applies nothing.
pub(super) fn print_patch(advice: &Advice, workload_kind: &str, workload: &str) -> Result<()> {
    let caution = if advice.caution.is_empty() { String::new() } else { format!(" Caution: {}.", advice.caution) };
    let words = format!("{} ({}).{caution}", advice.summary, advice.promise());
    if advice.patch.is_empty() {
        let manifest = match workload_kind {
            "" => "the pod's manifest".into(),
            _ => format!("the pod template of {workload_kind} {workload}"),
        };
        let place = if advice.field.starts_with("spec.") { manifest } else { "the node's settings".into() };
        bail!("{}", printable(&format!("no patch applies. {words} It concerns {} in {place}", advice.field)));
    }
    writeln!(stderr(), "{}", printable(&words))?;
    Ok(writeln!(stdout(), "{}", printable(&advice.patch))?)
}

async fn to_its_end(mut followed: Followed, output: Output) -> Result<Startup> {
    let can_redraw = stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    match output {
        Output::Text if can_redraw => redraw(&mut followed).await?,
        Output::Text => narrate(&mut followed).await?,
        Output::Json | Output::Patch => {
            while followed.startup.end.is_none() {
                followed.change().await?;
            }
        }
    }
    Ok(followed.startup)
}

/// Keeps the waterfall up to date in place, and wipes it at the end.
async fn redraw(followed: &mut Followed) -> Result<()> {
    let (mut wipe, mut changed) = (String::new(), Instant::now());
    while followed.startup.end.is_none() {
        // The agent sends nothing while only the time changes.
        let duration_seconds = followed.startup.duration_seconds + changed.elapsed().as_secs_f64();
        let drawing = waterfall(&Startup { duration_seconds, ..followed.startup.clone() }, &Style::for_stdout());
        // The cursor cannot go back to a line that has scrolled away, so a tall drawing loses its middle.
        let height = terminal_size::terminal_size_of(stdout()).map_or(24, |(_, height)| usize::from(height.0));
        let room = height.saturating_sub(1).max(2);
        let mut lines: Vec<_> = drawing.lines().collect();
        if lines.len() > room {
            lines.drain(1..=lines.len() - room);
        }
        // With wrapping off, a line is one row in however narrow a terminal.
        writeln!(stdout(), "{wipe}\x1b[?7l{}\x1b[?7h", lines.join("\n"))?;
        wipe = format!("\r\x1b[{}A\x1b[J", lines.len());
        if let Ok(change) = tokio::time::timeout(REDRAW_PERIOD, followed.change()).await {
            change?;
            changed = Instant::now();
        }
    }
    Ok(write!(stdout(), "{wipe}")?)
}

/// Prints a line whenever the pod is held up by something else.
async fn narrate(followed: &mut Followed) -> Result<()> {
    let (mut told, mut found) = (String::new(), String::new());
    while followed.startup.end.is_none() {
        let Startup { current_step, reason, message, duration_seconds, findings, .. } = &followed.startup;
        if let Some(finding) = findings.first().filter(|finding| finding.code != found) {
            writeln!(stdout(), "{duration_seconds:>7.2} s  {}", printable(&finding.summary))?;
            found.clone_from(&finding.code);
        }
        let step = current_step.as_ref().map_or("starting".to_owned(), |it| format!("{} {}", it.kind, it.subject));
        let parts: Vec<_> = [step.trim_end(), reason, message].into_iter().filter(|part| !part.is_empty()).collect();
        let state = parts.join(": ");
        if state != told {
            writeln!(stdout(), "{duration_seconds:>7.2} s  {}", printable(&state))?;
            told = state;
        }
        followed.change().await?;
    }
    if !told.is_empty() {
        writeln!(stdout())?;
    }
    Ok(())
}
