//! Why a rollout is slow or stuck, and what would shorten it.

use std::cmp::Reverse;

use super::path::Path;
use super::pod::Pod;
use super::scheduling;
use crate::lifecycle::analysis::stopping::handle_sigterm;
use crate::lifecycle::analysis::words;
use crate::lifecycle::object::{DEPLOYMENT, Kill, Strategy};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::rules::{controllers, delays};
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::{Advice, Edit, Finding, Saving};
use crate::lifecycle::{code, key, kind, reason};

/// What costs a rollout less than this, or less than a tenth of it, needs no explaining.
const NOTABLE: Micros = Micros::seconds(3);
/// A pod that is still not Ready after this long, with no reason in its status, is named.
const SLOW_POD: Micros = Micros::seconds(30);
/// Up to this many pods can all be surged at once. For more, the advice is half of them.
const FEW_PODS: u32 = 4;

/// An old pod on the critical path that was killed at the end of its grace period.
struct Killed<'a> {
    kill: &'a Kill,
    grace: Micros,
    share: Micros,
    /// Its hook may have used the time up.
    by_its_hook: bool,
    /// How much sooner it would have stopped, had it exited on SIGTERM. The most, if its hook's length is unknown.
    saving: Micros,
}

impl Path<'_> {
    fn critical(&self, kind: &str) -> impl Iterator<Item = (usize, &Operation)> {
        self.operations.iter().enumerate().filter(move |(_, it)| it.kind == kind && it.whole_share() > Micros::ZERO)
    }

    fn time_in(&self, kind: &str) -> Micros {
        self.critical(kind).map(|(_, operation)| operation.whole_share()).sum()
    }

    pub fn waves(&self) -> u32 {
        self.critical(kind::POD_STARTUP).count() as u32
    }

    fn is_notable(&self, time: Micros) -> bool {
        time >= NOTABLE && time.times(10) >= self.until.since(self.from)
    }

    fn killed(&self) -> Vec<Killed<'_>> {
        let killed = |(index, operation): (usize, &Operation)| {
            let (pod, share) = (self.pods[index], operation.critical);
            let (deleted, grace) = pod.deleted.filter(|(_, grace)| *grace > Micros::ZERO)?;
            let deadline = deleted.best + grace.max(delays::MINIMAL_GRACE);
            let in_time = pod.latest.kills.iter().filter(|kill| kill.at + Micros::SECOND >= deadline);
            let kill = in_time.min_by_key(|kill| kill.at)?;
            let overran =
                kill.hook.map_or(kill.at > deadline + Micros::SECOND, |hook| hook > Micros::ZERO && hook >= grace);
            let others = kill.others_exited.map_or(Time::MIN, |second| second + Micros::millis(250));
            let saving = deadline.since(others.max(deleted.best + kill.hook.unwrap_or_default())).min(share);
            Some(Killed { kill, grace, share, by_its_hook: overran, saving })
        };
        self.critical(kind::POD_TERMINATION).filter_map(killed).collect()
    }

    /// What it is waiting for, in words.
    pub fn waiting_for(&self) -> String {
        let Some((index, holder)) = self.holder.map(|index| (index, &self.operations[index])) else {
            return "Waiting for its controller".into();
        };
        let name = &holder.subject;
        match &*holder.kind {
            kind::POD_STARTUP if self.pods[index].bound.is_some() => format!("Waiting for pod {name} to be Ready"),
            kind::POD_STARTUP => {
                let stopping = self.operations.iter().filter(|it| it.kind == kind::POD_TERMINATION && it.end.is_none());
                let meanwhile = match stopping.map(|it| &*it.subject).collect::<Vec<_>>()[..] {
                    [] => String::new(),
                    [one] => format!(", while the old pod {one} stops"),
                    ref several => format!(", while {} old pods stop", several.len()),
                };
                format!("Waiting for a node for pod {name} ({}){meanwhile}", self.pods[index].reason())
            }
            kind::WAIT_MIN_READY => format!("Waiting for pod {name} to have been Ready for minReadySeconds"),
            kind::POD_TERMINATION => format!("Waiting for the old pod {name} to stop"),
            kind::WAIT_CREATE => "Waiting for the API server to accept a new pod".into(),
            _ => "Waiting to be resumed".into(),
        }
    }

    /// What still holds it up leads, and then what cost it most.
    pub fn findings(&self) -> Vec<Finding> {
        let holder = self.holder.map(|index| (index, &self.operations[index]));
        let standing = holder.and_then(|(index, holder)| match &*holder.kind {
            kind::POD_STARTUP => self.of_a_pod(self.pods[index], holder),
            kind::WAIT_CREATE => self.refused(),
            kind::WAIT_PAUSED => self.paused(),
            _ => None,
        });
        let scheduling = self.critical(kind::POD_STARTUP).flat_map(|(_, startup)| &startup.parts);
        let scheduling: Vec<_> = scheduling.filter(|part| part.whole_share() > Micros::ZERO).cloned().collect();
        let mut found = scheduling::findings("New pods", &scheduling, self.until, false);
        found.extend(
            [self.stopping(), self.refused(), self.min_ready(), self.paused(), self.serial()].into_iter().flatten(),
        );
        found.retain(|it| self.is_notable(it.time) && standing.as_ref().is_none_or(|first| first.code != it.code));
        found.sort_by_key(|finding| Reverse(finding.time));
        standing.into_iter().chain(found).collect()
    }

    fn of_a_pod(&self, pod: &Pod, startup: &Operation) -> Option<Finding> {
        let name = &pod.latest.name;
        let Some(bound) = pod.bound else {
            return scheduling::findings(&format!("Pod {name}"), &startup.parts, self.until, true).into_iter().next();
        };
        let time = self.until.since(bound.best);
        let waited = format!("Pod {name} is not Ready after {} s on its node", words::seconds(time));
        let Some((container, failure)) = &pod.latest.failing else {
            return (time >= SLOW_POD).then(|| Finding::new(code::POD_NOT_READY, name, time, waited));
        };
        let code = match &*failure.reason {
            "CrashLoopBackOff" => code::CRASH_LOOP,
            "CreateContainerConfigError" => reason::CONFIG_INVALID,
            word if word.contains("Image") => reason::classify(kind::PULL, &failure.message),
            _ => code::POD_NOT_READY,
        };
        let summary = format!("{waited}: {container} is in {}. {}", failure.reason, failure.message);
        Some(Finding::new(code, name, time, summary.trim_end_matches(['.', ' ']).to_owned()))
    }

    fn stopping(&self) -> Option<Finding> {
        let (time, killed) = (self.time_in(kind::POD_TERMINATION), self.killed());
        let spent = format!("{} of {} s went to stopping old pods", words::seconds(time), self.whole());
        let mostly_killed = killed.iter().map(|it| it.share).sum::<Micros>().times(2) >= time;
        let Some(Killed { kill: Kill { container, .. }, grace, by_its_hook, .. }) =
            killed.first().filter(|_| mostly_killed)
        else {
            return Some(Finding::new(code::SLOW_TERMINATION, "", time, spent));
        };
        let (often, grace) = (words::times(killed.len() as u32), grace.as_seconds());
        let (code, why) = match by_its_hook {
            true => {
                (code::GRACE_PERIOD_EXCEEDED, format!("The preStop hook of {container} left it no time to exit, so it"))
            }
            false => (code::SIGTERM_IGNORED, format!("{container} did not exit after SIGTERM, and")),
        };
        let summary = format!("{spent}. {why} was killed at the end of the grace period of {grace} s, {often}");
        Some(Finding::new(code, container, time, summary))
    }

    fn whole(&self) -> String {
        words::seconds(self.until.since(self.from))
    }

    fn refused(&self) -> Option<Finding> {
        let (time, (_, last)) = (self.time_in(kind::WAIT_CREATE), self.critical(kind::WAIT_CREATE).last()?);
        let text = |key| last.attribute(key).map(ToString::to_string).unwrap_or_default();
        let summary = format!(
            "No pod could be created for {} s, with the controller's back-off: {}",
            words::seconds(time),
            text(key::REFUSAL_MESSAGE)
        );
        Some(Finding::new(code::CREATE_REFUSED, &text(key::REFUSAL_REASON), time, summary))
    }

    fn min_ready(&self) -> Option<Finding> {
        let (time, count) = (self.time_in(kind::WAIT_MIN_READY), self.critical(kind::WAIT_MIN_READY).count() as u32);
        let (spent, each, often) = (words::seconds(time), self.object.min_ready.as_seconds(), words::times(count));
        let summary = format!("{spent} of {} s went to minReadySeconds: {each} s, {often}", self.whole());
        Some(Finding::new(code::MIN_READY, "", time, summary))
    }

    fn paused(&self) -> Option<Finding> {
        let time = self.time_in(kind::WAIT_PAUSED);
        let summary = format!("The rollout was paused for {} s. kubectl rollout resume goes on", words::seconds(time));
        Some(Finding::new(code::ROLLOUT_PAUSED, "", time, summary))
    }

    /// Its time is that of the later waves' startups, as other findings stand for their stops and waits.
    fn serial(&self) -> Option<Finding> {
        let (waves, batch) = (self.waves(), controllers::batch(self.object));
        let starting: Micros = self.critical(kind::POD_STARTUP).map(|(_, startup)| startup.critical).sum();
        let time = Micros(starting.0 / i64::from(waves.max(1))).times(i64::from(waves) - 1);
        let summary = format!(
            "Its {} pods were started {batch} at a time, in {waves} waves, so each delay of a pod counted {}",
            self.object.desired,
            words::times(waves)
        );
        (waves >= 3 && batch < self.object.desired).then(|| Finding::new(code::SERIAL_ROLLOUT, "", time, summary))
    }

    /// The largest saving first.
    pub fn advice(&self) -> Vec<Advice> {
        let mut all: Vec<_> =
            [self.handle_sigterm(), self.no_min_ready(), self.more_surge()].into_iter().flatten().collect();
        all.retain(|advice| advice.saving.is_some_and(|saving| self.is_notable(saving.estimate)));
        all.sort_by_key(|advice| Reverse(advice.saving.map(|saving| saving.estimate)));
        all
    }

    fn handle_sigterm(&self) -> Option<Advice> {
        let killed: Vec<_> = self.killed().into_iter().filter(|it| !it.by_its_hook).collect();
        let (first, most) = (killed.first()?, killed.iter().map(|it| it.saving).sum());
        let unknown_hook = Saving { estimate: most, low: Micros::ZERO, high: most };
        let saving = if first.kill.hook.is_some() { self.around(most) } else { unknown_hook };
        Some(Advice { saving: Some(saving), ..handle_sigterm(&[&first.kill.container], "spec.template.spec".into()) })
    }

    /// Each wave falls differently among the kubelet's relists and probes. Over several that partly evens out.
    fn around(&self, estimate: Micros) -> Saving {
        let margin = Micros::millis(600).times(self.waves().into()).max(delays::RELIST);
        let usual = Saving::around(estimate);
        Saving { estimate, low: usual.low.min(estimate - margin), high: usual.high.max(estimate + margin) }
    }

    fn no_min_ready(&self) -> Option<Advice> {
        let summary = format!("Lower minReadySeconds from {} to 0", self.object.min_ready.as_seconds());
        let advice = Advice::new("min_ready", "", "spec.minReadySeconds".into(), summary).with_caution(
            "a new pod that crashes soon after it is Ready no longer halts the rollout, and a load balancer gets less \
             time to take it up",
        );
        let edit = Edit::Workload { path: "spec.minReadySeconds", value: 0.into() };
        Some(Advice { saving: Some(self.around(self.time_in(kind::WAIT_MIN_READY))), edit: Some(edit), ..advice })
    }

    /// Only where every new pod found room at once: more pods would not fit where fewer had to wait.
    fn more_surge(&self) -> Option<Advice> {
        let (object, waves) = (self.object, self.waves());
        let Strategy::Rolling { unavailable, .. } = object.strategy else { return None };
        let had_room =
            self.pods.iter().all(|pod| pod.refusals.is_empty()) && self.critical(kind::WAIT_CREATE).next().is_none();
        let replaces = self.operations.iter().any(|it| it.kind == kind::POD_TERMINATION);
        let (surge, share) =
            if object.desired <= FEW_PODS { (object.desired, "100%") } else { (object.desired.div_ceil(2), "50%") };
        let fewer = object.desired.div_ceil(surge.saturating_add(unavailable).max(1));
        if object.workload.kind != DEPLOYMENT || object.exclusive || !had_room || !replaces || fewer >= waves {
            return None;
        }
        // The waves that stay are taken to be like the first, which pulls the image.
        let mut begins: Vec<Time> = self.critical(kind::POD_STARTUP).map(|(_, startup)| startup.start.best).collect();
        begins.sort();
        let saving = self.around(self.until.since(*begins.get(fewer as usize)?) - self.time_in(kind::WAIT_PAUSED));
        // More pods that start side by side are each slower, by up to half.
        let crowding = Micros(begins[fewer as usize].since(self.from).0 / 2);
        let summary = format!("Raise maxSurge to {share}, so that the pods start in {fewer} waves and not {waves}")
            .replace(" 1 waves", " 1 wave");
        let path = "spec.strategy.rollingUpdate.maxSurge";
        let advice = Advice::new("max_surge", "", path.into(), summary).with_caution(&format!(
            "the cluster and the quota need room for {surge} more pods during a rollout, and a bad version reaches more \
             of them before it is stopped"
        ));
        let saving = Saving { low: saving.low.min(saving.estimate - crowding), ..saving };
        Some(Advice { saving: Some(saving), edit: Some(Edit::Workload { path, value: share.into() }), ..advice })
    }
}
