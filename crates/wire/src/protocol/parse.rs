//! Reads one client operation from the front of a buffer, copying nothing.
//!
//! The parser keeps no state, so how the bytes were split across reads cannot matter. Sizes are
//! checked from the control line, before any payload is buffered.

use std::ops::Range;

use super::Violation;
use crate::{HeaderBlock, MessageRef};

/// The most bytes that may follow an operation's verb on its line.
pub const MAX_CONTROL_LINE: usize = 4096;
const LONGEST_LINE: usize = MAX_CONTROL_LINE + "CONNECT \r\n".len();

/// One thing that a client asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    /// `PUB` or `HPUB`.
    Publish(MessageRef<'a>),
    /// `SUB`.
    Subscribe {
        /// The pattern, not yet validated.
        subject: &'a str,
        /// The queue group to join.
        queue: Option<&'a str>,
        /// The client's name for the subscription.
        sid: &'a str,
    },
    /// `UNSUB`.
    Unsubscribe {
        /// The client's name for the subscription.
        sid: &'a str,
        /// End it once it has had this many messages in all.
        after: Option<u64>,
    },
    /// `CONNECT`, with its JSON.
    Connect(&'a [u8]),
    /// `PING`.
    Ping,
    /// `PONG`.
    Pong,
    /// `+OK`, `-ERR` or `INFO`, which a client may send and which mean nothing to a server.
    Remark,
    /// A well-framed operation that is not UTF-8. The connection can go on.
    Refused(Violation),
}

/// The outcome of [`parse`].
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// An operation, and how many bytes it took.
    Complete(Operation<'a>, usize),
    /// Nothing can be read until the buffer holds this many bytes.
    Needs(usize),
}

/// Reads the first operation in `buffer`. After an error the stream cannot be framed any more.
#[inline]
pub fn parse(buffer: &[u8], max_payload: usize) -> Result<Parsed<'_>, Violation> {
    let window = &buffer[..buffer.len().min(LONGEST_LINE)];
    let Some(newline) = memchr::memchr(b'\n', window) else {
        return unfinished_line(window);
    };
    let line = &buffer[..newline];
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let (verb, arguments) = match line.strip_prefix(b"PUB ") {
        Some(arguments) => (Verb::Publish, arguments),
        None => split_verb(line).ok_or(Violation::UnknownOperation)?,
    };
    if arguments.len() > MAX_CONTROL_LINE {
        return Err(Violation::ControlLine);
    }
    let operation = match verb {
        Verb::Publish | Verb::HeaderPublish => {
            let has_headers = verb == Verb::HeaderPublish;
            return publish(buffer, newline + 1, arguments, has_headers, max_payload);
        }
        Verb::Subscribe | Verb::Unsubscribe => subscription(verb, arguments)?,
        Verb::Connect => Operation::Connect(arguments),
        Verb::Ping => Operation::Ping,
        Verb::Pong => Operation::Pong,
        Verb::Remark => Operation::Remark,
    };
    Ok(Parsed::Complete(operation, newline + 1))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Publish,
    HeaderPublish,
    Subscribe,
    Unsubscribe,
    Connect,
    Ping,
    Pong,
    Remark,
}

const VERBS: [(&[u8], Verb); 10] = [
    (b"HPUB", Verb::HeaderPublish),
    (b"PUB", Verb::Publish),
    (b"SUB", Verb::Subscribe),
    (b"UNSUB", Verb::Unsubscribe),
    (b"PING", Verb::Ping),
    (b"PONG", Verb::Pong),
    (b"CONNECT", Verb::Connect),
    (b"+OK", Verb::Remark),
    (b"-ERR", Verb::Remark),
    (b"INFO", Verb::Remark),
];

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn split_verb(line: &[u8]) -> Option<(Verb, &[u8])> {
    VERBS.into_iter().find_map(|(spelling, verb)| {
        let (start, rest) = line.split_at_checked(spelling.len())?;
        let is_apart = verb == Verb::Connect || rest.first().is_none_or(|byte| is_blank(*byte));
        (start.eq_ignore_ascii_case(spelling) && is_apart).then(|| (verb, rest.trim_ascii_start()))
    })
}

