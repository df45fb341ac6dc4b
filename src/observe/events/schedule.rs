//! Whose Events to read, and when. Each read reaches etcd, so reads are rationed for each pod and for the node.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::lifecycle::wants::Wants;

const BURST: u32 = 10;
/// The least time between two reads for one pod, and the first pause after an error.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Schedule {
    /// Pods stay while they are starting, so that passing in and out of trouble earns no extra reads.
    pods: BTreeMap<String, Pod>,
    /// The time in which the node earns one read.
    refill: Duration,
    /// When the token bucket will be full again.
    full: Instant,
    /// No read is made before this, after an error.
    resume: Instant,
    error_pause: Duration,
}

struct Pod {
    namespace: String,
    claims: Vec<String>,
    /// Unset while it is not troubled.
    failures: Option<u32>,
    due: Instant,
    earliest: Instant,
    pause: Duration,
}

pub struct Read {
    pub at: Instant,
    pub pod: String,
    pub namespace: String,
    pub claims: Vec<String>,
}

impl Schedule {
    pub fn new(reads_per_minute: u32, now: Instant) -> Self {
        let refill = Duration::from_secs(60) / reads_per_minute;
        Self { pods: BTreeMap::new(), refill, full: now, resume: now, error_pause: SHORTEST_PAUSE }
    }

    pub fn follow(&mut self, wants: &Wants, now: Instant) {
        self.pods.retain(|uid, pod| {
            pod.failures = pod.failures.filter(|_| wants.troubled.contains_key(uid));
            wants.starting.contains(uid)
        });
        for (uid, troubled) in &wants.troubled {
            // The kubelet needs a moment to post its Event, and one fault may trouble many nodes at once.
            let soon = now + Duration::from_millis(rand::random_range(300..800));
            let pod = self.pods.entry(uid.clone()).or_insert_with(|| Pod {
                namespace: troubled.namespace.clone(),
                claims: Vec::new(),
                failures: None,
                due: soon,
                earliest: now,
                pause: SHORTEST_PAUSE,
            });
            pod.claims.clone_from(&troubled.claims);
            match pod.failures.replace(troubled.failures) {
                None => pod.due = soon.max(pod.earliest),
                Some(before) if troubled.failures > before => pod.due = pod.due.min(soon.max(pod.earliest)),
                Some(_) => {}
            }
        }
    }

    /// The pod that has been due for longest goes first, so that none can starve another.
    pub fn next(&self) -> Option<Read> {
        let (uid, pod) = self.pods.iter().filter(|(_, pod)| pod.failures.is_some()).min_by_key(|(_, pod)| pod.due)?;
        let token = self.full.checked_sub(self.refill * (BURST - 1)).unwrap_or(pod.due);
        let (namespace, claims) = (pod.namespace.clone(), pod.claims.clone());
        Some(Read { at: pod.due.max(token).max(self.resume), pod: uid.clone(), namespace, claims })
    }

    pub fn record(&mut self, uid: &str, succeeded: bool, now: Instant) {
        self.full = self.full.max(now) + self.refill;
        if let Some(pod) = self.pods.get_mut(uid) {
            pod.earliest = now + SHORTEST_PAUSE;
            pod.due = now + back_off(&mut pod.pause).max(SHORTEST_PAUSE);
        }
        if succeeded {
            self.error_pause = SHORTEST_PAUSE;
        } else {
            self.resume = now + back_off(&mut self.error_pause);
        }
    }
}

/// The pause to take now, with jitter. The next will be twice as long.
fn back_off(pause: &mut Duration) -> Duration {
    let taken = pause.mul_f64(rand::random_range(0.8..1.0));
    *pause = (*pause * 2).min(LONGEST_PAUSE);
    taken
}
