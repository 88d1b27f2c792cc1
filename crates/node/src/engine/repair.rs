//! Makes streams and consumers fit what could be read of a damaged store.
//!
//! Where a note is missing it errs towards repeating: a message may be delivered again, but none is
//! passed over, and no sequence that a consumer has seen is given out a second time.

use std::sync::Arc;

use buslane_store::{Disk, Options, RepairScan, Snapshot};
use buslane_wire::jetstream::StreamConfig;

use super::context::StoreResult;
use super::stream::{Stream, config};
use super::streams::Streams;
use crate::maintenance::Report;

pub(crate) struct Repair {
    scan: RepairScan,
    streams: Streams,
    pub(crate) report: Report,
}

impl Repair {
    pub(crate) fn scan(disk: Arc<dyn Disk>) -> StoreResult<Self> {
        let mut streams = Streams::default();
        let mut has_stray_notes = false;
        let mut scan = RepairScan::scan(disk, |notes| {
            has_stray_notes |= !streams.replay_for_repair(notes)
        })?;
        let mut report = Report {
            damage: scan.damage().to_vec(),
            has_lost_changes: scan.has_lost_changes() || has_stray_notes,
            ..Report::default()
        };
        for stream in streams.iter_mut() {
            scan.spend(stream.id, 0);
            for consumer in stream.consumers.iter_mut() {
                scan.spend(stream.id, consumer.highest_delivered());
                if report.has_lost_changes {
                    consumer.rewind_to_floor();
                }
            }
        }
        for (id, messages) in scan.lanes().collect::<Vec<_>>() {
            if streams.get(id).is_none() && messages > 0 {
                let mut adopted = StreamConfig {
                    name: format!("recovered-{id}"),
                    ..StreamConfig::default()
                };
                // Only the defaults are wanted; these settings cannot be refused.
                let _ = config::admit(&mut adopted, false);
                report.adopted.push(adopted.name.clone());
                streams.insert(Stream::restore(id, 0, adopted));
            }
            let Some(stream) = streams.get(id) else {
                scan.discard(id);
                continue;
            };
            report.streams += 1;
            report.consumers += stream.consumers.len() as u64;
            report.messages += messages;
            let lost = Some(scan.lost(id)).filter(|runs| !runs.is_empty());
            (report.lost).extend(lost.map(|runs| (stream.name.to_string(), runs)));
        }
        Ok(Self {
            scan,
            streams,
            report,
        })
    }

    pub(crate) fn write(self, target: Arc<dyn Disk>, options: Options) -> StoreResult<Report> {
        let mut notes = Snapshot::default();
        self.streams.write_notes(&mut notes);
        self.scan.write(target, options, &notes.into_bytes())?;
        Ok(self.report)
    }
}
