//! `/healthz` and `/readyz`. They judge the engine's loop alone: restarting the agent mends no source.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::Instant;

pub const PATHS: [&str; 2] = ["/healthz", "/readyz"];
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Health {
    last_beat: watch::Sender<Instant>,
}

impl Default for Health {
    fn default() -> Self {
        Self { last_beat: watch::Sender::new(Instant::now()) }
    }
}

impl Health {
    /// The engine's loop calls this at least every five seconds.
    pub fn beat(&self) {
        self.last_beat.send_replace(Instant::now());
    }

    pub(super) fn routes(self) -> Router {
        let probe = get(move || async move { self.verdict() });
        PATHS.iter().fold(Router::new(), |routes, path| routes.route(path, probe.clone()))
    }

    fn verdict(&self) -> (StatusCode, String) {
        let silence = self.last_beat.borrow().elapsed();
        if silence < SILENCE_LIMIT {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, format!("the engine has not run for {} s\n", silence.as_secs()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn fails_after_thirty_silent_seconds_and_recovers() {
        let health = Health::default();
        tokio::time::advance(Duration::from_secs(29)).await;
        assert_eq!(health.verdict().0, StatusCode::OK);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(health.verdict().0, StatusCode::SERVICE_UNAVAILABLE);
        health.clone().beat();
        assert_eq!(health.verdict().0, StatusCode::OK);
    }
}
