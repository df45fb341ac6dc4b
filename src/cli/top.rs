//! `podspan top`: the slowest workloads across nodes, or what is stuck now.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::explain::namespace;
use crate::api::ListStartupsRequest;
use crate::client::survey::Respondents;
use crate::client::{Access, Address, Cluster, warn};
use crate::report::{Style, top};

const WHAT_IS_STUCK: &str =
    "By default a pod counts as stuck after five minutes. For newer trouble, leave out --stuck.";

#[derive(clap::Args)]
#[group(id = "top")]
#[command(after_help = super::help::TOP)]
pub struct Options {
    /// List the pods and rollouts that are past their deadline now
    #[arg(long)]
    stuck: bool,
    /// Only this namespace [default: the context's; with --agent, any]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only workloads that have a pod with these labels, as for kubectl
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "agent")]
    selector: Option<String>,
    /// The most workloads to list
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
    /// What to print
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    /// Ask the agent or the `podspan cluster` at this URL, and no cluster. Can be repeated
    #[arg(long, value_name = "URL")]
    agent: Vec<Address>,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Output {
    Text,
    Json,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let Options { stuck, mut namespace, all_namespaces, selector, limit, output, agent, access } = options;
    let cluster = if agent.is_empty() { Some(Cluster::connect(access, namespace.clone()).await?) } else { None };
    let respondents = match &cluster {
        Some(cluster) => {
            namespace = (!all_namespaces).then(|| cluster.namespace.clone());
            Respondents::in_cluster(cluster).await?
        }
        None => Respondents::at(agent),
    };
    let filter = ListStartupsRequest {
        namespace: namespace.clone().unwrap_or_default(),
        stuck: stuck.then_some(true),
        brief: true,
        ..ListStartupsRequest::default()
    };
    let mut survey = respondents.ask(&filter, show_progress).await;
    survey.unanswered.iter().for_each(|(name, why)| warn(&format!("no answer from {name}: {why}")));
    ensure!(survey.answered > 0, "no agent answered");
    if let Some((cluster, labels)) = cluster.as_ref().zip(selector) {
        survey.select(cluster, namespace.as_deref(), &labels).await?;
    }

    let (style, place) =
        (Style::for_stdout(), namespace.map_or("any namespace".into(), |it| format!("namespace {it}")));
    let (mut document, text) = if stuck {
        // An agent of an earlier release ignores the filter.
        survey.startups.retain(|startup| startup.stuck && startup.end.is_none());
        survey.rollouts.retain(|rollout| rollout.stuck && rollout.end.is_none());
        let any = !survey.startups.is_empty() || !survey.rollouts.is_empty();
        let text = any.then(|| top::stuck(&survey.rollouts, &survey.startups, &style));
        (
            json!({"startups": survey.startups, "rollouts": survey.rollouts}),
            text.unwrap_or(format!("Nothing is stuck in {place}.\n{WHAT_IS_STUCK}\n")),
        )
    } else {
        let mut workloads = top::slowest_first(&survey.startups);
        workloads.truncate(limit);
        let text = (!workloads.is_empty()).then(|| top::workloads(&workloads, &style));
        (json!({"workloads": workloads}), text.unwrap_or(format!("The agents keep no startup in {place}.\n")))
    };
    document["unanswered"] = json!(survey.unanswered);
    match output {
        Output::Text => write!(stdout(), "{text}")?,
        Output::Json => writeln!(stdout(), "{document}")?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn show_progress(done: usize, total: usize) {
    if stderr().is_terminal() {
        let line = if done < total { format!("asked {done} of {total} agents") } else { String::new() };
        let _ = write!(stderr(), "\r\x1b[K{line}");
    }
}
