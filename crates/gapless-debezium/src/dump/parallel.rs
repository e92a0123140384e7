//! Working on chunks with several threads, and taking the results in order.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use super::chunks::{Chunk, Chunker};

/// One thread takes the results, and more workers than this would only wait for it.
const MAX_WORKERS: usize = 6;

/// Results that may wait for each worker, which bounds memory.
const QUEUED_PER_WORKER: usize = 4;

type Promise<T> = Receiver<io::Result<T>>;

/// The results of a function on each chunk. Dropping it stops the workers.
pub(crate) struct InOrder<T> {
    chunker: Arc<Mutex<Chunker>>,
    promises: Receiver<Promise<T>>,
}

impl<T: Send + 'static> InOrder<T> {
    /// Each thread gets its own clone of `work`.
    pub fn start(chunker: Chunker, work: impl FnMut(&Chunk) -> T + Clone + Send + 'static) -> Self {
        let workers = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_WORKERS);
        let chunker = Arc::new(Mutex::new(chunker));
        let (queue, promises) = sync_channel(workers * QUEUED_PER_WORKER);
        for _ in 0..workers {
            let (chunker, queue, work) = (chunker.clone(), queue.clone(), work.clone());
            thread::spawn(move || serve(&chunker, &queue, work));
        }
        Self { chunker, promises }
    }

    /// Ask only after the last result.
    pub fn was_cut(&self) -> bool {
        self.chunker.lock().is_ok_and(|chunker| chunker.was_cut)
    }
}

fn serve<T>(
    chunker: &Mutex<Chunker>,
    queue: &SyncSender<Promise<T>>,
    mut work: impl FnMut(&Chunk) -> T,
) -> Option<()> {
    let mut chunk = Chunk::default();
    loop {
        let (result, promise) = sync_channel(1);
        let mut chunker = chunker.lock().ok()?;
        let filled = chunker.next(&mut chunk);
        if matches!(filled, Ok(false)) {
            return None;
        }
        // Queued under the lock, promises keep the order of their chunks.
        queue.send(promise).ok()?;
        drop(chunker);
        let failed = filled.is_err();
        result
            .send(filled.map(|_| work(&chunk)))
            .ok()
            .filter(|()| !failed)?;
    }
}

impl<T> Iterator for InOrder<T> {
    type Item = io::Result<T>;

    /// A worker's panic must never pass for the end of input.
    fn next(&mut self) -> Option<io::Result<T>> {
        let failure = || Err(io::Error::other("a reading thread failed"));
        match self.promises.recv() {
            Ok(promise) => Some(promise.recv().unwrap_or_else(|_| failure())),
            Err(_) => self.chunker.is_poisoned().then(failure),
        }
    }
}
