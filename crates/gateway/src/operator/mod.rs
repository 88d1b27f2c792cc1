//! What the operator sees of orgs and sets for them, the same on the ops port and the command line.
//!
//! A listing reads every stream's size. The rest costs a few requests for each org, so it is read
//! only for those on the page, unless the order depends on it.

mod configured;
mod limits;
mod report;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use buslane_bus::{Bus, Holding, HoldingKind, Org, StreamName};
use buslane_queue::{Error, OrgSummary, Queue};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};

pub use self::configured::{Configured, ask_for_settings, tell_settings};
pub use self::limits::{UNLIMITED, parse_limit, parse_quota, parse_size};
pub use self::report::{Largest, OrgDetails, OrgList, OrgReport};
use crate::quota::{Accounts, Measurement, name_of};
use crate::{Quota, Quotas, Refusal};

/// Few, since each takes a turn on the bus beside the tenants.
const ORGS_AT_ONCE: usize = 8;
const LARGEST_OF_A_KIND: usize = 10;

/// What a list of orgs is sorted by, largest first. Equal ones are in order of their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is a field of the report")]
pub enum Sort {
    #[default]
    Disk,
    Memory,
    Backlog,
    Dead,
    Failing,
}

impl FromStr for Sort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "disk" => Self::Disk,
            "memory" => Self::Memory,
            "backlog" => Self::Backlog,
            "dead" => Self::Dead,
            "failing" => Self::Failing,
            _ => return Err("expected disk, memory, backlog, dead or failing"),
        })
    }
}

/// A change to an org's settings.
#[derive(Clone, Debug, Default)]
pub struct OrgChange {
    /// `None` removes the stored limit, and `Some(None)` is unlimited.
    pub quotas: BTreeMap<Quota, Option<Option<u64>>>,
    /// Suspends or resumes it.
    pub suspended: Option<bool>,
}

/// The operator's operations.
#[derive(Clone)]
pub struct Operator {
    pub(crate) bus: Bus,
    pub(crate) queue: Queue,
    pub(crate) quotas: Arc<Quotas>,
    /// A running instance's, which know what its callers have under way.
    pub(crate) accounts: Option<Arc<Accounts>>,
    /// An instance makes one listing at a time.
    pub(crate) listing: Arc<tokio::sync::Mutex<()>>,
}

/// What an org's streams say about it.
#[derive(Default)]
struct Tally {
    measurement: Measurement,
    /// Its streams of records, each with its namespace and count of entries. A listing holds this
    /// for every org at once, so it is no more than that.
    states: Vec<(Org, StreamName, u64)>,
    is_partial: bool,
}

impl Tally {
    fn count(&mut self, bus: &Bus, namespace: Org, holding: Holding) {
        self.measurement.count(bus, &holding);
        self.is_partial |= !holding.is_reachable();
        if holding.kind == HoldingKind::QueueSpace && !Queue::is_topic(&holding) {
            let entries = holding.info.state.messages;
            self.states.push((namespace, holding.stream, entries));
        }
    }

    fn used(&self, quota: Quota) -> u64 {
        self.measurement.used[quota as usize]
    }
}

impl Operator {
    /// For a command. `queue` must have been started with orgs that were read.
    pub fn new(bus: Bus, queue: Queue, quotas: Quotas) -> Self {
        Self {
            bus,
            queue,
            quotas: Arc::new(quotas),
            accounts: None,
            listing: Arc::default(),
        }
    }

    /// One page of the orgs that hold anything, or for which anything is set.
    pub async fn list(&self, sort: Sort, offset: usize, limit: usize) -> Result<OrgList, Refusal> {
        let _alone = self.listing.lock().await;
        let mut tallies = BTreeMap::new();
        tallies.extend((self.queue.orgs().names().into_iter()).map(|org| (org, Tally::default())));
        let count = |namespace: Org, holding| {
            let tally = tallies.entry(namespace.without_scratch()).or_default();
            tally.count(&self.bus, namespace, holding);
        };
        self.bus.jetstream().all_holdings(count).await?;
        let (total, mut tallies) = (tallies.len(), Vec::from_iter(tallies));
        let size = match sort {
            Sort::Disk => Some(Quota::DiskBytes),
            Sort::Memory => Some(Quota::MemoryBytes),
            _ => None,
        };
        if let Some(quota) = size {
            tallies.sort_by_key(|(_, tally)| Reverse(tally.used(quota)));
            tallies = tallies.into_iter().skip(offset).take(limit).collect();
        }
        let reports = stream::iter(tallies).map(|(org, tally)| self.report(org, tally));
        let reports = reports.buffered(ORGS_AT_ONCE).map_ok(|(report, _)| report);
        let mut orgs: Vec<OrgReport> = reports.try_collect().await?;
        if size.is_none() {
            orgs.sort_by_key(|report| {
                Reverse(match sort {
                    Sort::Backlog => report.backlog,
                    Sort::Dead => report.dead_letters,
                    _ => report.failing,
                })
            });
            orgs = orgs.into_iter().skip(offset).take(limit).collect();
        }
        Ok(OrgList { orgs, total })
    }

