//! The lines of the table.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::run::Run;
use super::{floods, groups, nats_port, operator, quotas, timers, waiting};

type Load = for<'a> fn(&'a Run<'a>) -> LocalBoxFuture<'a, Result<()>>;

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    /// The server's configuration file.
    pub(super) config: &'static str,
    /// The settings of the quiet org's topic.
    pub(super) quiet_topic: &'static str,
    pub(super) load: Load,
}

const fn case(name: &'static str, title: &'static str, load: Load) -> Case {
    Case {
        name,
        title,
        config: "",
        quiet_topic: "{}",
        load,
    }
}

pub(super) const CASES: &[Case] = &[
    case(
        "neighbours-retention",
        "300 groups, `retentionMs: 0` and a 7 MiB message",
        |run| Box::pin(groups::retention(run)),
    ),
    case(
        "neighbours-topic-info",
        "`GET`s of such a topic with 1,000 groups",
        |run| Box::pin(groups::topic_info(run)),
    ),
    case("neighbours-groups", "Making 1,000 groups", |run| {
        Box::pin(groups::creation(run))
    }),
    case(
        "neighbours-event-streams",
        "2,000 event streams and 1 MiB publishes",
        |run| Box::pin(waiting::event_streams(run)),
    ),
    case(
        "neighbours-scattered-reads",
        "2,000 readers of 1 MiB messages at scattered offsets",
        |run| Box::pin(waiting::scattered_reads(run)),
    ),
    case("neighbours-parked", "4,000 parked consumes", |run| {
        Box::pin(waiting::parked_consumes(run))
    }),
    case("neighbours-buckets", "10,000 buckets", |run| {
        Box::pin(quotas::buckets(run))
    }),
    Case {
        config: "[quotas.orgs.noisy]\ndisk_bytes = '1MiB'\nrequests_per_second = 1",
        ..case(
            "neighbours-absent-keys",
            "100,000 deletes of absent keys, with a quota of 1 MiB",
            |run| Box::pin(quotas::absent_keys(run)),
        )
    },
    case("neighbours-dedup-ids", "A million dedup ids", |run| {
        Box::pin(quotas::dedup_ids(run))
    }),
    case(
        "neighbours-subjects",
        "A million distinct subjects",
        |run| Box::pin(quotas::subjects(run)),
    ),
    Case {
        config: "max_memory = '4MiB'\n[quotas]\nmemory_bytes = '1MiB'",
        quiet_topic: r#"{"storage": "memory", "retentionMs": 0}"#,
        ..case(
            "neighbours-memory",
            "Empty messages, with a quota of 1 MiB in 4 MiB of memory",
            |run| Box::pin(quotas::empty_messages(run)),
        )
    },
    Case {
        config: "[quotas.orgs.noisy]\ndisk_bytes = '16MiB'",
        ..case(
            "neighbours-disk-quota",
            "Filling a disk quota, then settling and deleting",
            |run| Box::pin(quotas::full_disk_quota(run)),
        )
    },
    case("neighbours-nacks", "12,000 delayed nacks", |run| {
        Box::pin(timers::delayed_nacks(run))
    }),
    Case {
        config: "allow_target = ['127.0.0.1']",
        ..case(
            "neighbours-triggers",
            "10,000 orgs with an idle trigger each",
            |run| Box::pin(timers::idle_triggers(run)),
        )
    },
    case(
        "neighbours-delayed-300k",
        "300,000 delayed messages that fall due together",
        |run| Box::pin(timers::due_together(run, 300_000)),
    ),
    case(
        "neighbours-delayed-1m",
        "A million delayed messages that fall due together",
        |run| Box::pin(timers::due_together(run, 1_000_000)),
    ),
    case(
        "neighbours-small-publishes",
        "A flood of small publishes",
        |run| Box::pin(floods::small_publishes(run)),
    ),
    case(
        "neighbours-large-publishes",
        "A flood of 1 MiB publishes",
        |run| Box::pin(floods::large_publishes(run)),
    ),
    case("neighbours-purges", "A flood of purges", |run| {
        Box::pin(floods::purges(run))
    }),
    case("neighbours-listings", "A flood of listings", |run| {
        Box::pin(floods::listings(run))
    }),
    case("neighbours-cold-reads", "A flood of cold reads", |run| {
        Box::pin(floods::cold_reads(run))
    }),
    case("neighbours-topics", "A flood of new topics", |run| {
        Box::pin(floods::topics(run))
    }),
    case(
        "neighbours-nats-flood",
        "A flood of acknowledged publishes on the NATS port",
        |run| Box::pin(nats_port::flood(run)),
    ),
    case(
        "neighbours-nats-stopped-readers",
        "Flooded readers on the NATS port that have stopped",
        |run| Box::pin(nats_port::stopped_readers(run)),
    ),
    case(
        "neighbours-org-list",
        "The operator lists 10,000 orgs",
        |run| Box::pin(operator::listings(run)),
    ),
];
