//! Carries out one pod's orders. It knows how each thing is done, and never when.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Probe;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::Machine;
use super::cri_wire::{self as cri, PodSandboxState};
use super::feed::Kind;
use super::handler::{Endpoint, Target, launch_failure};
use super::manifest::Instance;
use super::node::SetUp;
use super::runtime::said;
use crate::lifecycle::driven::MINIMAL_GRACE;
use crate::lifecycle::driven::order::{Action, Answer, Event, Grace, Network, Order};
use crate::lifecycle::key;
use crate::lifecycle::spec::Check;
use crate::lifecycle::spec::PodSpec;
use crate::observe;

const DEFAULT_GRACE_SECONDS: i64 = 30;
/// Where a pod on the host's network, which has no address of its own, is reached.
const HOST_ADDRESS: &str = "127.0.0.1";

pub struct Executor<'a> {
    machine: &'a Machine,
    instance: Arc<Instance>,
    spec: Arc<PodSpec>,
    set_up: SetUp,
    events: mpsc::UnboundedSender<Event>,
    sandbox: RefCell<Sandbox>,
    /// By the name in the spec.
    images: RefCell<HashMap<String, cri::Image>>,
    /// From here on the containers share one grace period.
    terminating_since: Cell<Option<Instant>>,
}

#[derive(Clone, Default)]
struct Sandbox {
    attempt: u32,
    address: String,
}

impl<'a> Executor<'a> {
    pub fn new(
        machine: &'a Machine,
        instance: Arc<Instance>,
        spec: Arc<PodSpec>,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Self> {
        let set_up = SetUp::new(instance.clone(), machine.plugins.clone())?;
        let (sandbox, images, terminating_since) = Default::default();
        Ok(Self { machine, instance, spec, set_up, events, sandbox, images, terminating_since })
    }

    pub fn begin_termination(&self) {
        self.terminating_since.set(Some(Instant::now()));
    }

    pub async fn execute(&self, order: &Order) -> Result<Answer> {
        let runtime = &self.machine.runtime;
        match order.action {
            Action::SetUpVolume(index) => return self.set_up.volume(&self.spec.volumes[index].name).await,
            Action::PrepareClaim(index) => return self.set_up.claim(&self.spec.claims[index]).await,
            Action::RunSandbox => return self.run_sandbox(order.attempt).await,
            Action::FindImage(index) => {
                return Ok(Answer { image_present: self.image(index).await?.is_some(), ..Answer::default() });
            }
            Action::Pull(index) => return self.pull(index).await,
            Action::Create(index) => return self.in_sandbox(order, self.create(index, order)).await,
            Action::Start(_) => self.in_sandbox(order, self.start(order)).await?,
            Action::PostStart(index) => self.post_start(index, order).await?,
            Action::Probe(index, check) => self.check(index, order, check).await?,
            Action::Stop(index, grace) => self.stop(index, order, grace).await?,
            Action::Remove(_) => runtime.remove(&order.container).await.map_err(said)?,
            Action::RemoveSandbox => runtime.remove_sandbox(&order.sandbox).await.map_err(said)?,
        }
        Ok(Answer::default())
    }

    async fn run_sandbox(&self, attempt: u32) -> Result<Answer> {
        let (runtime, config) = (&self.machine.runtime, self.sandbox_config(attempt));
        let id = runtime.run_sandbox(config, self.instance.runtime_handler()).await.map_err(said)?;
        self.machine.feed.follow(Kind::Sandbox, &id, &self.events);
        let address = self.address_of(&id).await;
        if address.is_err() {
            // The engine never learns of this sandbox. If it cannot be removed now, the sweep finds it.
            let _ = runtime.remove_sandbox(&id).await;
        }
        self.sandbox.replace(Sandbox { attempt, address: address? });
        let networks = observe::networks(&self.machine.options.cni_results_root, &id);
        let networks = networks.map(|(interface, name, ready)| Network { interface, name, ready }).collect();
        Ok(Answer { id, networks, ..Answer::default() })
    }

    async fn address_of(&self, sandbox: &str) -> Result<String> {
        if self.spec.host_network {
            return Ok(HOST_ADDRESS.to_owned());
        }
        let status = self.machine.runtime.sandbox(sandbox).await.map_err(said)?;
        let address = status.and_then(|status| status.network).map(|network| network.ip);
        address.filter(|address| !address.is_empty()).context("the sandbox's network gave it no address")
    }

    /// A call may fail on a dead sandbox before the feed has told of its death.
    async fn in_sandbox<T>(&self, order: &Order, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = call.await;
        if result.is_err()
            && let Ok(status) = self.machine.runtime.sandbox(&order.sandbox).await
            && status.is_none_or(|status| status.state() != PodSandboxState::SandboxReady)
        {
            let _ = self.events.send(Event::SandboxStopped { sandbox: order.sandbox.clone() });
        }
        result
    }

    async fn image(&self, index: usize) -> Result<Option<cri::Image>> {
        let name = &self.spec.containers[index].image;
        let known = self.images.borrow().get(name).cloned();
        if known.is_some() { Ok(known) } else { self.look_up(name, name).await }
    }

    async fn look_up(&self, name: &str, reference: &str) -> Result<Option<cri::Image>> {
        let image = self.machine.runtime.image(reference).await.map_err(said)?;
        self.images.borrow_mut().extend(image.clone().map(|image| (name.to_owned(), image)));
        Ok(image)
    }

    async fn pull(&self, index: usize) -> Result<Answer> {
        let name = &self.spec.containers[index].image;
        let never = self.instance.container(index).image_pull_policy.as_deref() == Some("Never");
        ensure!(!never, "image {name:?} is not present with pull policy of Never");
        let pull = |auth| self.machine.runtime.pull(name, auth, self.current_sandbox_config());
        let mut credentials = self.instance.pull_credentials(name).into_iter();
        let mut pulled = pull(credentials.next()).await;
        while pulled.is_err()
            && let Some(next) = credentials.next()
        {
            pulled = pull(Some(next)).await;
        }
        let image = self.look_up(name, &pulled.map_err(said)?).await?.context("the image is gone after its pull")?;
        let size = (key::IMAGE_SIZE_BYTES, i64::try_from(image.size).unwrap_or(i64::MAX).into());
        Ok(Answer { image_present: true, attributes: vec![size], ..Answer::default() })
    }

    async fn create(&self, index: usize, order: &Order) -> Result<Answer> {
        let (image, address) = (self.image(index).await?.context("the image has been removed")?, self.address());
        let (mounts, devices) = (self.set_up.mounts(index, &address)?, self.set_up.cdi_devices(index));
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: order.sandbox.clone(),
            config: Some(self.instance.container_config(index, order.attempt, &image, &address, mounts, devices)?),
            sandbox_config: Some(self.current_sandbox_config()),
        };
        // The image may be the reason for a failure, so the next attempt looks for it again.
        let forget = |_: &_| drop(self.images.borrow_mut().remove(&self.spec.containers[index].image));
        let id = self.machine.runtime.create(request).await.inspect_err(forget).map_err(said)?;
        self.machine.feed.follow(Kind::Container, &id, &self.events);
        Ok(Answer { id, ..Answer::default() })
    }

