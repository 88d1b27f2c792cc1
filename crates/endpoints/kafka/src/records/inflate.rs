//! The four codecs, each stopped at a limit.

use std::io::Read;

use bytes::Buf as _;

use super::ReadError;

const MAX_ZSTD_WINDOW: u64 = 8 << 20;
/// What Java's snappy library puts before its blocks, followed by two versions.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const DAMAGED: ReadError = ReadError::Malformed("its compressed records are damaged");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(super) fn inflate(self, mut input: &[u8], limit: usize) -> Result<Vec<u8>, ReadError> {
        let mut output = Vec::new();
        match self {
            Self::Gzip => read_into(
                &mut output,
                flate2::bufread::MultiGzDecoder::new(input),
                limit,
            )?,
            Self::Lz4 => read_into(
                &mut output,
                lz4_flex::frame::FrameDecoder::new(input),
                limit,
            )?,
            Self::Zstd => {
                // One decoder for all frames, since each would take a window of its own.
                let mut decoder = ruzstd::decoding::FrameDecoder::new();
                decoder.set_max_window_size(MAX_ZSTD_WINDOW);
                while !input.is_empty() {
                    let frame = ruzstd::decoding::StreamingDecoder::new_with_decoder(
                        &mut input,
                        &mut decoder,
                    );
                    let damaged = ReadError::Malformed(
                        "a zstd frame is damaged, or its window is above 8 MiB",
                    );
                    read_into(&mut output, frame.map_err(|_| damaged)?, limit)?;
                }
            }
            Self::Snappy => match input.strip_prefix(XERIAL_MAGIC) {
                None => add_snappy_block(&mut output, input, limit)?,
                Some(rest) => {
                    input = rest.get(8..).ok_or(DAMAGED)?;
                    while !input.is_empty() {
                        let length = input.try_get_u32().map_err(|_| DAMAGED)?;
                        let (block, rest) =
                            input.split_at_checked(length as usize).ok_or(DAMAGED)?;
                        add_snappy_block(&mut output, block, limit)?;
                        input = rest;
                    }
                }
            },
        }
        Ok(output)
    }
}

fn read_into(output: &mut Vec<u8>, decoder: impl Read, limit: usize) -> Result<(), ReadError> {
    let room = limit - output.len();
    match decoder.take(room as u64 + 1).read_to_end(output) {
        Ok(count) if count > room => Err(ReadError::TooLarge),
        outcome => outcome.map(drop).map_err(|_| DAMAGED),
    }
}

fn add_snappy_block(output: &mut Vec<u8>, block: &[u8], limit: usize) -> Result<(), ReadError> {
    /// Three bytes of a block give at most 64.
    const MAX_RATIO: usize = 22;
    let (start, length) = (
        output.len(),
        snap::raw::decompress_len(block).map_err(|_| DAMAGED)?,
    );
    if length > limit - start {
        return Err(ReadError::TooLarge);
    } else if length > block.len() * MAX_RATIO {
        return Err(DAMAGED);
    }
    output.resize(start + length, 0);
    let inflated = snap::raw::Decoder::new().decompress(block, &mut output[start..]);
    inflated.map(drop).map_err(|_| DAMAGED)
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use super::*;

    #[test]
    fn every_codec_gives_its_input_back_and_stops_at_the_limit() {
        let plain = vec![7; 300_000];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        (gzip.write_all(&plain).and_then(|()| lz4.write_all(&plain))).expect("in memory");
        let snappy = |bytes| {
            snap::raw::Encoder::new()
                .compress_vec(bytes)
                .expect("small")
        };
        let block = snappy(&plain[..100_000]);
        let block = [&(block.len() as u32).to_be_bytes()[..], &block].concat();
        let zstd = ruzstd::encoding::compress_to_vec(
            &plain[..150_000],
            ruzstd::encoding::CompressionLevel::Fastest,
        );
        for (codec, input) in [
            (Codec::Gzip, gzip.finish().expect("in memory")),
            (Codec::Lz4, lz4.finish().expect("in memory")),
            (Codec::Snappy, snappy(&plain)),
            (
                Codec::Snappy,
                [XERIAL_MAGIC, &[0; 8], &block.repeat(3)].concat(),
            ),
            (Codec::Zstd, zstd.repeat(2)),
        ] {
            assert_eq!(
                codec.inflate(&input, plain.len()).as_ref(),
                Ok(&plain),
                "{codec:?}"
            );
            assert_eq!(
                codec.inflate(&input, plain.len() - 1),
                Err(ReadError::TooLarge)
            );
            assert!(
                codec
                    .inflate(&input[..input.len() / 3], plain.len())
                    .is_err(),
                "{codec:?}"
            );
        }
    }
}
