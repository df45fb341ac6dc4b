//! The Warning Events of troubled pods. No selector picks one node's Events, so they are listed
//! pod by pod and never watched. A healthy node makes no request.

mod claims;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use self::schedule::{Read, Schedule};
use super::cluster;
use super::options::{ClusterOptions, Options};
use super::supervisor::{Failure, Need, Observer, Outlet};
use crate::convert;
use crate::lifecycle::fact::What;
use crate::lifecycle::time::Time;
use crate::lifecycle::wants::Wants;

const EVENT_LIMIT: u32 = 100;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Makes a fact of an Event that matters.
type Convert = Box<dyn Fn(&Event) -> Option<(Time, What)> + Send + Sync>;

pub struct Events {
    kubeconfig: Option<PathBuf>,
    convert: Convert,
    wants: watch::Receiver<Wants>,
    schedule: Schedule,
    /// Each starting pod's latest list.
    reported: HashMap<String, Vec<(Time, What)>>,
}

enum Error {
    Refused(Failure),
    Passing(Failure),
}

impl Events {
    pub fn new(options: &Options, wants: watch::Receiver<Wants>) -> Self {
        let keep_workload_output = options.keep_workload_output;
        let convert =
            move |event: &Event| convert::warning(event, keep_workload_output).map(|(at, it)| (at, What::Warning(it)));
        Self::with(options.kubeconfig.clone(), options.events_per_minute, wants, Box::new(convert))
    }

    /// The troubled objects are then pods with no node, and workloads.
    pub fn for_cluster(options: &ClusterOptions, wants: watch::Receiver<Wants>) -> Self {
        let convert = |event: &Event| convert::object::event(event).map(|(at, it)| (at, What::Object(it.into())));
        Self::with(options.kubeconfig.clone(), options.events_per_minute, wants, Box::new(convert))
    }

    fn with(kubeconfig: Option<PathBuf>, per_minute: u32, wants: watch::Receiver<Wants>, convert: Convert) -> Self {
        let schedule = Schedule::new(per_minute, Instant::now());
        Self { kubeconfig, convert, wants, schedule, reported: HashMap::new() }
    }

    async fn next_read(&mut self) -> Read {
        loop {
            {
                let wants = self.wants.borrow_and_update();
                self.schedule.follow(&wants, Instant::now());
                self.reported.retain(|pod, _| wants.starting.contains(pod));
            }
            let next = self.schedule.next();
            let due = async {
                let read = next?;
                sleep_until(read.at).await;
                Some(read)
            };
            tokio::select! {
                biased;
                Ok(()) = self.wants.changed() => {}
                Some(read) = due => return read,
                else => std::future::pending().await,
            }
        }
    }

    async fn report(&mut self, pod: String, events: &[Event], outlet: &Outlet) {
        let warnings: Vec<_> = events.iter().filter_map(&self.convert).collect();
        let before = self.reported.remove(&pod).unwrap_or_default();
        for (at, warning) in warnings.iter().filter(|warning| !before.contains(warning)) {
            outlet.send(*at, &pod, warning.clone()).await;
        }
        self.reported.insert(pod, warnings);
    }
}

impl Observer for Events {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let (client, server) = connect(self.kubeconfig.as_deref()).await?;
        outlet.up().await;
        loop {
            let read = self.next_read().await;
            let outcome = list(client.clone(), &server, &read).await;
            self.schedule.record(&read.pod, outcome.is_ok(), Instant::now());
            if let Some(events) = judge(outcome, outlet).await? {
                claims::look_up(&client, &read, outlet).await;
                self.report(read.pod, &events, outlet).await;
            }
        }
    }
}

/// Makes one read, for a pod that does not exist. Nothing else shows a healthy node whether Events may be read.
pub async fn try_permission(kubeconfig: Option<&Path>, outlet: &Outlet) {
    if let Ok((client, server)) = connect(kubeconfig).await {
        let read = Read { at: Instant::now(), pod: "none".into(), namespace: "default".into(), claims: Vec::new() };
        let _ = judge(list(client, &server, &read).await, outlet).await;
    }
}

async fn connect(kubeconfig: Option<&Path>) -> Result<(Client, String), Failure> {
    // The pod watch has the same trouble with the same credentials, and gives the cure.
    let unusable = |_| Failure::Absent("Events are not read until the pod watch has credentials".into());
    let mut config = cluster::credentials(kubeconfig).await.map_err(unusable)?;
    // The client's own retries would slip past the ration.
    config.default_retry = false;
    cluster::client(config).map_err(unusable)
}

/// After a refusal, only a successful read shows that the source works.
async fn judge(outcome: Result<Vec<Event>, Error>, outlet: &Outlet) -> Result<Option<Vec<Event>>, Failure> {
    match outcome {
        Ok(events) => {
            outlet.judge(Need::Permission, None).await;
            Ok(Some(events))
        }
        Err(Error::Passing(failure)) => {
            outlet.report(&failure);
            Ok(None)
        }
        Err(Error::Refused(failure)) => {
            outlet.judge(Need::Permission, Some(failure.clone())).await;
            Err(failure)
        }
    }
}

#[tracing::instrument(name = "list events", level = "debug", skip_all, fields(pod = read.pod))]
async fn list(client: Client, server: &str, read: &Read) -> Result<Vec<Event>, Error> {
    let selector = format!("involvedObject.uid={}", read.pod);
    let selection = ListParams::default().fields(&selector).limit(EVENT_LIMIT);
    let unreachable = || format!("cannot list Events at {server}: check that the API server is up and reachable");
    let status = match timeout(TIMEOUT, Api::<Event>::namespaced(client, &read.namespace).list(&selection)).await {
        Ok(Ok(list)) => return Ok(list.items),
        Ok(Err(kube::Error::Api(status))) => status,
        Ok(Err(error)) => return Err(Error::Passing(Failure::new(unreachable(), error))),
        Err(elapsed) => return Err(Error::Passing(Failure::new(unreachable(), elapsed))),
    };
    let failure = |advice| Failure::Broken { advice, cause: convert::cut(&status.message) };
    Err(match status.code {
        401 => Error::Refused(failure(format!("{server} rejects the credentials: renew the token or certificate"))),
        403 => Error::Refused(failure(format!(
            "{server} denies reading Events: grant `list` on `events` in a ClusterRole, or take `events` out of --sources"
        ))),
        429 => Error::Passing(failure(format!("{server} is shedding load: if it lasts, lower --events-per-minute"))),
        _ => Error::Passing(failure(unreachable())),
    })
}
