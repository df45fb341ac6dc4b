//! The runtime over CRI. Beside containerd's events it only fills in what they lack; without them
//! it polls, and only while a pod is starting.

mod images;
mod survey;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::images::Images;
use self::survey::Survey;
use super::backoff::Backoff;
use super::runtime::{Runtime, soon};
use super::supervisor::{Failure, Observer, Outlet};
use crate::convert;
use crate::lifecycle::fact::What;
use crate::lifecycle::wants::Wants;
use crate::system::{batching, clock};
use crate::wire::cri::{ContainerState, ContainerStatus};

/// A change is one in what the engine wants or in what the runtime lists.
const POLL: Backoff = Backoff { fastest: Duration::from_millis(100), slowest: Duration::from_secs(1), divisor: 50 };
/// Once that is at its slowest. Containers carry their own times, and the end of a startup brings a last look.
const STUCK_POLL: Duration = Duration::from_secs(5);
/// With no event stream to break, only a call can show that an idle runtime has gone.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// CRI learns of a start or an exit a little after containerd announces it, or seconds after on a busy node.
const PATIENCE: Duration = Duration::from_secs(8);
const CONCURRENT_QUESTIONS: usize = 64;

/// What containerd's events leave open about a sandbox or a container, by its id.
#[derive(Debug, PartialEq, Eq)]
pub enum Question {
    WhenListed(String),
    HowStarted(String),
    WhyExited(String),
}

pub struct Cri {
    socket: Option<PathBuf>,
    questions: mpsc::Receiver<Question>,
    poller: Poller,
}

struct Poller {
    wants: watch::Receiver<Wants>,
    events_up: watch::Receiver<Option<bool>>,
    survey: Survey,
    images: Images,
}

impl Cri {
    pub fn new(
        socket: Option<PathBuf>,
        wants: watch::Receiver<Wants>,
        events_up: watch::Receiver<Option<bool>>,
        questions: mpsc::Receiver<Question>,
    ) -> Self {
        let poller = Poller { wants, events_up, survey: Survey::default(), images: Images::default() };
        Self { socket, questions, poller }
    }
}

impl Observer for Cri {
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);

    async fn observe(&mut self, outlet: &Outlet) -> Result<Infallible, Failure> {
        let runtime = &Runtime::connect(self.socket.as_deref()).await?;
        outlet.up().await;
        let batched = &runtime.batched();
        let answering = futures::stream::poll_fn(|context| self.questions.poll_recv(context))
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_QUESTIONS, |question| answer(question, batched, outlet).boxed())
            .boxed();
        let ((), never) = tokio::try_join!(answering, self.poller.run(runtime, outlet))?;
        Ok(never)
    }
}

impl Poller {
    async fn run(&mut self, runtime: &Runtime, outlet: &Outlet) -> Result<Infallible, Failure> {
        // The pods that are older than the event stream, and have not been looked up. Unset until it is up.
        let mut unheard: Option<BTreeSet<String>> = None;
        let (mut last_change, mut polling) = (Instant::now(), false);
        loop {
            let began = Instant::now();
            let (wants, sent) = (self.wants.borrow_and_update().clone(), outlet.sent());
            let streaming = *self.events_up.borrow_and_update() == Some(true);
            let followed = &wants.starting | &wants.stopping;
            self.survey.keep_only(&followed);
            // Each time, so that a recording which begins later has it too.
            if !std::mem::replace(&mut polling, !streaming && !followed.is_empty()) && polling {
                outlet.send(clock::now(), "", What::Runtime(convert::cut(&runtime.name))).await;
            }
            if streaming {
                self.images = Images::default();
                let unheard = match &mut unheard {
                    Some(unheard) => unheard,
                    unset => unset.insert(survey::pods(runtime).await?),
                };
                let due = unheard.extract_if(.., |pod| wants.starting.contains(pod)).collect();
                self.survey.look(&due, runtime, outlet).await?;
            } else {
                self.images.look(&wants.images, runtime, outlet).await?;
                self.survey.look(&followed, runtime, outlet).await?;
                if wants != Wants::default() {
                    if outlet.sent() != sent {
                        last_change = began;
                    }
                    let quiet = began - last_change;
                    let pause = if quiet > POLL.slowest * POLL.divisor { STUCK_POLL } else { POLL.pause(quiet) };
                    tokio::select! {
                        Ok(()) = self.wants.changed() => last_change = Instant::now(),
                        () = sleep_until(batching::next_poll(began, pause)) => {}
                    }
                    sleep_until(began + POLL.fastest).await;
                    unheard = None;
                    continue;
                }
            }
            tokio::select! {
                Ok(()) = self.wants.changed() => {}
                Ok(()) = self.events_up.changed() => {
                    unheard = None;
                    runtime.version().await?;
                }
                () = sleep_until(began + HEARTBEAT) => {
                    if !streaming {
                        runtime.version().await?;
                    }
                }
            }
            last_change = Instant::now();
        }
    }
}

/// The answers may come in batches: a container's status has its own times, and a listing is only a limit.
async fn answer(question: Question, runtime: &Runtime, outlet: &Outlet) -> Result<(), Failure> {
    let findings: Vec<_> = match &question {
        Question::WhenListed(id) => {
            let found = soon(PATIENCE, || runtime.sandbox(id)).await?;
            found.iter().flat_map(|(sandbox, absent)| survey::listed(sandbox, *absent, clock::now())).collect()
        }
        Question::HowStarted(id) => once(runtime, id, |state| state != ContainerState::ContainerCreated)
            .await?
            .iter()
            .flat_map(survey::launched)
            .collect(),
        Question::WhyExited(id) => once(runtime, id, |state| state == ContainerState::ContainerExited)
            .await?
            .iter()
            .flat_map(survey::exited)
            .collect(),
    };
    for (at, pod, what) in findings {
        outlet.send(at, &pod, what).await;
    }
    Ok(())
}

/// The container's status, once it has got that far.
async fn once(
    runtime: &Runtime,
    id: &str,
    reached: fn(ContainerState) -> bool,
) -> Result<Option<ContainerStatus>, Failure> {
    let ask = || async { Ok(runtime.container(id).await?.filter(|status| reached(status.state()))) };
    Ok(soon(PATIENCE, ask).await?.map(|(status, _)| status))
}
