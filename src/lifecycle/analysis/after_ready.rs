//! A pod that was Ready for a moment, and then crashed.

use super::{ADVICE_LIMIT, failures, findings, remedies, words};
use crate::lifecycle::code;
use crate::lifecycle::evidence::{Ended, Evidence};
use crate::lifecycle::operation::ExitCause;
use crate::lifecycle::rules::exits::{AfterExit, after_exit};
use crate::lifecycle::spec::Role;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::Micros;
use crate::lifecycle::trace::Finding;

/// A crash within this long of Ready is a part of the startup's story.
pub const PROBATION: Micros = Micros::seconds(60);

/// The startup with the crash among its findings, if there has been one.
pub fn amend(startup: &Startup, pod: &Evidence) -> Option<Startup> {
    let (index, exit) = first_crash(startup, pod)?;
    let (spec, mut amended) = (&startup.subject.spec, startup.clone());
    let (container, time) = (&spec.containers[index], exit.at.best.since(startup.as_of));
    let (name, after, code) = (&container.name, words::seconds(time), words::exit_code(Some(exit.code)));
    let summary = format!("The pod did not stay Ready: {after} s later, {name} ended with {code}");
    let mut late = vec![Finding::new(code::CRASHED_AFTER_READY, name, time, summary)];
    if ExitCause::of(&exit.reason) == ExitCause::OutOfMemory
        && startup.findings.iter().all(|it| it.code != code::OUT_OF_MEMORY)
    {
        let summary = failures::out_of_memory(Some(container), 1, Some(Some(exit.code)));
        late.insert(0, Finding::new(code::OUT_OF_MEMORY, name, time, summary));
        amended.advice.splice(..0, remedies::more_memory(spec, index));
    }
    // A cause that was known before Ready, such as a memory kill, most likely explains this crash too.
    let causes = [code::OUT_OF_MEMORY, code::LIVENESS_KILL, code::CRASH_LOOP];
    let place = amended.findings.iter().take_while(|it| it.subject == *name && causes.contains(&it.code)).count();
    amended.findings.splice(place..place, late.into_iter().map(|it| Finding { after_the_end: true, ..it }));
    amended.findings.truncate(findings::MOST);
    amended.advice.truncate(ADVICE_LIMIT);
    Some(amended)
}

/// Only an exit that a status has shown counts. The runtime tells of a kill before the API tells of the deletion,
/// the eviction or the lost sandbox that explains it.
fn first_crash<'a>(startup: &Startup, pod: &'a Evidence) -> Option<(usize, &'a Ended)> {
    let (spec, status) = (&startup.subject.spec, &pod.status);
    let stopped = status.finished.as_ref().is_some_and(|end| end.succeeded || !end.reason.is_empty());
    let lost = status.sandbox_losses.all().iter().any(|loss| loss.began > startup.as_of);
    if stopped || lost || status.deleted.is_some() {
        return None;
    }
    let crashes = spec.containers.iter().enumerate().filter_map(|(index, container)| {
        let mut instances = pod.containers.get(&container.name)?.instances.all().iter().map(|it| &it.seen);
        let instance = instances.find(|it| it.exit.as_ref().is_some_and(|exit| exit.at.best > startup.as_of))?;
        let exit = instance.exit.as_ref().filter(|exit| exit.at.best.since(startup.as_of) <= PROBATION)?;
        // The kubelet stops a sidecar when a Job is done, so only a restart shows that one crashed.
        let crashed = match container.role {
            Role::Regular => exit.code != 0 || after_exit(spec, container, Some(0)) != AfterExit::Stay,
            Role::Sidecar => instances.next().is_some(),
            Role::Init => false,
        };
        (crashed && instance.shown_exited.is_some()).then_some((index, exit))
    });
    crashes.min_by_key(|(_, exit)| exit.at.best)
}