/// Garbage is refused at its first byte, without waiting for a line that may never end.
fn unfinished_line(start: &[u8]) -> Result<Parsed<'static>, Violation> {
    let could_be = |(spelling, _): (&[u8], Verb)| {
        let shared = spelling.len().min(start.len());
        start[..shared].eq_ignore_ascii_case(&spelling[..shared])
    };
    if !VERBS.into_iter().any(could_be) {
        Err(Violation::UnknownOperation)
    } else if start.len() >= LONGEST_LINE {
        Err(Violation::ControlLine)
    } else {
        Ok(Parsed::Needs(start.len() + 1))
    }
}

fn words(arguments: &[u8]) -> impl Iterator<Item = &[u8]> {
    arguments
        .split(|byte| is_blank(*byte))
        .filter(|word| !word.is_empty())
}

/// The first word at or after `start`, which is empty if there is none.
#[inline]
fn word_from(arguments: &[u8], mut start: usize) -> Range<usize> {
    while arguments.get(start).is_some_and(|byte| is_blank(*byte)) {
        start += 1;
    }
    let mut end = start;
    // Eight bytes at a time, for as long as none is below `!` and so none can be a blank.
    while let Some(chunk) = arguments[end..].first_chunk() {
        let (bytes, each) = (u64::from_le_bytes(*chunk), u64::MAX / 255);
        let low = bytes.wrapping_sub(each * u64::from(b'!')) & !bytes & (each * 0x80);
        end += low.trailing_zeros() as usize / 8;
        if low != 0 {
            break;
        }
    }
    while arguments.get(end).is_some_and(|byte| !is_blank(*byte)) {
        end += 1;
    }
    start..end
}

/// Takes the decimal number at the end of `arguments`, which must stand apart from what is left.
#[inline]
fn take_size(arguments: &mut &[u8]) -> Result<usize, Violation> {
    let text = arguments.trim_ascii_end();
    let (mut size, mut scale) = (0, 1);
    for (index, byte) in text.iter().enumerate().rev().take(10) {
        if byte.is_ascii_digit() {
            size += u64::from(byte - b'0') * scale;
            scale *= 10;
        } else if is_blank(*byte) {
            *arguments = &text[..index];
            return usize::try_from(size).map_err(|_| Violation::Payload);
        } else {
            break;
        }
    }
    Err(Violation::UnknownOperation)
}

#[inline]
fn publish<'a>(
    buffer: &'a [u8],
    start: usize,
    mut arguments: &'a [u8],
    has_headers: bool,
    max_payload: usize,
) -> Result<Parsed<'a>, Violation> {
    let total = take_size(&mut arguments)?;
    let header_size = if has_headers {
        take_size(&mut arguments)?
    } else {
        0
    };
    let subject = word_from(arguments, 0);
    let reply = word_from(arguments, subject.end);
    if subject.is_empty() || !word_from(arguments, reply.end).is_empty() || header_size > total {
        return Err(Violation::UnknownOperation);
    }
    if total > max_payload {
        return Err(Violation::Payload);
    }
    let end = start + total + 2;
    let Some(body) = buffer.get(start..end) else {
        return Ok(Parsed::Needs(end));
    };
    let body = body
        .strip_suffix(b"\r\n")
        .ok_or(Violation::UnknownOperation)?;
    let (headers, payload) = body.split_at(header_size);
    // Words end at ASCII blanks, so their ranges lie on character boundaries.
    let operation = match str::from_utf8(arguments) {
        Ok(text) => Operation::Publish(MessageRef {
            subject: &text[subject],
            reply: (!reply.is_empty()).then(|| &text[reply]),
            headers: HeaderBlock::from_raw(headers),
            payload,
        }),
        Err(_) => Operation::Refused(Violation::PublishSubject),
    };
    Ok(Parsed::Complete(operation, end))
}