    async fn start(&self, order: &Order) -> Result<()> {
        let started = self.machine.runtime.start(&order.container).await;
        started.map_err(|status| anyhow!("the container could not be started: {}", launch_failure(&status)))
    }

    async fn post_start(&self, index: usize, order: &Order) -> Result<()> {
        let hook = self.instance.container(index).lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref());
        self.target(index, order, &self.address()).hook(hook.context("there is no postStart hook")?).await
    }

    async fn check(&self, index: usize, order: &Order, check: Check) -> Result<()> {
        let mut probe = self.probe(index, check).context("there is no such probe")?.clone();
        if let Some(exec) = &mut probe.exec {
            exec.command = Some(self.instance.probe_command(index, exec)?);
        }
        self.target(index, order, &self.address()).probe(&probe).await
    }

    async fn stop(&self, index: usize, order: &Order, grace: Grace) -> Result<()> {
        let (container, period, begun) = (self.instance.container(index), self.period(index, grace), Instant::now());
        let hook = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref());
        if let Some(hook) = hook.filter(|_| !period.is_zero()) {
            let result = timeout(period, self.target(index, order, &self.address()).hook(hook)).await;
            if let Err(error) = result.unwrap_or_else(|_| Err(anyhow!("it outlasted the grace period"))) {
                tracing::warn!(pod = self.spec.name, container = container.name, "preStop failed: {error:#}");
            }
        }
        let least =
            Duration::from(self.machine.options.grace_period.map_or(MINIMAL_GRACE, |cap| MINIMAL_GRACE.min(cap)));
        let rest = period.saturating_sub(begun.elapsed()).max(least);
        self.machine.runtime.stop(&order.container, rest).await.map_err(said)
    }

    /// For the hook and SIGTERM together.
    fn period(&self, index: usize, grace: Grace) -> Duration {
        let of_pod = self.instance.manifest.pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
        let seconds = match grace {
            Grace::Minimal => Some(0),
            Grace::Pod => of_pod,
            Grace::Probe(check) => {
                self.probe(index, check).and_then(|it| it.termination_grace_period_seconds).or(of_pod)
            }
        };
        let period = Duration::from_secs(seconds.unwrap_or(DEFAULT_GRACE_SECONDS).try_into().unwrap_or(0));
        let period = self.machine.options.grace_period.map_or(period, |cap| period.min(cap.into()));
        period.saturating_sub(self.terminating_since.get().map_or(Duration::ZERO, |since| since.elapsed()))
    }

    fn probe(&self, index: usize, check: Check) -> Option<&Probe> {
        let container = self.instance.container(index);
        match check {
            Check::Startup => container.startup_probe.as_ref(),
            Check::Readiness => container.readiness_probe.as_ref(),
            Check::Liveness => container.liveness_probe.as_ref(),
        }
    }

    fn target<'t>(&'t self, index: usize, order: &'t Order, pod_ip: &'t str) -> Target<'t> {
        let endpoint = Endpoint { spec: self.instance.container(index), pod_ip };
        Target { runtime: &self.machine.runtime, id: &order.container, endpoint }
    }

    fn address(&self) -> String {
        self.sandbox.borrow().address.clone()
    }

    fn current_sandbox_config(&self) -> cri::PodSandboxConfig {
        self.sandbox_config(self.sandbox.borrow().attempt)
    }

    fn sandbox_config(&self, attempt: u32) -> cri::PodSandboxConfig {
        let mut config = self.instance.sandbox_config(attempt);
        config.linux.get_or_insert_default().cgroup_parent = self.machine.cgroup_parent.to_owned();
        config
    }
}
