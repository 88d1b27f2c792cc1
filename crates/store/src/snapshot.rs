//! The bytes of a checkpoint, whose large parts are encoded later and on another thread.

type Encoder = Box<dyn FnOnce(&mut Vec<u8>) + Send + Sync>;

/// State as of one moment. Taking it costs little if its large parts are shared, not copied.
#[derive(Default)]
pub struct Snapshot {
    bytes: Vec<u8>,
    /// Each with its place in `bytes`, in order.
    deferred: Vec<(usize, Encoder)>,
    deferred_bytes: u64,
}

impl Snapshot {
    /// Where to append what is encoded now.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Appends what `encode` will write later, which is at most `max_bytes`.
    pub fn defer(
        &mut self,
        max_bytes: u64,
        encode: impl FnOnce(&mut Vec<u8>) + Send + Sync + 'static,
    ) {
        self.deferred.push((self.bytes.len(), Box::new(encode)));
        self.deferred_bytes += max_bytes;
    }

    /// Encodes all that was deferred.
    pub fn into_bytes(self) -> Vec<u8> {
        if self.deferred.is_empty() {
            return self.bytes;
        }
        let (mut out, mut copied) = (Vec::with_capacity(self.max_size() as usize), 0);
        for (place, encode) in self.deferred {
            out.extend_from_slice(&self.bytes[copied..place]);
            encode(&mut out);
            copied = place;
        }
        out.extend_from_slice(&self.bytes[copied..]);
        out
    }

    /// Exact once nothing is deferred.
    pub(crate) fn max_size(&self) -> u64 {
        self.bytes.len() as u64 + self.deferred_bytes
    }
}

impl From<Vec<u8>> for Snapshot {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }
}
