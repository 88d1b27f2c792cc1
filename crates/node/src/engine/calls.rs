//! Serves the typed calls of this process. Each stands for several messages of a NATS client.

use buslane_store::Stage;
use buslane_wire::jetstream::{AckSubject, AckVerb};
use buslane_wire::{Message, MessageRef};

use super::Engine;
use super::context::StoreResult;
use super::filter::search_by;
use super::output::Requester;
use crate::Absent;
use crate::intake::{Call, Operation, Outcome};
use crate::local::RunPart;
use crate::routing::StreamId;

impl Engine {
    /// The subject of a pull or a list of acks ends with the stream and the consumer.
    pub(super) fn serve_call(
        &mut self,
        message: &MessageRef<'_>,
        stream: Option<StreamId>,
        Call { operation, caller }: Call,
    ) -> StoreResult<()> {
        let (rest, consumer) = message.subject.rsplit_once('.').unwrap_or_default();
        let names = (rest.rsplit('.').next().unwrap_or_default(), consumer);
        let (mut caller, mut outcome) = (Some(caller), Outcome::Nobody);
        let served = match operation {
            _ if self.failure.is_some() => Ok(()),
            Operation::Pull(pull) => {
                let served = self.with_consumer(names, |consumer, context| {
                    if let Some(caller) = caller.take() {
                        consumer.pull_for_caller(caller, pull, context);
                    }
                    Ok(())
                });
                served.map(drop)
            }
            Operation::Ack(_, absent) if !self.is_absent(&absent) => {
                // It tells nothing, so it need not wait for a commit.
                self.context.output.stage = Stage::Durable;
                Ok(())
            }
            Operation::Ack(sequences, _) => self.ack_all(names, &sequences, &mut outcome),
            Operation::StoreThenAck(ack) => {
                self.store_then_ack(message, stream, &ack, &mut outcome)
            }
            Operation::Store(part) => self.store_part(stream, &part, &mut outcome),
        };
        if let Some(caller) = caller {
            self.context.output.tell(caller, outcome);
        }
        self.context.output.stage = Stage::Pending;
        served
    }

    /// False if the store cannot tell.
    fn is_absent(&mut self, Absent { stream, patterns }: &Absent) -> bool {
        let Some(id) = self.streams.named(stream).map(|stream| stream.id) else {
            return true;
        };
        patterns.iter().all(|pattern| {
            let store = &mut self.context.store;
            matches!(
                search_by(pattern, |keys| store.find_last(id, u64::MAX, keys)),
                Ok(None)
            )
        })
    }

    fn ack_all(
        &mut self,
        names: (&str, &str),
        sequences: &[u64],
        outcome: &mut Outcome,
    ) -> StoreResult<()> {
        let removes = (self.streams.named(names.0)).is_some_and(|one| one.removes_acknowledged());
        let served = self.with_consumer(names, |consumer, context| {
            for &stream_sequence in sequences {
                let ack = AckSubject {
                    stream_sequence,
                    ..AckSubject::default()
                };
                if (consumer.prepare_ack(&ack, AckVerb::Ack, removes, context)).is_err() {
                    return Ok(());
                }
                consumer.acknowledge(&ack, AckVerb::Ack, context);
            }
            *outcome = Outcome::Receipts(Vec::new());
            Ok(())
        });
        served.map(drop)
    }

    fn store_part(
        &mut self,
        stream: Option<StreamId>,
        part: &RunPart,
        outcome: &mut Outcome,
    ) -> StoreResult<()> {
        let context = &mut self.context;
        let mut stream = stream.and_then(|id| self.streams.get(id));
        *outcome =
            Outcome::Sequences(part.store_each(|message, id| {
                stream.as_mut()?.publish_in_run(message, id, context).ok()
            }));
        stream.map_or(Ok(()), |stream| stream.settle(context))
    }

    /// The outcome lists the receipt, and then whether the ack was taken, unless none was sent.
    fn store_then_ack(
        &mut self,
        message: &MessageRef<'_>,
        stream: Option<StreamId>,
        ack: &Message,
        outcome: &mut Outcome,
    ) -> StoreResult<()> {
        let mut served = stream.map_or(Ok(false), |id| {
            self.store(id, message, &mut Requester::List)
        });
        if let (Ok(_), [Ok(Some(_))]) = (&served, &self.context.output.receipts[..]) {
            served = self.acknowledge(&ack.borrowed(), &mut Requester::List);
        }
        *outcome = Outcome::Receipts(std::mem::take(&mut self.context.output.receipts));
        served.map(drop)
    }
}
