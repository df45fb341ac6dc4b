//! Turns what CRI lists into facts, each change once.

use std::collections::{BTreeSet, HashMap};

use crate::convert;
use crate::lifecycle::fact::{ContainerStage, SandboxStage, What};
use crate::lifecycle::spec::Mount;
use crate::lifecycle::time::Time;
use crate::observe::runtime::{CONTAINER_NAME_LABEL, POD_UID_LABEL, Runtime};
use crate::observe::supervisor::{Failure, Outlet};
use crate::observe::volume_path::persistent_volume;
use crate::system::clock;
use crate::wire::cri::{Container, ContainerState, ContainerStatus, PodSandbox, PodSandboxState};

/// When, to which pod, and what.
pub type Finding = (Time, String, What);

/// What has been reported of each starting pod.
#[derive(Default)]
pub struct Survey {
    pods: HashMap<String, Reported>,
}

#[derive(Default)]
struct Reported {
    last_look: Time,
    sandboxes: HashMap<String, PodSandboxState>,
    containers: HashMap<String, ContainerState>,
}

impl Survey {
    pub fn keep_only(&mut self, starting: &BTreeSet<String>) {
        self.pods.retain(|pod, _| starting.contains(pod));
    }

    pub async fn look(&mut self, pods: &BTreeSet<String>, runtime: &Runtime, outlet: &Outlet) -> Result<(), Failure> {
        if pods.is_empty() {
            return Ok(());
        }
        let only = pods.first().filter(|_| pods.len() == 1).map(String::as_str);
        let asked = clock::now();
        let mut sandboxes = runtime.sandboxes(only).await?;
        let answered = clock::now();
        sandboxes.retain(|sandbox| pods.contains(pod_of(sandbox)));
        sandboxes.sort_by_key(|sandbox| sandbox.created_at);
        let mut containers = if sandboxes.is_empty() { Vec::new() } else { runtime.containers(only).await? };
        containers.sort_by_key(|container| container.created_at);

        for pod in pods {
            let sandboxes: Vec<_> = sandboxes.iter().filter(|sandbox| pod_of(sandbox) == pod).collect();
            let containers: Vec<_> = containers.iter().filter(|it| it.labels.get(POD_UID_LABEL) == Some(pod)).collect();
            let reported = self.pods.entry(pod.clone()).or_default();
            for (at, pod, mut what) in reported.sandbox_news(&sandboxes, &containers, answered) {
                if let What::Sandbox { id, stage: SandboxStage::Running { pid, .. } } = &mut what {
                    *pid = runtime.sandbox_pid(id).await;
                }
                outlet.send(at, &pod, what).await;
            }
            reported.last_look = asked;
            reported.containers.retain(|id, _| containers.iter().any(|container| container.id == *id));
            for container in containers {
                if reported.containers.get(&container.id) != Some(&container.state())
                    && let Some(status) = runtime.container(&container.id).await?
                {
                    let runs = status.state() == ContainerState::ContainerRunning;
                    let pid = if runs { runtime.container_pid(&status.id).await } else { None };
                    let process =
                        pid.and_then(|pid| about_container(&status, status.started_at, ContainerStage::Process(pid)));
                    for (at, pod, what) in reported.container_news(&status).into_iter().chain(process) {
                        outlet.send(at, &pod, what).await;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Reported {
    /// Both lists are oldest first. CRI has no time for a sandbox's start or stop, but whatever
    /// was made after it sets a limit, which matters when the look comes late.
    fn sandbox_news(&mut self, sandboxes: &[&PodSandbox], containers: &[&Container], now: Time) -> Vec<Finding> {
        self.sandboxes.retain(|id, _| sandboxes.iter().any(|sandbox| sandbox.id == *id));
        let mut news = Vec::new();
        for (index, sandbox) in sandboxes.iter().enumerate() {
            let before = self.sandboxes.insert(sandbox.id.clone(), sandbox.state());
            let created = Time::from_unix_nanos(sandbox.created_at);
            let replaced = sandboxes.get(index + 1).map_or(now, |next| Time::from_unix_nanos(next.created_at));
            let first_use = containers
                .iter()
                .map(|container| Time::from_unix_nanos(container.created_at))
                .find(|made| (created..replaced).contains(made));
            let ready = sandbox.state() == PodSandboxState::SandboxReady;
            // containerd dates one that it was making when it died in 1754.
            if before.is_none() && sandbox.created_at > 0 {
                news.extend(received(sandbox));
                news.push(about_sandbox(sandbox, created, SandboxStage::Created));
                if ready || first_use.is_some() {
                    let at = first_use.unwrap_or(now);
                    let slack = at.since(created.max(self.last_look));
                    news.push(about_sandbox(sandbox, at, SandboxStage::Running { slack, pid: None }));
                }
            }
            if !ready && before != Some(sandbox.state()) {
                news.push(about_sandbox(sandbox, replaced, SandboxStage::Stopped));
            }
        }
        news
    }

    fn container_news(&mut self, status: &ContainerStatus) -> Vec<Finding> {
        let before = self.containers.insert(status.id.clone(), status.state());
        let mut news = Vec::new();
        match before {
            None => news.extend(launched(status)),
            Some(ContainerState::ContainerCreated) => {
                news.extend(about_container(status, status.started_at, ContainerStage::Started));
            }
            Some(_) => {}
        }
        if status.state() == ContainerState::ContainerExited && before != Some(status.state()) {
            news.extend(exited(status));
        }
        news
    }
}

/// The UIDs of all that have a sandbox.
pub async fn pods(runtime: &Runtime) -> Result<BTreeSet<String>, Failure> {
    Ok(runtime.sandboxes(None).await?.iter().map(|sandbox| pod_of(sandbox).to_owned()).collect())
}

/// It was last found absent at `absent`, if ever.
pub fn listed(sandbox: &PodSandbox, absent: Option<Time>, now: Time) -> impl Iterator<Item = Finding> {
    let slack = now.since(absent.unwrap_or(Time::from_unix_nanos(sandbox.created_at)));
    received(sandbox).into_iter().chain([about_sandbox(sandbox, now, SandboxStage::Listed { slack })])
}

pub fn launched(status: &ContainerStatus) -> impl Iterator<Item = Finding> {
    let created = about_container(status, status.created_at, ContainerStage::Created);
    [created, mounts(status), about_container(status, status.started_at, ContainerStage::Started)].into_iter().flatten()
}

fn received(sandbox: &PodSandbox) -> Option<Finding> {
    let at = convert::rfc3339(sandbox.annotations.get(convert::CONFIG_SEEN)?)?;
    Some(about_sandbox(sandbox, at, SandboxStage::PodReceived))
}

fn mounts(status: &ContainerStatus) -> Option<Finding> {
    let pod = status.labels.get(POD_UID_LABEL)?;
    let persistent = status.mounts.iter().filter_map(|mount| {
        Some(Mount { volume: persistent_volume(&mount.host_path, pod)?.to_owned(), path: mount.container_path.clone() })
    });
    let mounts = Some(persistent.collect::<Vec<_>>()).filter(|mounts| !mounts.is_empty())?;
    about_container(status, status.created_at, ContainerStage::Mounts(mounts))
}

pub fn exited(status: &ContainerStatus) -> Option<Finding> {
    let stage = ContainerStage::Exited { code: status.exit_code, reason: convert::cut(&status.reason) };
    about_container(status, status.finished_at, stage)
}

fn pod_of(sandbox: &PodSandbox) -> &str {
    sandbox.metadata.as_ref().map_or("", |metadata| &metadata.uid)
}

fn about_sandbox(sandbox: &PodSandbox, at: Time, stage: SandboxStage) -> Finding {
    (at, pod_of(sandbox).to_owned(), What::Sandbox { id: sandbox.id.clone(), stage })
}

/// CRI gives zero for a time that has not come.
fn about_container(status: &ContainerStatus, nanos: i64, stage: ContainerStage) -> Option<Finding> {
    let (pod, name) = (status.labels.get(POD_UID_LABEL)?, status.labels.get(CONTAINER_NAME_LABEL)?);
    let what = What::Container { id: status.id.clone(), name: name.clone(), stage };
    (nanos > 0).then(|| (Time::from_unix_nanos(nanos), pod.clone(), what))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::time::Micros;

    #[test]
    fn a_late_look_dates_sandboxes_by_what_followed_them() {
        let sandbox = |id: &str, created_at, state: PodSandboxState| PodSandbox {
            id: id.into(),
            created_at,
            state: state.into(),
            ..PodSandbox::default()
        };
        let failed = sandbox("a", 1_000, PodSandboxState::SandboxNotready);
        let good = sandbox("b", 5_000, PodSandboxState::SandboxReady);
        let container = Container { created_at: 8_000, ..Container::default() };
        let mut reported = Reported::default();
        let expected = [
            about_sandbox(&failed, Time(1), SandboxStage::Created),
            about_sandbox(&failed, Time(5), SandboxStage::Stopped),
            about_sandbox(&good, Time(5), SandboxStage::Created),
            about_sandbox(&good, Time(8), SandboxStage::Running { slack: Micros(3), pid: None }),
        ];
        assert_eq!(reported.sandbox_news(&[&failed, &good], &[&container], Time(100)), expected);
        assert_eq!(reported.sandbox_news(&[&failed, &good], &[&container], Time(200)), []);
    }

    #[test]
    fn a_sandbox_with_no_time_is_only_stopped() {
        let state = PodSandboxState::SandboxNotready.into();
        let half_made = PodSandbox { created_at: -6_795_364_578_871_345_152, state, ..PodSandbox::default() };
        let news = Reported::default().sandbox_news(&[&half_made], &[], Time(100));
        assert_eq!(news, [about_sandbox(&half_made, Time(100), SandboxStage::Stopped)]);
    }

    #[test]
    fn a_container_that_failed_to_start_is_never_started() {
        let labels = [(POD_UID_LABEL.into(), "u".into()), (CONTAINER_NAME_LABEL.into(), "app".into())].into();
        let mut status = ContainerStatus { labels, created_at: 1_000, ..ContainerStatus::default() };
        let mut reported = Reported::default();
        assert!(matches!(
            reported.container_news(&status)[..],
            [(Time(1), _, What::Container { stage: ContainerStage::Created, .. })]
        ));
        status.set_state(ContainerState::ContainerExited);
        (status.finished_at, status.exit_code) = (2_000, 128);
        assert!(matches!(
            reported.container_news(&status)[..],
            [(Time(2), _, What::Container { stage: ContainerStage::Exited { code: 128, .. }, .. })]
        ));
    }
}
