//! Names that are made once and then shared.

use gapless_core::Name;
use rustc_hash::FxHashMap;

/// Far above the topics and tables of any pipeline. It bounds memory on input whose names never repeat.
const MAX_CACHED_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub(crate) struct Names {
    known: FxHashMap<Box<[u8]>, Name>,
    cached_bytes: usize,
    joined: Vec<u8>,
}

impl Names {
    #[inline]
    pub fn get(&mut self, bytes: &[u8]) -> Name {
        match self.known.get(bytes) {
            Some(name) => name.clone(),
            None => self.add(bytes),
        }
    }

    /// The parts that are present and not empty, joined by dots.
    pub fn dotted(&mut self, parts: &[Option<&[u8]>]) -> Name {
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        for part in parts.iter().flatten().filter(|part| !part.is_empty()) {
            if !joined.is_empty() {
                joined.push(b'.');
            }
            joined.extend_from_slice(part);
        }
        let name = self.get(&joined);
        self.joined = joined;
        name
    }

    #[cold]
    fn add(&mut self, bytes: &[u8]) -> Name {
        if self.cached_bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        let name = Name::new(String::from_utf8_lossy(bytes));
        self.cached_bytes += bytes.len() + size_of::<Name>();
        self.known.insert(bytes.into(), name.clone());
        name
    }
}
