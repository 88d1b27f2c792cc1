//! Storing thousands of small messages on one subject, at little cost for each.
//!
//! A run reaches the engine in parts, so that other flows have their turns in between.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use buslane_wire::{HeaderBlock, MessageRef};
use tokio::sync::oneshot;

use super::{Error, Handle};
use crate::batch::Batch;
use crate::intake::{Answer, Call, Envelope, Operation, Outcome};

const PART_MESSAGES: usize = 128;
const PART_BYTES: usize = 64 << 10;

/// Messages for one subject, in one buffer. The stream stores their headers and obeys none.
#[derive(Debug)]
pub struct Run {
    subject: String,
    series: Option<String>,
    data: Vec<u8>,
    places: Vec<Place>,
    /// Set once a message is not stored, so that no later one is.
    has_stopped: AtomicBool,
}

/// Where a message lies in the buffer, and its number in the series.
#[derive(Clone, Copy, Debug)]
struct Place {
    headers: usize,
    payload: usize,
    end: usize,
    number: u32,
}

impl Run {
    /// With a `series`, each message counts as having the `Nats-Series-Id` of that name and its number.
    pub fn new(subject: String, series: Option<String>, bytes: usize) -> Self {
        Self {
            subject,
            series,
            data: Vec::with_capacity(bytes),
            places: Vec::new(),
            has_stopped: AtomicBool::new(false),
        }
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, number: u32, headers: HeaderBlock<'_>, payload: &[u8]) {
        let start = self.data.len();
        self.data.extend_from_slice(headers.as_bytes());
        self.data.extend_from_slice(payload);
        self.places.push(Place {
            headers: start,
            payload: start + headers.len(),
            end: self.data.len(),
            number,
        });
    }

    /// Leaves out the first `count` messages.
    pub fn skip(&mut self, count: usize) {
        self.places.drain(..count.min(self.places.len()));
    }

    /// How many messages it has.
    pub fn count(&self) -> usize {
        self.places.len()
    }

    /// The size of all headers and payloads.
    pub fn size(&self) -> usize {
        (self.places.first()).map_or(0, |first| self.data.len() - first.headers)
    }

    /// Its messages, in order.
    pub fn messages(&self) -> impl Iterator<Item = MessageRef<'_>> {
        self.places.iter().map(|place| self.message(place))
    }

    #[inline]
    fn message(&self, place: &Place) -> MessageRef<'_> {
        MessageRef {
            headers: HeaderBlock::from_raw(&self.data[place.headers..place.payload]),
            ..MessageRef::new(&self.subject, &self.data[place.payload..place.end])
        }
    }

    fn parts(self: &Arc<Self>) -> impl Iterator<Item = RunPart> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let (first, rest) = self.places[start..].split_first()?;
            let fits = |place: &&Place| place.end - first.headers <= PART_BYTES;
            let count = 1 + rest.iter().take(PART_MESSAGES - 1).take_while(fits).count();
            start += count;
            Some(RunPart(Arc::clone(self), start - count..start))
        })
    }
}

/// As much of a run as the engine stores in one step.
pub(crate) struct RunPart(Arc<Run>, Range<usize>);

impl RunPart {
    pub(crate) fn size(&self) -> usize {
        let places = &self.0.places;
        places[self.1.end - 1].end - places[self.1.start].headers
    }

    /// Gives `store` each message with its series and number, until it returns no sequence.
    #[inline]
    pub(crate) fn store_each(
        &self,
        mut store: impl FnMut(&MessageRef<'_>, Option<(&str, u32)>) -> Option<u64>,
    ) -> Vec<u64> {
        let (run, mut sequences) = (&*self.0, Vec::with_capacity(self.1.len()));
        if !run.has_stopped.load(Ordering::Relaxed) {
            sequences.extend(run.places[self.1.clone()].iter().map_while(|place| {
                let id = run.series.as_deref().map(|name| (name, place.number));
                store(&run.message(place), id)
            }));
            (run.has_stopped).store(sequences.len() < self.1.len(), Ordering::Relaxed);
        }
        sequences
    }
}

impl Handle {
    /// Stores each run's messages up to the first that the stream does not take, and gives their
    /// sequences. [`Self::store_all`] with the rest tells why. All go in the flow of the first.
    pub async fn store_runs(&self, runs: &[Arc<Run>]) -> Result<Vec<Vec<u64>>, Error> {
        let Some(first) = runs.first() else {
            return Ok(Vec::new());
        };
        let (mut publisher, mut parts, mut size) = (self.publisher(), Vec::new(), 0);
        for (index, run) in runs.iter().enumerate() {
            let is_too_large = |one: MessageRef<'_>| one.size() > self.shared.info.max_payload;
            let subject = MessageRef::new(&run.subject, &[]);
            if self.check_storable(&subject).is_err() || run.messages().any(is_too_large) {
                continue;
            }
            let route = publisher.route(&run.subject);
            let stream = route.stream;
            if route.copies() > 0 {
                for message in run.messages() {
                    publisher.deliver(&run.subject, &message, None);
                }
            }
            parts.extend(run.parts().map(|part| (index, subject, stream, part)));
            size += run.size() + size_of_val(&run.places[..]);
        }
        drop(publisher);
        let mut outcomes = Vec::with_capacity(parts.len());
        let push = |batch: &mut Batch<Envelope>| {
            for (index, subject, stream, part) in parts {
                let (operation, (caller, outcome)) = (Operation::Store(part), oneshot::channel());
                let answer = Answer::Call(Box::new(Call { operation, caller }));
                batch.push(&subject, Envelope { stream, answer });
                outcomes.push((index, outcome));
            }
        };
        let flow = self.flow_of(&MessageRef::new(&first.subject, &[]));
        let staged = self.shared.intake.stage(flow, (size, false), push);
        staged.await.map_err(|_| Error::Stopped)?;
        let mut stored = vec![Vec::new(); runs.len()];
        // The last is answered last, so the caller wakes once.
        let mut answers = Vec::with_capacity(outcomes.len());
        for (index, outcome) in outcomes.into_iter().rev() {
            answers.push((index, outcome.await.map_err(|_| Error::Stopped)?));
        }
        for (index, answer) in answers.into_iter().rev() {
            match answer {
                Outcome::Sequences(sequences) => stored[index].extend(sequences),
                Outcome::Receipt(Err(error)) => return Err(Error::Refused(error)),
                _ => {}
            }
        }
        Ok(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_bounded_and_none_is_stored_after_a_refusal() {
        let mut run = Run::new("a".to_owned(), Some("s".to_owned()), 0);
        let sizes = [
            vec![1; 200],
            vec![PART_BYTES + 1, PART_BYTES / 2, PART_BYTES / 2, 1],
        ];
        for (number, size) in (0..).zip(sizes.concat()) {
            run.push(number, HeaderBlock::default(), &vec![0; size]);
        }
        run.skip(10);
        let run = Arc::new(run);
        let parts = Vec::from_iter(run.parts());
        let counts = Vec::from_iter(parts.iter().map(|part| part.1.len()));
        assert_eq!(counts, [128, 62, 1, 2, 1]);
        assert_eq!(parts.iter().map(RunPart::size).sum::<usize>(), run.size());

        let store = |part: &RunPart| {
            part.store_each(|_, id| id.map(|(_, number)| number.into()).filter(|it| *it != 150))
        };
        let stored = Vec::from_iter(parts.iter().flat_map(store));
        assert_eq!(stored, Vec::from_iter(10..150));
    }
}
