//! The bytes of a checkpoint, gathered in steps. Large parts are encoded later, on another thread.

/// The open part is closed at this size, so that no step copies a buffer that has grown large.
const PART_BYTES: usize = 256 << 10;

type Encode = dyn FnOnce(&mut Vec<u8>) + Send + Sync;

enum Part {
    Encoded(Vec<u8>),
    Deferred(Box<Encode>),
}

/// State as of one moment. Taking it costs little if its large parts are shared, not copied.
#[derive(Default)]
pub struct Snapshot {
    closed: Vec<Part>,
    /// The most that `closed` takes.
    closed_bytes: u64,
    open: Vec<u8>,
}

/// The owner's state, as notes for a checkpoint.
pub trait Notes {
    /// Fixes the moment that the notes describe. The owner goes on changing, so it must save each
    /// of its parts before that part next changes.
    fn begin(&mut self);

    /// Saves about this many more parts. Returns all the notes once none is left.
    fn save_some(&mut self, count: usize) -> Option<Snapshot>;
}

impl Snapshot {
    /// Where to append what is encoded now.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.open.len() >= PART_BYTES {
            self.close_part();
        }
        &mut self.open
    }

    /// Appends what `encode` will write later, which is at most `max_bytes`.
    pub fn defer(
        &mut self,
        max_bytes: u64,
        encode: impl FnOnce(&mut Vec<u8>) + Send + Sync + 'static,
    ) {
        self.close_part();
        self.closed.push(Part::Deferred(Box::new(encode)));
        self.closed_bytes += max_bytes;
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.close_part();
        self.closed.extend(other.closed);
        self.closed_bytes += other.closed_bytes;
        self.open = other.open;
    }

    fn close_part(&mut self) {
        let mut bytes = std::mem::take(&mut self.open);
        bytes.shrink_to_fit();
        self.closed_bytes += bytes.len() as u64;
        self.closed.push(Part::Encoded(bytes));
    }

    /// Encodes all that was deferred.
    pub fn into_bytes(self) -> Vec<u8> {
        if self.closed.is_empty() {
            return self.open;
        }
        let mut out = Vec::with_capacity(self.max_size() as usize);
        for part in self.closed {
            match part {
                Part::Encoded(bytes) => out.extend_from_slice(&bytes),
                Part::Deferred(encode) => encode(&mut out),
            }
        }
        out.extend_from_slice(&self.open);
        out
    }

    /// Exact once nothing is deferred.
    pub(crate) fn max_size(&self) -> u64 {
        self.closed_bytes + self.open.len() as u64
    }

    #[cfg(test)]
    pub(crate) fn encoded_bytes(&self) -> usize {
        let size = |part: &Part| match part {
            Part::Encoded(bytes) => bytes.len(),
            Part::Deferred(_) => 0,
        };
        self.closed.iter().map(size).sum::<usize>() + self.open.len()
    }
}

impl From<Vec<u8>> for Snapshot {
    fn from(open: Vec<u8>) -> Self {
        Self {
            open,
            ..Self::default()
        }
    }
}

/// Notes that are all written at the first moment.
pub(crate) struct AtOnce<Write>(Option<Write>, Vec<u8>);

impl<Write> AtOnce<Write> {
    pub(crate) fn new(write: Write) -> Self {
        Self(Some(write), Vec::new())
    }
}

impl<Write: FnOnce(&mut Vec<u8>)> Notes for AtOnce<Write> {
    fn begin(&mut self) {
        if let Some(write) = self.0.take() {
            write(&mut self.1);
        }
    }

    fn save_some(&mut self, _: usize) -> Option<Snapshot> {
        Some(std::mem::take(&mut self.1).into())
    }
}
