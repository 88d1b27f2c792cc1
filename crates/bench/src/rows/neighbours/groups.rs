//! Topics with many groups.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::run::{PUBLISH, Run, TOPIC, publish_body};
use crate::rows::Sample;

const LARGE_MESSAGE: usize = 7 << 20;

/// Returns how long each took.
async fn create_groups(run: &Run<'_>, count: u64) -> Result<Vec<Duration>> {
    let mut connection = run.connect().await?;
    let mut times = Vec::new();
    for index in 0..count {
        let begun = Instant::now();
        let group = format!("{TOPIC}/group/g{index}");
        connection.call("PUT", &group, "{}").await?;
        times.push(begun.elapsed());
    }
    Ok(times)
}

/// Leaves one large message that retention would remove if the groups had settled it.
async fn hold_large_message(run: &Run<'_>, groups: u64) -> Result<()> {
    run.call("PUT", TOPIC, r#"{"retentionMs": 0}"#).await?;
    run.unmeasured(create_groups(run, run.count(groups)))
        .await?;
    run.call("POST", PUBLISH, &publish_body(LARGE_MESSAGE))
        .await?;
    Ok(())
}

pub(super) async fn retention(run: &Run<'_>) -> Result<()> {
    hold_large_message(run, 300).await?;
    let share = run.cpu_share(run.flood_time()).await?;
    run.note(Sample::Load(share));
    Ok(())
}

pub(super) async fn topic_info(run: &Run<'_>) -> Result<()> {
    hold_large_message(run, 1000).await?;
    let totals = run.repeat(4, &run.request("GET", TOPIC, "")).await?;
    let cpu = totals.cpu_per_request();
    run.note(format!("{totals}, {cpu:.1?} of CPU each"));
    Ok(())
}

pub(super) async fn creation(run: &Run<'_>) -> Result<()> {
    run.call("PUT", TOPIC, "{}").await?;
    let times = create_groups(run, run.count(1000)).await?;
    let tenth = times.len().div_ceil(10);
    let first: Duration = times[..tenth].iter().sum();
    let last: Duration = times[times.len() - tenth..].iter().sum();
    let ratio = last.div_duration_f64(first);
    run.note(format!(
        "the last {tenth} took {last:.0?}, {ratio:.1}× the first {tenth}"
    ));
    Ok(())
}
