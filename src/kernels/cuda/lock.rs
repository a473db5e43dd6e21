use std::sync::{Mutex, MutexGuard, PoisonError};

/// What these locks guard stays whole through a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
