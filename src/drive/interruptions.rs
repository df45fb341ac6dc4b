//! Counts Ctrl-C, SIGTERM and hang-ups: the first ends the startups, the second the grace periods, the third the process.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Interruptions(watch::Sender<u32>);

impl Interruptions {
    pub fn catch() -> std::io::Result<Self> {
        let count = watch::Sender::new(0);
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let (mut signals, count) = (signal(kind)?, count.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    count.send_modify(|count| *count += 1);
                }
            });
        }
        Ok(Self(count))
    }

    pub fn any(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn reach(&self, count: u32) {
        // It holds a sender itself, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|seen| *seen >= count).await;
    }
}
