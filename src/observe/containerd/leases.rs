//! No event marks the beginning of a pull, but a pull holds a lease, which can be listed while it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::{in_namespace, is_runtime_id, time};
use crate::lifecycle::fact::What;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::wants::Wants;
use crate::observe::backoff::Backoff;
use crate::observe::runtime::Runtime;
use crate::observe::supervisor::{Failure, Outlet};
use crate::system::{batching, clock};
use crate::wire::containerd::leases::leases_client::LeasesClient;
use crate::wire::containerd::leases::{Lease, ListRequest};

const EXPIRY_LABEL: &str = "containerd.io/gc.expire";
/// A change is one in the wanted images or in the leases.
const POLL: Backoff = Backoff { fastest: Duration::from_millis(100), slowest: Duration::from_secs(1), divisor: 50 };
/// With no new lease this soon after the last has gone, what is wanted is in back-off and not in a queue.
const NEXT_IN_QUEUE: Micros = Micros::seconds(2);
/// A lease that is this old when first listed is taken for a leaked one.
const TOO_OLD: Micros = Micros::seconds(600);
/// A lease this old is no reason to go on polling.
const LEAKED: Micros = Micros::seconds(3600);

pub struct Leases {
    wants: watch::Receiver<Wants>,
    tracker: Tracker,
}

#[derive(Default)]
struct Tracker {
    wanted: BTreeSet<String>,
    /// When each reported lease was made.
    held: BTreeMap<String, Time>,
    last_listed: Time,
    /// When the wanted images last changed, and when the leases did.
    last_want: Time,
    last_news: Time,
}

impl Leases {
    pub fn new(wants: watch::Receiver<Wants>) -> Self {
        Self { wants, tracker: Tracker::default() }
    }

    /// Lists while a pull is due or under way, and after each delay that `nudges` delivers.
    pub async fn follow(
        &mut self,
        mut nudges: mpsc::Receiver<Duration>,
        runtime: &Runtime,
        outlet: &Outlet,
    ) -> Result<Infallible, Failure> {
        let mut listed = Instant::now();
        loop {
            let now = clock::now();
            self.tracker.want(&self.wants.borrow_and_update().images, now);
            let period = self.tracker.period(now);
            tokio::select! {
                Ok(()) = self.wants.changed() => continue,
                Some(delay) = nudges.recv() => sleep(delay).await,
                () = sleep_until(batching::next_poll(listed, period.unwrap_or_default())), if period.is_some() => {}
                else => return std::future::pending().await,
            }
            listed = Instant::now();
            self.list(runtime, outlet).await?;
        }
    }

    pub async fn list(&mut self, runtime: &Runtime, outlet: &Outlet) -> Result<(), Failure> {
        let mut client = LeasesClient::new(runtime.channel.clone());
        let asked = clock::now();
        let reply = runtime.call("Leases.List", client.list(in_namespace(ListRequest {}))).await?;
        for (at, what) in self.tracker.news(reply.leases, asked, clock::now()) {
            outlet.send(at, "", what).await;
        }
        Ok(())
    }
}

impl Tracker {
    fn want(&mut self, images: &BTreeSet<String>, now: Time) {
        if self.wanted != *images {
            self.wanted.clone_from(images);
            self.last_want = now;
        }
    }

    fn period(&self, now: Time) -> Option<Duration> {
        let needed = !self.wanted.is_empty() || self.held.values().any(|made| now.since(*made) < LEAKED);
        let pulls_go_on = !self.held.is_empty() || now.since(self.last_news) < NEXT_IN_QUEUE;
        let last_change = if pulls_go_on { self.last_want.max(self.last_news) } else { self.last_want };
        needed.then(|| POLL.pause(now.since(last_change).into()))
    }

    fn news(&mut self, leases: Vec<Lease>, asked: Time, answered: Time) -> Vec<(Time, What)> {
        let last_listed = std::mem::replace(&mut self.last_listed, asked);
        let gone = self.held.extract_if(.., |id, _| leases.iter().all(|lease| lease.id != *id));
        let mut news: Vec<_> = gone.map(|(id, _)| (answered, What::LeaseGone { id, last_listed })).collect();
        for Lease { id, created_at, labels } in leases {
            let made = time(created_at.unwrap_or_default());
            let like_a_pull = labels.contains_key(EXPIRY_LABEL) && !is_runtime_id(&id);
            if like_a_pull && asked.since(made) < TOO_OLD && self.held.insert(id.clone(), made).is_none() {
                news.push((made, What::LeaseMade { id }));
            }
        }
        if !news.is_empty() {
            self.last_news = answered;
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Time {
        Time(0) + Micros::seconds(seconds)
    }

    fn lease(id: &str, seconds: i64) -> Lease {
        let created_at = Some(prost_types::Timestamp { seconds, nanos: 0 });
        Lease { id: id.into(), created_at, labels: [(EXPIRY_LABEL.into(), String::new())].into() }
    }

    #[test]
    fn only_a_pulls_lease_is_reported_and_only_once() {
        let permanent = Lease { labels: [].into(), ..lease("permanent", 999) };
        let leases = vec![lease("pull", 999), lease("leaked", 1), lease(&"a".repeat(64), 999), permanent];
        let mut tracker = Tracker::default();
        assert_eq!(
            tracker.news(leases.clone(), at(1000), at(1000)),
            [(at(999), What::LeaseMade { id: "pull".into() })]
        );
        assert_eq!(tracker.news(leases, at(1001), at(1002)), []);
        let gone = What::LeaseGone { id: "pull".into(), last_listed: at(1001) };
        assert_eq!(tracker.news(Vec::new(), at(1003), at(1004)), [(at(1004), gone)]);
    }

    #[test]
    fn polling_slows_and_stops() {
        let mut tracker = Tracker::default();
        assert_eq!(tracker.period(at(0)), None);
        tracker.news(vec![lease("leaked", 0)], at(0), at(0));
        assert_eq!([1, 200, 4000].map(|now| tracker.period(at(now))), [Some(POLL.fastest), Some(POLL.slowest), None]);
        assert_eq!(tracker.period(at(20)), Some(Duration::from_millis(400)));
        tracker.want(&["app:1".into()].into(), at(5000));
        assert_eq!([5001, 9000].map(|now| tracker.period(at(now))), [Some(POLL.fastest), Some(POLL.slowest)]);
        tracker.news(Vec::new(), at(9000), at(9000));
        assert_eq!([9001, 9003].map(|now| tracker.period(at(now))), [Some(POLL.fastest), Some(POLL.slowest)]);
    }
}
