//! Writing the records that a fetch has found. They are never compressed, since KafkaJS reads only gzip.

use buslane_queue::partitions::LogRecord;
use bytes::{BufMut as _, Bytes};

use super::{CHECKED_FROM, COUNTED_FROM, HEADER_BYTES, MAGIC, checksum};

/// Gives no batch at all for no records: an empty one would stall sarama.
pub(crate) fn write(mut records: &[(u64, LogRecord)]) -> Bytes {
    let value_bytes = records.iter().flat_map(|(_, it)| &it.value).map(Bytes::len);
    let mut out =
        Vec::with_capacity(HEADER_BYTES + 16 * records.len() + value_bytes.sum::<usize>());
    while let [(base, _), ..] = records {
        let count = records.partition_point(|(offset, _)| offset - base <= i32::MAX as u64);
        write_batch(&mut out, &records[..count]);
        records = &records[count..];
    }
    out.into()
}

fn write_batch(out: &mut Vec<u8>, records: &[(u64, LogRecord)]) {
    let (start, (base, first), (last, _)) = (out.len(), &records[0], &records[records.len() - 1]);
    out.put_u64(*base);
    // The length, no leader epoch, the format, the checksum and no attributes.
    out.put_u32(0);
    out.put_i32(-1);
    out.put_u8(MAGIC);
    out.put_u32(0);
    out.put_i16(0);
    out.put_i32((last - base) as i32);
    out.put_i64(first.timestamp);
    out.put_i64(
        records
            .iter()
            .fold(i64::MIN, |most, (_, it)| most.max(it.timestamp)),
    );
    // No producer, epoch or sequence.
    out.put_bytes(0xff, 14);
    out.put_i32(records.len() as i32);
    for (offset, record) in records {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let time = record.timestamp.wrapping_sub(first.timestamp);
        let (delta, count) = ((offset - base) as i64, record.headers.len() as i64);
        let headers = (record.headers.iter())
            .flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]);
        let numbers = varint_bytes(time) + varint_bytes(delta) + varint_bytes(count);
        let sized =
            sized_bytes(key) + sized_bytes(value) + headers.clone().map(sized_bytes).sum::<usize>();
        put_varint(out, (1 + numbers + sized) as i64);
        out.push(0);
        put_varint(out, time);
        put_varint(out, delta);
        put_sized(out, key);
        put_sized(out, value);
        put_varint(out, count);
        headers.for_each(|part| put_sized(out, part));
    }
    let batch = &mut out[start..];
    let (length, checksum) = (
        (batch.len() - COUNTED_FROM) as u32,
        checksum(&batch[CHECKED_FROM..]),
    );
    batch[COUNTED_FROM - 4..COUNTED_FROM].copy_from_slice(&length.to_be_bytes());
    batch[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn sized_bytes(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len())
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_sized(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn another_decoder_reads_gaps_and_a_new_batch_where_a_delta_would_overflow() {
        let record = |timestamp| LogRecord {
            key: None,
            value: Some("v".into()),
            headers: vec![("h".to_owned(), None)],
            timestamp,
        };
        let places = [
            (3, 1000),
            (90, 5),
            (3 + (1 << 31), -1),
            (4 + (1 << 31), 1 << 50),
        ];
        let mut bytes = write(&places.map(|(offset, time)| (offset, record(time))));
        let batches = RecordBatchDecoder::decode_all(&mut bytes).expect("sound");
        let read = batches.iter().flat_map(|batch| &batch.records);
        assert!(read.map(|it| (it.offset as u64, it.timestamp)).eq(places));
        assert_eq!((batches.len(), write(&[]).len()), (2, 0));
    }
}
