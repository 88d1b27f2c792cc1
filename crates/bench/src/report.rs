//! The Markdown table of medians.

use std::fmt::Display;

use crate::rows::Sample;

pub(crate) const HEADING: &str = "\
| Workload | buslane | Baseline | Baseline server | buslane's advantage |
|---|---|---|---|---|";

pub(crate) fn line(
    title: &str,
    baseline: Option<impl Display>,
    ours: &[Sample],
    theirs: &[Sample],
) -> String {
    let cells = match (median(ours), median(theirs), baseline) {
        (Some(ours), Some(theirs), Some(baseline)) => {
            let advantage = ours.score() / theirs.score();
            format!("{ours} | {theirs} | {baseline} | {advantage:.2}×")
        }
        (Some(ours), ..) => format!("{ours} | | |"),
        (None, ..) => "| | |".to_owned(),
    };
    format!("| {title} | {cells} |")
}

/// The middle run, whole, so that a rate and the CPU time beside it belong together.
fn median(samples: &[Sample]) -> Option<Sample> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|left, right| left.score().total_cmp(&right.score()));
    sorted.get(sorted.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::ServerKind;

    #[test]
    fn a_line_compares_medians_and_less_memory_is_better() {
        let runs = |sizes: [u64; 3]| sizes.map(|mebibytes| Sample::Memory(mebibytes << 20));
        let baseline = Some(ServerKind::NatsServer);
        let line = line("Memory", baseline, &runs([90, 10, 20]), &runs([50, 80, 70]));
        assert!(line.ends_with("| 20.0 MiB | 70.0 MiB | nats-server | 3.50× |"));
    }
}
