//! Creating, updating and deleting a stream or bucket within the org's quotas. The caller's rights
//! and the config have been checked before.

use buslane_bus::wire::jetstream::{StreamConfig, StreamInfo};
use buslane_bus::{Filter, Reserve, StreamName};

use crate::operations::lookup::exists;
use crate::quota::Placement;
use crate::quota::estimate::stream_index;
use crate::{Caller, Quota, Refusal};

impl Caller {
    /// `counted_as` is the quota of streams or that of buckets.
    pub(crate) async fn add_stream(
        &self,
        counted_as: Quota,
        stream: &StreamName,
        subjects: &[Filter],
        config: StreamConfig,
    ) -> Result<StreamInfo, Refusal> {
        let (jetstream, ledger) = (&self.services.jetstream, &self.account.ledger);
        let placement = Placement::of_stream(&self.services.bus, &config);
        let needs = [
            (counted_as, 1),
            (Quota::IndexBytes, stream_index(subjects, &config)),
            (placement.quota(), placement.reserved_bytes),
        ];
        let exists = || exists(jetstream.stream_info(stream));
        let _admitted = self.admit_creation(&needs, exists).await?;
        ledger.expect(placement);
        let info = jetstream.create_stream(stream, subjects, config).await?;
        ledger.note_stream(stream.as_str(), placement);
        Ok(info)
    }

    pub(crate) async fn change_stream(
        &self,
        stream: &StreamName,
        old: &StreamInfo,
        subjects: &[Filter],
        config: StreamConfig,
    ) -> Result<StreamInfo, Refusal> {
        let [before, placement] =
            [&old.config, &config].map(|config| Placement::of_stream(&self.services.bus, config));
        let counted = before.reserved_bytes.max(old.state.bytes);
        let old_index = stream_index(&old.config.subjects, &old.config);
        let needs = [
            (
                Quota::IndexBytes,
                stream_index(subjects, &config).saturating_sub(old_index),
            ),
            (
                placement.quota(),
                placement.reserved_bytes.saturating_sub(counted),
            ),
        ];
        let _admitted = (self.admit_creation(&needs, || async { Ok(false) })).await?;
        // Lower limits free space. An update can be repeated at will, so it gets the least reserve.
        let jetstream = self.services.jetstream.with_reserve(Reserve::Copy);
        let info = jetstream.update_stream(stream, subjects, config).await?;
        self.account.ledger.note_stream(stream.as_str(), placement);
        self.account.ledger.note_change();
        Ok(info)
    }

    pub(crate) async fn remove_stream(
        &self,
        counted_as: Quota,
        stream: &StreamName,
    ) -> Result<(), Refusal> {
        let (ledger, jetstream) = (&self.account.ledger, &self.services.jetstream);
        (ledger.delete(counted_as, jetstream.delete_stream(stream))).await?;
        ledger.note_stream(stream.as_str(), Placement::default());
        Ok(())
    }
}
