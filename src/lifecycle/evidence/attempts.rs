//! A bounded list of attempts: the first few, the last few, and a count of those between.

use crate::lifecycle::time::Time;

const FIRST: usize = 3;
const LAST: usize = 5;
/// Attempts that differ from their neighbours are kept until there are this many.
const MOST: usize = 24;

/// An attempt that is dropped is counted in an earlier one that went the same way.
pub trait Alike {
    fn is_like(&self, _other: &Self) -> bool {
        true
    }
}

impl Alike for () {}

#[derive(Debug)]
pub struct Attempts<K, V> {
    /// Sorted by `began`.
    kept: Vec<Attempt<K, V>>,
    /// When the latest attempt that was dropped began.
    omitted_until: Time,
}

#[derive(Debug)]
pub struct Attempt<K, V> {
    pub key: K,
    /// Its earliest sign.
    pub began: Time,
    /// 1, plus the attempts that followed it and were dropped.
    pub count: u32,
    pub seen: V,
}

impl<K, V> Default for Attempts<K, V> {
    fn default() -> Self {
        Self { kept: Vec::new(), omitted_until: Time::MIN }
    }
}

impl<K: Ord, V: Default + Alike> Attempts<K, V> {
    /// Notes a sign of an attempt, unless it is of one that was dropped.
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
        let mut middle = FIRST..self.kept.len().saturating_sub(LAST);
        let repeat = middle.find(|&index| self.kept[index].seen.is_like(&self.kept[index - 1].seen));
        if let Some(index) = repeat.or((self.kept.len() > MOST).then_some(MOST - LAST)) {
            let omitted = self.kept.remove(index);
            self.omitted_until = self.omitted_until.max(omitted.began);
            self.count_before(index, omitted.count, |earlier| earlier.is_like(&omitted.seen));
        }
    }

    /// Adds attempts that are not kept to the last one before `index` that is `like` them.
    pub fn count_before(&mut self, index: usize, count: u32, like: impl Fn(&V) -> bool) {
        if let Some(earlier) = self.kept[..index].iter_mut().rfind(|earlier| like(&earlier.seen)) {
            earlier.count = earlier.count.saturating_add(count);
        }
    }
}

impl<K, V> Attempts<K, V> {
    pub fn all(&self) -> &[Attempt<K, V>] {
        &self.kept
    }

    /// Changes an attempt that is kept, and begins none.
    pub fn update<Q: ?Sized>(&mut self, key: &Q, update: impl FnOnce(&mut V))
    where
        K: PartialEq<Q>,
    {
        if let Some(attempt) = self.kept.iter_mut().find(|attempt| attempt.key == *key) {
            update(&mut attempt.seen);
        }
    }

    pub fn each(&mut self, update: impl Fn(&mut V)) {
        self.kept.iter_mut().for_each(|attempt| update(&mut attempt.seen));
    }

    pub fn retain(&mut self, keep: impl FnMut(&Attempt<K, V>) -> bool) {
        self.kept.retain(keep);
    }
}