    /// Describes an org, even one that holds nothing.
    pub async fn show(&self, org: &Org) -> Result<OrgDetails, Refusal> {
        let (mut tally, mut largest) = (Tally::default(), Vec::new());
        for namespace in self.namespaces(org).await? {
            let holdings = self.bus.jetstream().holdings(&namespace).await?;
            if namespace == *org {
                largest = self.largest(org, &holdings).await;
            }
            for holding in holdings {
                tally.count(&self.bus, namespace.clone(), holding);
            }
        }
        let (report, summary) = self.report(org.clone(), tally).await?;
        let failures = summary.failures;
        Ok(OrgDetails {
            report,
            largest,
            failures,
        })
    }

    /// Stores a change, which every instance obeys within two seconds.
    pub async fn set(&self, org: &Org, change: OrgChange) -> Result<(), Refusal> {
        for (quota, limit) in &change.quotas {
            let checked = limit.map_or(Ok(()), |limit| quota.check(limit));
            checked.map_err(|rule| Refusal::field(quota.name(), rule))?;
        }
        if change.suspended == Some(false) && self.queue.orgs().get(org).importer.is_some() {
            return Err(Refusal::Conflict(
                "an import into the org has not ended; run it again, or delete the org",
            ));
        }
        let updating = self.queue.orgs().update(org, |settings| {
            settings.suspended = change.suspended.unwrap_or(settings.suspended);
            for (quota, limit) in &change.quotas {
                match limit {
                    Some(limit) => settings.quotas.insert(quota.name().to_owned(), *limit),
                    None => settings.quotas.remove(quota.name()),
                };
            }
        });
        updating.await?;
        match change.suspended {
            Some(false) => self.wake(org).await,
            _ => Ok(()),
        }
    }

    /// Makes all of an org's timers due.
    pub async fn wake(&self, org: &Org) -> Result<(), Refusal> {
        for namespace in self.namespaces(org).await? {
            self.queue.wake_org(&namespace).await?;
        }
        Ok(())
    }

    /// An org's scratch namespaces, and then the org.
    pub async fn namespaces(&self, org: &Org) -> Result<Vec<Org>, Refusal> {
        let mut namespaces = self.bus.jetstream().scratch_namespaces(org).await?;
        namespaces.push(org.clone());
        Ok(namespaces)
    }

    async fn report(&self, org: Org, mut tally: Tally) -> Result<(OrgReport, OrgSummary), Error> {
        let (mut summary, is_whole) = (OrgSummary::default(), !tally.is_partial);
        // Asking a server that is down would take seconds for each org.
        for (namespace, stream, entries) in tally.states.iter().filter(|_| is_whole) {
            let groups = self.queue.count_cursor_groups(namespace, stream).await?;
            tally.measurement.add(Quota::Consumers, groups as u64);
            let summing = (self.queue).summarize(namespace, (stream, *entries), &mut summary);
            if let Err(error) = summing.await {
                tracing::warn!(%org, ?error, "the org's queues cannot be summed up");
                tally.is_partial = true;
                break;
            }
        }
        tally.measurement.add(Quota::Triggers, summary.triggers);
        tally.measurement.add(Quota::Schedules, summary.schedules);
        if let Some(account) = self.accounts.as_ref().and_then(|all| all.find(&org)) {
            for quota in [Quota::ParkedRequests, Quota::NatsConnections] {
                tally.measurement.add(quota, account.used(quota));
            }
        }
        let settings = self.queue.orgs().get(&org);
        let limits = self.quotas.limits(&org, &settings);
        let quotas = || Quota::ALL.iter().copied();
        let held = quotas().filter(|quota| *quota != Quota::RequestsPerSecond);
        let report = OrgReport {
            org: org.to_string(),
            usage: held
                .map(|quota| (quota.name(), tally.used(quota)))
                .collect(),
            limits: quotas()
                .map(|quota| (quota.name(), limits.get(quota)))
                .collect(),
            backlog: summary.backlog,
            dead_letters: summary.dead_letters,
            failing: summary.failing,
            suspended: settings.is_closed(),
            importing: settings.importer.is_some(),
            partial: tally.is_partial,
            quotas: (settings.quotas.into_iter())
                .map(|(name, limit)| (name, limit.map_or(UNLIMITED.into(), Into::into)))
                .collect(),
        };
        Ok((report, summary))
    }

    async fn largest(&self, org: &Org, holdings: &[Holding]) -> Vec<Largest> {
        let mut chosen = Vec::from_iter(holdings);
        chosen.retain(|one| one.kind != HoldingKind::QueueSpace || Queue::is_topic(one));
        chosen.sort_by_key(|one| Reverse(one.info.state.bytes));
        let mut kinds = Vec::new();
        chosen.retain(|one| {
            let is_kept =
                kinds.iter().filter(|kind| **kind == one.kind).count() < LARGEST_OF_A_KIND;
            kinds.extend(is_kept.then_some(one.kind));
            is_kept
        });
        let topics = chosen.iter().filter(|one| Queue::is_topic(one));
        let streams = HashSet::from_iter(topics.map(|one| one.stream.clone()));
        let topics = (self.queue.topics_of_streams(org, streams).await).unwrap_or_default();
        let describe = |one: &Holding| {
            let ((kind, name), state) = (
                name_of(org, one.kind, &one.stream, &topics)?,
                &one.info.state,
            );
            let (bytes, messages) = (state.bytes, state.messages);
            Some(Largest {
                kind,
                name,
                bytes,
                messages,
            })
        };
        chosen.into_iter().filter_map(describe).collect()
    }
}
