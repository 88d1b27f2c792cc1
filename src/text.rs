//! Turning the bytes of a file or a pipe into text.

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// Decodes UTF-8, or UTF-16 with a byte-order mark, which is what Windows PowerShell writes.
pub(crate) struct TextDecoder(Decoder);

impl Default for TextDecoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder())
    }
}

impl TextDecoder {
    /// Appends the next piece of the input to `text`, up to the first invalid byte if there is one.
    /// Nothing may follow the piece that `is_last`.
    pub(crate) fn decode(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        text: &mut String,
    ) -> Result<(), &'static str> {
        let Self(decoder) = self;
        let length = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        text.reserve(length.unwrap_or_default());
        match decoder.decode_to_string_without_replacement(bytes, text, is_last) {
            (DecoderResult::InputEmpty, _) => Ok(()),
            _ if decoder.encoding() == UTF_8 => Err("not UTF-8; save the input as UTF-8"),
            _ => Err("not valid UTF-16; save the input as UTF-8"),
        }
    }
}
