//! The command line: arguments and wiring.

#[cfg(target_os = "linux")]
mod cluster;
mod compare;
mod demo;
mod explain;
mod explain_workload;
mod help;
mod output;
mod replay;
#[cfg(all(feature = "run", target_os = "linux"))]
mod run;
mod status;
mod top;
#[cfg(target_os = "linux")]
mod watch;
mod web;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::lifecycle::engine::Settings;
use crate::lifecycle::time::Micros;
use crate::report::printable;

/// Explains why a Kubernetes pod took so long to start
#[derive(Parser)]
#[command(name = "podspan", version, max_term_width = 120, after_help = help::PODSPAN)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the node's agent: trace every pod that starts or stops here
    #[cfg(target_os = "linux")]
    Watch(Box<watch::Options>),
    /// Run once for a cluster: trace rollouts, and pods that have no node
    #[cfg(target_os = "linux")]
    Cluster(Box<cluster::Options>),
    /// Show why a pod or a rollout took so long
    Explain(Box<explain::Options>),
    /// List the slowest workloads across all nodes, or what is stuck now
    Top(Box<top::Options>),
    /// Check that the install sees every node, and say what to set if not
    Status(Box<status::Options>),
    /// Try podspan on a built-in recording of a real node
    Demo(demo::Options),
    /// Show or export the startups in a recording
    Replay(replay::Options),
    /// Show what changed between two sets of startups, and check it against a budget
    Compare(Box<compare::Options>),
    /// Start pods on a container runtime with no kubelet, and time them
    #[cfg(all(feature = "run", target_os = "linux"))]
    Run(Box<run::Options>),
    /// Print the script that completes podspan's arguments in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, clap::Args)]
#[group(id = "engine")]
struct EngineOptions {
    /// Report a startup as stuck once it has taken this long
    #[arg(long, env = "PODSPAN_STUCK_AFTER", value_name = "DURATION", default_value = "5m")]
    stuck_after: Micros,
}

impl EngineOptions {
    fn settings(self, progress: bool) -> Settings {
        Settings { stuck_after: self.stuck_after, progress }
    }
}

/// Runs the command line in the process's arguments.
pub fn main() -> ExitCode {
    run(arguments().command).unwrap_or_else(|error| {
        // Whoever closed the pipe has read all that they wanted.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let lines: Vec<_> = format!("{error:#}").lines().map(|line| printable(line).to_string()).collect();
        let _ = writeln!(std::io::stderr(), "podspan: {}", lines.join("\n"));
        ExitCode::FAILURE
    })
}

fn arguments() -> Arguments {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-podspan");
    let command = Arguments::command().bin_name(if is_plugin { "kubectl podspan" } else { "podspan" });
    // An empty variable is how a manifest or a shell says "not set".
    let is_empty = |name: &std::ffi::OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unless_empty = |flag: clap::Arg| if flag.get_env().is_some_and(is_empty) { flag.env(None) } else { flag };
    let command = command.mut_subcommands(|subcommand| subcommand.mut_args(unless_empty));
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    // The generator panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "podspan", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn run(command: Command) -> Result<ExitCode> {
    #[expect(deprecated, reason = "ring builds with no more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            #[cfg(target_os = "linux")]
            Command::Watch(options) => watch::run(*options).await,
            #[cfg(target_os = "linux")]
            Command::Cluster(options) => cluster::run(*options).await,
            Command::Top(options) => top::run(*options).await,
            Command::Status(options) => status::run(*options).await,
            Command::Explain(options) => explain::run(*options).await,
            Command::Completions { shell } => completions(shell),
            Command::Demo(options) => demo::run(options).await,
            Command::Replay(options) => replay::run(options).await,
            Command::Compare(options) => Ok(compare::run(*options).await),
            #[cfg(all(feature = "run", target_os = "linux"))]
            Command::Run(options) => run::run(*options).await,
        }
    });
    // A call into a hung filesystem must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// Resolves at Ctrl-C or SIGTERM, which are caught from the moment of this call.
fn interruption() -> Result<impl Future<Output = ()> + Unpin> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        Ok(Box::pin(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }))
    }
    #[cfg(not(unix))]
    Ok(Box::pin(async { tokio::signal::ctrl_c().await.unwrap_or_default() }))
}
