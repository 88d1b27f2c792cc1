//! The subject that a delivery is acknowledged on, and what may be sent to it.

use serde::Deserialize;

use crate::Nanoseconds;

/// What every ack subject starts with.
pub const ACK_PREFIX: &str = "$JS.ACK.";

/// A delivery's reply subject, which is also its metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AckSubject<'a> {
    /// The stream.
    pub stream: &'a str,
    /// The consumer.
    pub consumer: &'a str,
    /// How often the message has been delivered, this time included.
    pub deliveries: u64,
    /// The message's sequence.
    pub stream_sequence: u64,
    /// The delivery's sequence.
    pub consumer_sequence: u64,
    /// When the message was stored, in nanoseconds since 1970.
    pub time: u64,
    /// The matching messages left after this one.
    pub pending: u64,
}

impl<'a> AckSubject<'a> {
    /// Reads the short form, and the long one that has a domain and an account after `ACK`.
    pub fn parse(subject: &'a str) -> Option<Self> {
        let rest = subject.strip_prefix(ACK_PREFIX)?;
        match Self::from_stream_on(rest) {
            Some((ack, None)) => Some(ack),
            _ => Some(Self::from_stream_on(rest.splitn(3, '.').nth(2)?)?.0),
        }
    }

    /// Also returns what follows the last field's dot, if it has one.
    #[inline]
    fn from_stream_on(text: &'a str) -> Option<(Self, Option<&'a [u8]>)> {
        let mut tokens = crate::subject::tokens(text);
        let (stream, consumer) = (tokens.next()?, tokens.next()?);
        let mut rest = tokens.rest().map(str::as_bytes);
        let mut number = || {
            let value;
            (value, rest) = leading_number(rest?)?;
            Some(value)
        };
        let ack = Self {
            stream,
            consumer,
            deliveries: number()?,
            stream_sequence: number()?,
            consumer_sequence: number()?,
            time: number()?,
            pending: number()?,
        };
        Some((ack, rest))
    }

    /// Its numbers alone.
    pub fn without_names(self) -> AckSubject<'static> {
        AckSubject {
            stream: "",
            consumer: "",
            deliveries: self.deliveries,
            stream_sequence: self.stream_sequence,
            consumer_sequence: self.consumer_sequence,
            time: self.time,
            pending: self.pending,
        }
    }

    /// Writes the short form at the end of `out`.
    pub fn write(&self, out: &mut String) {
        out.extend([ACK_PREFIX, self.stream, ".", self.consumer]);
        let mut digits = itoa::Buffer::new();
        for number in [
            self.deliveries,
            self.stream_sequence,
            self.consumer_sequence,
            self.time,
            self.pending,
        ] {
            out.push('.');
            out.push_str(digits.format(number));
        }
    }
}

/// A first token that is a decimal number, and what follows its dot, if it has one.
#[inline]
fn leading_number(text: &[u8]) -> Option<(u64, Option<&[u8]>)> {
    // Nineteen digits cannot overflow.
    let (mut value, mut length) = (0_u64, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(length) {
        let digit = u64::from(digit - b'0');
        value = match length < 19 {
            true => value * 10 + digit,
            false => value.checked_mul(10)?.checked_add(digit)?,
        };
        length += 1;
    }
    match &text[length..] {
        _ if length == 0 => None,
        [] => Some((value, None)),
        [b'.', rest @ ..] => Some((value, Some(rest))),
        _ => None,
    }
}

/// What a reader says about a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckVerb<'a> {
    /// It is done.
    Ack,
    /// Deliver it again, after this delay.
    Nak(Nanoseconds),
    /// It is still being worked on.
    Progress,
    /// Never deliver it again, for this reason.
    Terminate(&'a [u8]),
    /// It is done, and this is the next pull.
    Next(&'a [u8]),
}

impl<'a> AckVerb<'a> {
    /// Reads the body of an ack. A delay that cannot be read counts as none.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let after = |verb: &[u8]| body.strip_prefix(verb).map(<[u8]>::trim_ascii);
        match body {
            b"" | b"+ACK" | b"+OK" => Some(Self::Ack),
            b"+WPI" => Some(Self::Progress),
            _ => after(b"-NAK")
                .map(|delay| Self::Nak(parse_delay(delay).unwrap_or_default()))
                .or_else(|| after(b"+TERM").map(Self::Terminate))
                .or_else(|| after(b"+NXT").map(Self::Next)),
        }
    }

    /// The body that says this.
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Ack => b"+ACK".to_vec(),
            Self::Progress => b"+WPI".to_vec(),
            Self::Nak(Nanoseconds(..=0)) => b"-NAK".to_vec(),
            Self::Nak(delay) => format!("-NAK {{\"delay\":{}}}", delay.0).into_bytes(),
            Self::Terminate(b"") => b"+TERM".to_vec(),
            Self::Terminate(reason) => [b"+TERM ", reason].concat(),
            Self::Next(pull) => [b"+NXT ", pull].concat(),
        }
    }
}

fn parse_delay(text: &[u8]) -> Option<Nanoseconds> {
    #[derive(Deserialize)]
    struct Delayed {
        delay: Nanoseconds,
    }
    match text.first()? {
        b'{' => Some(serde_json::from_slice::<Delayed>(text).ok()?.delay),
        _ => str::from_utf8(text).ok()?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_subject_read_alike() {
        let short = "$JS.ACK.S.C.2.7.9.1700.3";
        let ack = AckSubject::parse(short).unwrap();
        assert_eq!(
            (ack.deliveries, ack.stream_sequence, ack.pending),
            (2, 7, 3)
        );
        assert_eq!(
            AckSubject::parse("$JS.ACK._.HASH.S.C.2.7.9.1700.3.x"),
            Some(ack)
        );
        let mut written = String::new();
        ack.write(&mut written);
        assert_eq!(written, short);
        assert_eq!(AckSubject::parse("$JS.ACK.S.C.2.x.9.1700.3"), None);
        assert_eq!(AckSubject::parse("$JS.ACK.S.C"), None);
        assert_eq!(
            AckSubject::parse("$JS.ACK.1.2.3.4.2.7.9.1700.3")
                .unwrap()
                .stream,
            "3"
        );
        for (last, pending) in [
            ("18446744073709551615", Some(u64::MAX)),
            ("18446744073709551616", None),
            ("3x", None),
            ("3.4", None),
            ("", None),
        ] {
            let subject = format!("$JS.ACK.S.C.2.7.9.1700.{last}");
            assert_eq!(AckSubject::parse(&subject).map(|ack| ack.pending), pending);
        }
    }

    #[test]
    fn verbs_round_trip() {
        let later = AckVerb::Nak(Nanoseconds::from_seconds(2));
        for verb in [
            AckVerb::Ack,
            AckVerb::Progress,
            AckVerb::Nak(Nanoseconds::ZERO),
            later,
            AckVerb::Terminate(b"why"),
            AckVerb::Next(b"5"),
        ] {
            assert_eq!(AckVerb::parse(&verb.encode()), Some(verb));
        }
        assert_eq!(AckVerb::parse(b"-NAK 2s"), Some(later));
        assert_eq!(AckVerb::parse(b"hello"), None);
    }
}
