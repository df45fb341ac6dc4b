//! Locking that outlives another thread's panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing that podspan locks is left half changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
