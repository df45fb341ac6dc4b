//! Counts each client's requests, a second at a time.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

/// Further addresses in the same second share one count.
const ADDRESS_LIMIT: usize = 64;

pub struct Rate {
    per_second: u32,
    second_began: Instant,
    /// By address, so that a flood from one place does not cost Prometheus its scrape.
    counts: HashMap<Option<IpAddr>, u32>,
}

impl Rate {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, second_began: Instant::now(), counts: HashMap::new() }
    }

    pub fn allows(&mut self, client: Option<IpAddr>) -> bool {
        if self.second_began.elapsed() >= Duration::from_secs(1) {
            self.second_began = Instant::now();
            self.counts.clear();
        }
        let client = client.filter(|_| self.counts.len() < ADDRESS_LIMIT || self.counts.contains_key(&client));
        let count = self.counts.entry(client).or_default();
        *count = count.saturating_add(1);
        *count <= self.per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_address_has_its_own_count_until_there_are_too_many() {
        let mut rate = Rate::new(2);
        let mut allows = |host: u8| rate.allows(Some([10, 0, 0, host].into()));
        assert_eq!([0, 0, 0, 1].map(&mut allows), [true, true, false, true]);
        assert!((2..64).all(&mut allows));
        assert_eq!([64, 65, 66, 1].map(&mut allows), [true, true, false, true]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!([0, 66].map(&mut allows), [true, true]);
    }
}
