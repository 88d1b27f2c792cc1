//! An org's own use and limits.

use buslane_queue::Error;

use crate::{Action, Caller, Quota, Refusal};

/// What an org holds, and what it may.
#[derive(Clone, Debug)]
pub struct Usage {
    used: [u64; Quota::ALL.len()],
    limits: [Option<u64>; Quota::ALL.len()],
}

impl Usage {
    /// How much of a quota is in use. It is zero for the request rate.
    pub fn used(&self, quota: Quota) -> u64 {
        self.used[quota as usize]
    }

    /// `None` is unlimited.
    pub fn limit(&self, quota: Quota) -> Option<u64> {
        self.limits[quota as usize]
    }
}

impl Caller {
    /// Measures the caller's org. One with many thousands of streams may get its last measurement.
    pub async fn usage(&self) -> Result<Usage, Refusal> {
        self.authorize(Action::Read)?;
        self.measure_usage().await
    }

    pub(crate) async fn measure_usage(&self) -> Result<Usage, Refusal> {
        self.check_no_prefix()?;
        self.account
            .ledger
            .measure()
            .await
            .map_err(|error| match error {
                Error::Bus(error) => Refusal::Bus(error),
                other => other.into(),
            })?;
        Ok(Usage {
            used: std::array::from_fn(|index| self.account.used(Quota::ALL[index])),
            limits: std::array::from_fn(|index| self.account.limits.get(Quota::ALL[index])),
        })
    }
}
