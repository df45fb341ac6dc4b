//! `/api/v1/status`. Its checks reach the API server and the collector, so one answer serves for a few seconds.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::status::{Checker, Status};

const FRESH: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Checks(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    checkers: Vec<Checker>,
    latest: Option<(Instant, Status)>,
}

impl Checks {
    /// Its checks are listed before those that were added earlier.
    pub async fn add(&self, checker: Checker) {
        let mut inner = self.0.lock().await;
        inner.checkers.insert(0, checker);
        inner.latest = None;
    }

    pub(super) fn routes(self) -> Router {
        // In a task of its own, or a client that hangs up early could have the checks made without end.
        let answer = move || async move { Json(tokio::spawn(self.status()).await.ok()) };
        Router::new().route("/api/v1/status", get(answer))
    }

    async fn status(self) -> Status {
        let mut inner = self.0.lock().await;
        if let Some((_, status)) = inner.latest.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return status.clone();
        }
        let checks = join_all(inner.checkers.iter().map(|checker| checker())).await.concat();
        let status = Status { version: env!("CARGO_PKG_VERSION").into(), checks };
        inner.latest = Some((Instant::now(), status.clone()));
        status
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use futures::FutureExt;

    use super::*;
    use crate::api::status::Check;

    #[tokio::test(start_paused = true)]
    async fn many_requests_make_one_round_of_checks_every_five_seconds() {
        let (checks, rounds) = (Checks::default(), AtomicU32::new(0));
        let count = move || std::future::ready(vec![Check::ok(&rounds.fetch_add(1, Relaxed).to_string())]).boxed();
        checks.add(Box::new(count)).await;
        for round in ["0", "1"] {
            let answers = join_all((0..20).map(|_| checks.clone().status())).await;
            assert!(answers.iter().all(|status| status.checks == [Check::ok(round)]));
            tokio::time::advance(FRESH).await;
        }
    }
}
