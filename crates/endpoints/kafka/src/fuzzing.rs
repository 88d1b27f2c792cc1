//! What the fuzz targets check: no input makes a parser panic, and what is accepted comes back whole.

use bytes::{BufMut as _, Bytes};

use crate::codec;
use crate::login::Mechanism;
use crate::records::{self, Incoming, MAX_BATCH_BYTES, ReadError};

/// A frame without its length. Returns whether it is a request.
pub fn frame(input: &[u8]) -> bool {
    Mechanism::Plain.token(input);
    Mechanism::OAuthBearer.token(input);
    codec::decode(Bytes::copy_from_slice(input)).is_ok()
}

/// A batch's attributes and count, a byte each, and then its records. They get a sound header and
/// checksum, which would otherwise stop nearly every input. Returns whether they are accepted.
pub fn batch(input: &[u8]) -> bool {
    Incoming::claimed_producer(input);
    drop(Incoming::check(Bytes::copy_from_slice(input)));
    let [attributes, count, records @ ..] = input else {
        return false;
    };
    let mut checked = vec![0, *attributes];
    checked.put_i32(i32::from(*count) - 1);
    checked.put_bytes(0, 30);
    checked.put_i32((*count).into());
    checked.put_slice(records);
    let mut batch = vec![0; 8];
    batch.put_u32(checked.len() as u32 + 9);
    batch.put_slice(&[0, 0, 0, 0, 2]);
    batch.put_u32(records::checksum(&checked));
    batch.put_slice(&checked);
    let Ok((read, used)) = read(batch.into(), 1 << 20) else {
        return false;
    };
    assert!(used <= 1 << 20 && read.len() == usize::from(*count));
    let written = records::write(&Vec::from_iter((0..).zip(read.iter().cloned())));
    assert_eq!(
        self::read(written, MAX_BATCH_BYTES).map(|(again, _)| again),
        Ok(read)
    );
    true
}

fn read(
    batch: Bytes,
    limit: usize,
) -> Result<(Vec<buslane_queue::partitions::LogRecord>, usize), ReadError> {
    Incoming::check(batch)?.read(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edited_frames_and_batches_are_read_or_refused_cleanly() {
        let metadata = b"\0\x03\0\x09\0\0\0\x01\0\x01c\0\x02\x02t\0\x01\0\0\0";
        let record = b"\x18\0\x02\0\x02k\x02v\x02\x02h\x02x";
        let snappy = snap::raw::Encoder::new()
            .compress_vec(record)
            .expect("small");
        let mut random = fastrand::Rng::with_seed(18);
        for (parse, valid) in [
            (frame as fn(&[u8]) -> bool, metadata.to_vec()),
            (batch, [&[0, 1][..], record].concat()),
            (batch, [&[2, 1][..], &snappy].concat()),
        ] {
            assert!(parse(&valid));
            for _ in 0..3000 {
                let mut edited = valid.clone();
                for _ in 0..random.u8(1..4) {
                    edited[random.usize(..valid.len())] = random.u8(..) >> random.u8(..8);
                }
                parse(&edited[..random.usize(..4 * valid.len()).min(valid.len())]);
            }
        }
    }
}
