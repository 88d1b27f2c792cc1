//! Many messages in three allocations, for crossing between threads.

use buslane_wire::{HeaderBlock, Headers, Message, MessageRef};
use bytes::Bytes;

const KEPT_CAPACITY: usize = 128 * 1024;

/// Messages in order, each with a tag.
pub(crate) struct Batch<T> {
    text: String,
    data: Vec<u8>,
    items: Vec<(Lengths, T)>,
}

#[derive(Clone, Copy)]
struct Lengths {
    subject: usize,
    /// Zero for no reply subject.
    reply: usize,
    headers: usize,
    payload: usize,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self {
            text: String::new(),
            data: Vec::new(),
            items: Vec::new(),
        }
    }
}

impl<T> Batch<T> {
    #[inline]
    pub(crate) fn push(&mut self, message: &MessageRef<'_>, tag: T) {
        let reply = message.reply.unwrap_or_default();
        self.text.push_str(message.subject);
        self.text.push_str(reply);
        self.data.extend_from_slice(message.headers.as_bytes());
        self.data.extend_from_slice(message.payload);
        let lengths = Lengths {
            subject: message.subject.len(),
            reply: reply.len(),
            headers: message.headers.len(),
            payload: message.payload.len(),
        };
        self.items.push((lengths, tag));
    }

    /// Hands over the messages. The next batch begins with room for as many, since a busy sender's
    /// batches are alike; not after a large one, so that an idle sender holds little.
    pub(crate) fn take(&mut self) -> Self {
        let next = match self.size() <= KEPT_CAPACITY {
            true => Self {
                text: String::with_capacity(self.text.len()),
                data: Vec::with_capacity(self.data.len()),
                items: Vec::with_capacity(self.items.len()),
            },
            false => Self::default(),
        };
        std::mem::replace(self, next)
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The memory that the messages take.
    pub(crate) fn size(&self) -> usize {
        self.text.len() + self.data.len() + self.items.len() * size_of::<(Lengths, T)>()
    }

    /// Hands out every message, and is then empty with its buffers kept.
    #[inline]
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(MessageRef<'_>, T)) {
        let mut position = Position::default();
        for (lengths, tag) in self.items.drain(..) {
            visit(position.read(&self.text, &self.data, lengths), tag);
        }
        self.text.clear();
        self.data.clear();
    }

    /// The messages share one buffer for their headers and payloads.
    pub(crate) fn into_messages(self) -> impl ExactSizeIterator<Item = (Message, T)> {
        let (text, data, mut position) = (self.text, Bytes::from(self.data), Position::default());
        self.items.into_iter().map(move |(lengths, tag)| {
            let message = position.read(&text, &data, lengths);
            let message = Message {
                subject: message.subject.to_owned(),
                reply: message.reply.map(str::to_owned),
                headers: Headers::from_raw(data.slice_ref(message.headers.as_bytes())),
                payload: data.slice_ref(message.payload),
            };
            (message, tag)
        })
    }

    pub(crate) fn into_reader(self) -> Reader<T> {
        Reader {
            text: self.text,
            data: self.data,
            items: self.items.into_iter(),
            position: Position::default(),
        }
    }
}

/// A batch that is read a few messages at a time.
pub(crate) struct Reader<T> {
    text: String,
    data: Vec<u8>,
    items: std::vec::IntoIter<(Lengths, T)>,
    position: Position,
}

impl<T> Reader<T> {
    #[inline]
    pub(crate) fn read(&mut self) -> Option<(MessageRef<'_>, T)> {
        let (lengths, tag) = self.items.next()?;
        Some((self.position.read(&self.text, &self.data, lengths), tag))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.items.len() == 0
    }

    /// The size of the messages that are left, as [`Batch::size`] counts it.
    pub(crate) fn size(&self) -> usize {
        let bytes = self.text.len() + self.data.len() - self.position.text - self.position.data;
        bytes + self.items.len() * size_of::<(Lengths, T)>()
    }
}

/// Where the next message begins.
#[derive(Default)]
struct Position {
    text: usize,
    data: usize,
}

impl Position {
    #[inline]
    fn read<'a>(&mut self, text: &'a str, data: &'a [u8], lengths: Lengths) -> MessageRef<'a> {
        let text = &text[self.text..self.text + lengths.subject + lengths.reply];
        let data = &data[self.data..self.data + lengths.headers + lengths.payload];
        self.text += text.len();
        self.data += data.len();
        let (subject, reply) = text.split_at(lengths.subject);
        let (headers, payload) = data.split_at(lengths.headers);
        MessageRef {
            subject,
            reply: (!reply.is_empty()).then_some(reply),
            headers: HeaderBlock::from_raw(headers),
            payload,
        }
    }
}
