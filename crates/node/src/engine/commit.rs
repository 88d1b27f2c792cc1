//! A commit in two halves, so that the next one can be gathered while this one is written.
//!
//! Invariant: at most one is in flight, and its output is sent only after its sync has succeeded.

use std::time::{Duration, Instant};

use buslane_wire::jetstream::AckSubject;

use super::Engine;
use super::output::{Sealed, Undelivered};

/// Changes and the output that waits for them. Running it needs nothing of the engine.
#[must_use = "nothing more is committed until this has been run and finished"]
pub(super) struct Commit {
    changes: buslane_store::Commit,
    output: Sealed,
}

/// The result of a commit, for [`Engine::finish_commit`].
#[must_use = "nothing more is committed until this is given back"]
pub(super) struct Committed {
    changes: buslane_store::Committed,
    output: Sealed,
    took: Duration,
    /// How many callers in this process it answers.
    pub(super) callers: usize,
}

impl Commit {
    /// Writes and syncs. This blocks.
    pub(super) fn run(self) -> Committed {
        let start = Instant::now();
        Committed {
            changes: self.changes.run(),
            callers: self.output.callers(),
            output: self.output,
            took: start.elapsed(),
        }
    }
}

impl Committed {
    /// Sends the output, if the commit has succeeded, without waiting for the engine.
    pub(super) fn send_output(&mut self) {
        if self.changes.is_durable() {
            self.output.send();
        }
    }
}

impl Engine {
    /// If there is nothing to write, this sends the output at once.
    pub(super) fn begin_commit(&mut self) -> Option<Commit> {
        self.end_served_pulls();
        let context = &mut self.context;
        if self.failure.is_none() && context.store.pending_bytes() > 0 {
            context.output.send_durable();
            (context.output.timeline).note_time(context.now, context.store.notes());
            match context.store.begin_commit() {
                Ok(None) => {}
                Ok(Some(changes)) => {
                    let output = context.output.seal();
                    return Some(Commit { changes, output });
                }
                Err(error) => self.fail(&error),
            }
        }
        self.context.output.send_all();
        None
    }

    pub(super) fn finish_commit(&mut self, mut committed: Committed) {
        committed.send_output();
        match self.context.store.finish_commit(committed.changes) {
            Ok(()) => self.context.statistics.commits.record(committed.took),
            Err(error) => self.fail(&error),
        }
        self.context.output.finish(committed.output);
        if self.failure.is_some() {
            self.context.output.send_all();
        }
    }

    /// Makes everything so far durable, and only then sends the output.
    pub(super) fn commit(&mut self) {
        if let Some(commit) = self.begin_commit() {
            self.finish_commit(commit.run());
        }
    }

    /// A caller's pull takes all that arrives until the commit that records its first delivery.
    fn end_served_pulls(&mut self) {
        while let Some(address) = self.context.serving_callers.pop() {
            let stream = self.streams.get(address.stream);
            if let Some(consumer) = stream.and_then(|one| one.consumers.get_mut(address.slot)) {
                consumer.end_served_pulls(&mut self.context);
            }
        }
    }

    /// Makes the deliveries due again whose reader left during the last commit.
    pub(super) fn take_back_undelivered(&mut self) {
        for undelivered in std::mem::take(&mut self.context.output.undelivered) {
            match undelivered {
                _ if self.failure.is_some() => {}
                Undelivered::Message(subject) => {
                    let Some(ack) = AckSubject::parse(&subject) else {
                        continue;
                    };
                    let names = (ack.stream, ack.consumer);
                    let outcome = self.with_consumer(names, |consumer, context| {
                        consumer.take_back(ack.stream_sequence, ack.deliveries, context);
                        Ok(())
                    });
                    self.finish_step(outcome.map(drop));
                }
                Undelivered::Pull(address, mut taken) => {
                    self.work_on_consumer(address, |consumer, context| {
                        (taken.messages).drain(|_, numbers| {
                            consumer.take_back(
                                numbers.stream_sequence,
                                numbers.deliveries,
                                context,
                            );
                        });
                    });
                }
            }
        }
    }
}
