//! Batches in which a bad entry fails alone.

use crate::Refusal;

/// Gives the valid entries to `run`, and puts its outcomes in their places among the refusals.
pub(super) async fn run_valid<Entry, T, Run>(
    entries: impl ExactSizeIterator<Item = Result<Entry, Refusal>>,
    run: impl FnOnce(Vec<Entry>) -> Run,
) -> Result<Vec<Result<T, Refusal>>, Refusal>
where
    Run: Future<Output = Result<Vec<Result<T, buslane_queue::Error>>, Refusal>>,
{
    let mut valid = Vec::with_capacity(entries.len());
    let mut refusals = Vec::with_capacity(entries.len());
    for entry in entries {
        refusals.push(entry.map(|entry| valid.push(entry)).err());
    }
    let outcomes = match valid.is_empty() {
        true => Vec::new(),
        false => run(valid).await?,
    };
    let mut outcomes = (outcomes.into_iter()).map(|outcome| outcome.map_err(Refusal::from));
    let merge = |refusal: Option<Refusal>| refusal.map(Err).or_else(|| outcomes.next());
    Ok(refusals.into_iter().filter_map(merge).collect())
}
