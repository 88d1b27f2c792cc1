//! A consumer's progress on its way to another server, or from one.

use super::Consumer;
use super::progress::{Change, Pair, Position, Unsettled};
use crate::engine::context::Context;
use crate::transfer;

impl Consumer {
    /// With one page of the unsettled messages after a sequence.
    pub(in crate::engine) fn export(&self, after: u64, context: &Context) -> transfer::Progress {
        let Position {
            delivered, floor, ..
        } = self.progress.position;
        let describe = |(sequence, held): (u64, Option<Unsettled>)| transfer::Unsettled {
            sequence,
            first_delivery: held.map_or(1, |held| held.first_delivery),
            deliveries: held.map_or(self.config.max_deliver.max(1) as u64, |it| it.deliveries),
            deadline: held.map(|held| context.output.timeline.stamp(held.deadline)),
        };
        let open = (self.progress).open_after(after, transfer::UNSETTLED_PER_PAGE);
        transfer::Progress {
            delivered: (delivered.consumer, delivered.stream),
            ack_floor: (floor.consumer, floor.stream),
            selection_end: self.backlog.selection_end(),
            unsettled: open.into_iter().map(describe).collect(),
        }
    }

    /// Takes the position, and adds the unsettled messages.
    pub(in crate::engine) fn import(&mut self, given: &transfer::Progress, context: &mut Context) {
        self.reconfigure(self.config.clone(), given.selection_end);
        self.write_config(context.store.notes());
        for one in &given.unsettled {
            let change = one.deadline.map(|deadline| Unsettled {
                first_delivery: one.first_delivery,
                deliveries: one.deliveries,
                deadline: context.output.timeline.deadline(deadline).max(1),
            });
            let exhausted = Change::Exhaust(one.sequence);
            let change = change.map_or(exhausted, |held| Change::Hold(one.sequence, held));
            self.change(change, context);
        }
        let pair = |(consumer, stream)| Pair { consumer, stream };
        let position = Position {
            cursor: given.delivered.1 + 1,
            delivered: pair(given.delivered),
            floor: pair(given.ack_floor),
        };
        self.change(Change::Move(position), context);
        context.ready_consumers.push(self.address.slot);
    }
}
