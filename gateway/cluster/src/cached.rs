//! What a store remembers of its broker, until it has reason to doubt it.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub struct Cached<T>(Mutex<Arc<OnceCell<Arc<T>>>>);

impl<T> Cached<T> {
    /// Awaits `load` only if nothing is remembered, and no other caller is loading.
    pub async fn get(&self, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let cell = self.0.lock().clone();
        cell.get_or_try_init(|| async { Box::pin(load).await.map(Arc::new) }).await.cloned()
    }

    /// What is being loaded at this moment is forgotten too.
    pub fn forget(&self) {
        *self.0.lock() = Arc::default();
    }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
