//! Numbers and byte strings in compact form, for the store's records and its owner's notes.

/// Writes values at the end of a buffer.
pub trait Encode {
    /// A number in one to ten bytes, seven bits to each.
    fn number(&mut self, value: u64) -> &mut Self;

    /// A number that is always large, such as a time, in eight bytes.
    fn wide(&mut self, value: i64) -> &mut Self;

    /// A byte string after its length.
    fn bytes(&mut self, value: &[u8]) -> &mut Self;
}

impl Encode for Vec<u8> {
    #[inline]
    fn number(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
        self
    }

    #[inline]
    fn wide(&mut self, value: i64) -> &mut Self {
        self.extend_from_slice(&value.to_le_bytes());
        self
    }

    fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.number(value.len() as u64).extend_from_slice(value);
        self
    }
}

/// The bytes are not a valid encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed record")]
pub struct Malformed;

/// Reads what [`Encode`] wrote.
#[derive(Clone, Debug)]
pub struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Whether everything has been read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Encode::number`]. A value that `T` cannot hold is malformed.
    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        let mut value = 0;
        for (index, byte) in self.0.iter().enumerate().take(10) {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.0 = &self.0[index + 1..];
                return T::try_from(value).map_err(|_| Malformed);
            }
        }
        Err(Malformed)
    }

    /// See [`Encode::wide`].
    #[inline]
    pub fn wide(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_le_bytes)
    }

    /// See [`Encode::bytes`].
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.number()?;
        self.take(length)
    }

    /// A byte string that must be UTF-8.
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(length).ok_or(Malformed)?;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.0
    }
}
