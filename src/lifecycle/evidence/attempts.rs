//! A bounded list of attempts: the first few, the last few, and a count of those between.

use crate::lifecycle::time::Time;

const FIRST: usize = 3;
const LAST: usize = 5;

#[derive(Debug)]
pub struct Attempts<K, V> {
    /// Sorted by `began`.
    kept: Vec<Attempt<K, V>>,
    /// When the latest attempt that was let go began.
    omitted_until: Time,
}

#[derive(Debug)]
pub struct Attempt<K, V> {
    pub key: K,
    /// Its earliest sign.
    pub began: Time,
    /// 1, plus the attempts that followed it and were let go.
    pub count: u32,
    pub seen: V,
}

impl<K, V> Default for Attempts<K, V> {
    fn default() -> Self {
        Self { kept: Vec::new(), omitted_until: Time::MIN }
    }
}

impl<K: Ord, V: Default> Attempts<K, V> {
    /// Notes a sign of an attempt, unless it is of one that was let go.
    pub fn note<Q>(&mut self, key: &Q, at: Time, update: impl FnOnce(&mut V))
    where
        Q: ToOwned<Owned = K> + ?Sized,
        K: PartialEq<Q>,
    {
        let known = self.kept.iter().position(|attempt| attempt.key == *key);
        if known.is_none() {
            if at <= self.omitted_until {
                return;
            }
            // Most things are attempted once.
            self.kept.reserve_exact(1);
            self.kept.push(Attempt { key: key.to_owned(), began: at, count: 1, seen: V::default() });
        }
        let index = known.unwrap_or(self.kept.len() - 1);
        let attempt = &mut self.kept[index];
        attempt.began = attempt.began.min(at);
        update(&mut attempt.seen);
        self.kept.sort_by(|a, b| (a.began, &a.key).cmp(&(b.began, &b.key)));
        if self.kept.len() > FIRST + LAST {
            let omitted = self.kept.remove(FIRST);
            self.omitted_until = self.omitted_until.max(omitted.began);
            self.kept[FIRST - 1].count = self.kept[FIRST - 1].count.saturating_add(omitted.count);
        }
    }
}

impl<K, V> Attempts<K, V> {
    pub fn all(&self) -> &[Attempt<K, V>] {
        &self.kept
    }

    pub fn retain(&mut self, keep: impl FnMut(&Attempt<K, V>) -> bool) {
        self.kept.retain(keep);
    }
}
