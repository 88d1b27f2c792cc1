//! A Redis client that pipelines commands and reads replies where they lie.

use anyhow::{Context as _, Result, bail, ensure};
use memchr::memchr;

use crate::socket::Socket;

pub(crate) struct Connection {
    socket: Socket,
    /// Commands that have been queued since the last [`Self::replies`].
    queued: usize,
}

impl Connection {
    pub(crate) async fn open(address: &str) -> Result<Self> {
        let socket = Socket::connect(address).await?;
        Ok(Self { socket, queued: 0 })
    }

    pub(crate) fn queue(&mut self, words: &[&[u8]]) {
        let (output, mut digits) = (&mut self.socket.output, itoa::Buffer::new());
        let mut line = |output: &mut Vec<u8>, kind, number: usize| {
            output.push(kind);
            output.extend_from_slice(digits.format(number).as_bytes());
            output.extend_from_slice(b"\r\n");
        };
        line(output, b'*', words.len());
        for word in words {
            line(output, b'$', word.len());
            output.extend_from_slice(word);
            output.extend_from_slice(b"\r\n");
        }
        self.queued += 1;
    }

    /// Sends what is queued. Returns the strings and numbers of all replies, without their nesting.
    pub(crate) async fn replies(&mut self) -> Result<Vec<&[u8]>> {
        self.socket.input.clear();
        let (mut missing, mut used, mut found) = (std::mem::take(&mut self.queued), 0, Vec::new());
        while missing > 0 {
            match parse(&self.socket.input[used..])? {
                None => self.socket.exchange().await?,
                Some((item, length)) => {
                    match item {
                        Item::Text(start, end) => found.push(used + start..used + end),
                        Item::List(items) => missing += items,
                    }
                    (missing, used) = (missing - 1, used + length);
                }
            }
        }
        ensure!(used == self.socket.input.len(), "Redis sent too much");
        Ok(Vec::from_iter(
            found.into_iter().map(|range| &self.socket.input[range]),
        ))
    }
}

#[derive(Debug, PartialEq)]
enum Item {
    /// Where a string or a number begins and ends.
    Text(usize, usize),
    /// This many items follow. A null is an empty list.
    List(usize),
}

/// The first item and its length, or `None` if it has not all arrived.
fn parse(input: &[u8]) -> Result<Option<(Item, usize)>> {
    let Some(start) = memchr(b'\n', input).map(|newline| newline + 1) else {
        return Ok(None);
    };
    let line = input[..start].trim_ascii_end();
    let malformed = || format!("Redis sent {}", line.escape_ascii());
    let number = || str::from_utf8(&line[1..]).ok()?.parse::<usize>().ok();
    Ok(match line {
        b"*-1" | b"$-1" => Some((Item::List(0), start)),
        [b'+' | b':', ..] => Some((Item::Text(1, line.len()), start)),
        [b'*', ..] => Some((Item::List(number().with_context(malformed)?), start)),
        [b'$', ..] => {
            let end = start + number().with_context(malformed)?;
            (input.len() >= end + 2).then_some((Item::Text(start, end), end + 2))
        }
        _ => bail!(malformed()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_parsed_only_once_it_is_whole_and_an_error_fails_the_run() {
        let input = b"$4\r\na\r\nb\r\n";
        for cut in 0..input.len() {
            assert_eq!(parse(&input[..cut]).unwrap(), None);
        }
        assert_eq!(parse(input).unwrap(), Some((Item::Text(4, 8), 10)));
        assert_eq!(parse(b"*2\r\n:1").unwrap(), Some((Item::List(2), 4)));
        assert!(parse(b"-NOGROUP no such key\r\n").is_err());
    }
}