fn subscription(verb: Verb, arguments: &[u8]) -> Result<Operation<'_>, Violation> {
    let words: Result<Vec<&str>, _> = words(arguments).take(4).map(str::from_utf8).collect();
    let Ok(words) = words else {
        return Ok(Operation::Refused(Violation::Subject));
    };
    let subscribe = |subject, queue, sid| Operation::Subscribe {
        subject,
        queue,
        sid,
    };
    Ok(match (verb, &words[..]) {
        (Verb::Subscribe, [subject, sid]) => subscribe(subject, None, sid),
        (Verb::Subscribe, [subject, queue, sid]) => subscribe(subject, Some(*queue), sid),
        (Verb::Unsubscribe, [sid]) => Operation::Unsubscribe { sid, after: None },
        (Verb::Unsubscribe, [sid, after]) => Operation::Unsubscribe {
            sid,
            after: after.parse().ok(),
        },
        _ => return Err(Violation::UnknownOperation),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(input: &[u8]) -> Operation<'_> {
        match parse(input, 100) {
            Ok(Parsed::Complete(operation, used)) if used == input.len() => operation,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn verbs_ignore_case_and_blanks() {
        let Operation::Publish(message) = whole(b"hpub\ta.b  r 12\t14\r\nNATS/1.0\r\n\r\nhi\r\n")
        else {
            panic!()
        };
        assert_eq!((message.subject, message.reply), ("a.b", Some("r")));
        assert_eq!((message.headers.len(), message.payload), (12, &b"hi"[..]));
        let (subject, queue, sid) = ("a.*", Some("q"), "x");
        assert_eq!(
            whole(b"Sub a.* q x\n"),
            Operation::Subscribe {
                subject,
                queue,
                sid
            }
        );
        let after = Some(3);
        assert_eq!(
            whole(b"UNSUB x 3\r\n"),
            Operation::Unsubscribe { sid, after }
        );
        assert_eq!(whole(b"CONNECT{}\r\n"), Operation::Connect(b"{}"));
    }

    #[test]
    fn the_fast_word_search_agrees_with_a_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let byte = |_| {
                *random
                    .choice(b"aaaaaaaaaaaa!\x00\x1f\x80\xa0\xff \t\r")
                    .unwrap()
            };
            let text: Vec<u8> = (0..40).map(byte).collect();
            let mut end = 0;
            for word in words(&text).chain([&b""[..]]) {
                let found = word_from(&text, end);
                end = found.end;
                assert_eq!(&text[found], word);
            }
        }
    }

    #[test]
    fn every_prefix_asks_for_more() {
        let input = b"PUB a r 5\r\nhe\r\no\r\n";
        for length in 0..input.len() {
            let Ok(Parsed::Needs(needed)) = parse(&input[..length], 100) else {
                panic!("at {length}")
            };
            assert!(needed > length && needed <= input.len());
        }
    }

    #[test]
    fn bad_framing_is_fatal() {
        for input in [
            &b"GET / HTTP"[..],
            b"PUB 3\r\n",
            b"PUB a b c 3\r\n",
            b"PUB a -1\r\n",
            b"PUB a 99999999999999999999999\r\n",
            b"PUB a 1\r\nxyz",
            b"HPUB a 5 4\r\n",
            b"SUB a\r\n",
            b"PUBLISH a 0\r\n\r\n",
        ] {
            assert_eq!(parse(input, 100), Err(Violation::UnknownOperation));
        }
        assert_eq!(parse(b"PUB a 101\r\n", 100), Err(Violation::Payload));
        let long = [b"SUB ", &[b'a'; 5000][..]].concat();
        assert_eq!(parse(&long, 100), Err(Violation::ControlLine));
    }

    #[test]
    fn a_non_utf8_subject_fails_only_its_message() {
        assert_eq!(
            whole(b"PUB \xff 1\r\nx\r\n"),
            Operation::Refused(Violation::PublishSubject)
        );
    }

    #[test]
    fn mutated_input_never_panics_or_overruns() {
        let mut random = fastrand::Rng::with_seed(1);
        let sample = b"HPUB a r 12 14\r\nNATS/1.0\r\n\r\nhi\r\nSUB a q 1\r\nUNSUB 1 2\r\nPING\r\n";
        for _ in 0..20_000 {
            let mut input = sample.to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..input.len());
                input[at] = *random.choice(b" \r\n\t09a\xff").unwrap();
            }
            let mut rest = &input[..];
            while let Ok(Parsed::Complete(_, used)) = parse(rest, 100) {
                assert!(used > 0 && used <= rest.len());
                rest = &rest[used..];
            }
        }
    }
}
