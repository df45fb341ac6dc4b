//! `podspan status`: whether the install sees everything on each node, and the cure if not.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;

use super::top::{Output, show_progress};
use crate::client::status::Report;
use crate::client::{Access, Address, Cluster};
use crate::report::{self, Style};

#[derive(clap::Args)]
#[group(id = "status")]
#[command(after_help = super::help::STATUS)]
pub struct Options {
    /// Only the nodes that have these labels, as for kubectl
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "agent")]
    selector: Option<String>,
    /// What to print
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    /// Check the agent at this URL, and no cluster. Can be repeated
    #[arg(long, value_name = "URL")]
    agent: Vec<Address>,
    #[command(flatten)]
    access: Access,
}

pub async fn run(Options { selector, output, agent, access }: Options) -> Result<ExitCode> {
    let found = if agent.is_empty() {
        Report::of_cluster(&Cluster::connect(access, None).await?, &selector.unwrap_or_default(), show_progress).await?
    } else {
        Report::of_agents(agent, show_progress).await
    };
    match output {
        Output::Text => write!(stdout(), "{}", report::status(&found, &Style::for_stdout()))?,
        Output::Json => writeln!(stdout(), "{}", serde_json::to_string(&found)?)?,
    }
    Ok(if found.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
