//! `podspan cluster`: pods that have no node, and rollouts.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::watch::{FACT_QUEUE, RecordOptions};
use super::{EngineOptions, interruption};
use crate::agent::cluster::ClusterAgent;
use crate::lifecycle::time::Time;
use crate::lifecycle::wants::Wants;
use crate::recording::Entry;
use crate::system::clock;
use crate::{export, observe, serve};

const CENSUS_PERIOD: Duration = Duration::from_secs(1);
/// Deadlines this close together share a wake-up.
const LEAST_SLEEP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(after_help = super::help::CLUSTER)]
#[command(
    mut_arg("metrics_listen", |it| it.default_value("0.0.0.0:9466")),
    mut_arg("api_listen", |it| it.default_value("127.0.0.1:9467")),
    mut_arg("keep_startups", |it| it.default_value("2000")),
    mut_arg("keep_bytes", |it| it.default_value("8388608")),
    mut_arg("stuck_after", |it| it.help("Report a pod with no node, or a rollout in which no pod comes or goes, as stuck after this long")),
    mut_arg("slo_objective", |it| it.hide(true)),
    mut_arg("metric_labels", |it| it.hide(true)),
    mut_arg("span_subjects", |it| it.hide(true))
)]
pub struct Options {
    /// The pod that this runs in. Of a workload's replicas, only the oldest that is Ready then exports
    #[arg(long, env = "PODSPAN_OWN_POD", value_name = "NAMESPACE/NAME", value_parser = own_pod)]
    own_pod: Option<(String, String)>,

    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    observe: observe::ClusterOptions,
    #[command(flatten)]
    export: export::Options,
    #[command(flatten)]
    serve: serve::Options,
}

fn own_pod(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected a namespace and a name, such as podspan/cluster-0")?;
    Ok((namespace.to_owned(), name.to_owned()))
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut interrupted = interruption()?;
    let own_pod = options.own_pod.as_ref().map(|(namespace, name)| (&**namespace, &**name));
    let mut agent = ClusterAgent::start(options.engine.stuck_after, &options.export, &options.serve, own_pod).await?;
    let recorder = options.record.recorder("")?;
    let ((sender, mut facts), wants) = (mpsc::channel(FACT_QUEUE), watch::Sender::new(Wants::default()));
    agent.checks.add(observe::spawn_for_cluster(options.observe, sender.clone(), wants.subscribe())).await;
    let (api, metrics) = (agent.addresses.api, agent.addresses.metrics);
    tracing::info!(%api, %metrics, "watching pods and rollouts across the cluster");

    let (mut news, mut census) = (Vec::new(), interval(CENSUS_PERIOD));
    census.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let now = clock::now();
        for fact in news.drain(..) {
            let entry = Entry { seen: now, fact };
            recorder.iter().for_each(|recorder| recorder.record(&entry));
            agent.handle(&entry);
        }
        agent.engine.advance(now);
        agent.publish();
        let remaining = Duration::from(agent.engine.next_deadline().unwrap_or(Time::MAX).since(now));
        tokio::select! {
            _ = facts.recv_many(&mut news, FACT_QUEUE) => {}
            () = sleep(remaining.clamp(LEAST_SLEEP, CENSUS_PERIOD)) => {}
            _ = census.tick() => {
                let wanted = agent.take_census();
                wants.send_if_modified(|wants| std::mem::replace(wants, wanted) != *wants);
            }
            () = &mut interrupted => break,
        }
    }
    if let Some(recorder) = recorder {
        // Closing waits for the disk.
        tokio::task::spawn_blocking(|| recorder.close()).await?;
    }
    agent.stop().await;
    Ok(ExitCode::SUCCESS)
}
