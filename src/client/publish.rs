//! `buslane publish`.
//!
//! Lines are sent as they arrive, in order, one batch at a time. The first bad one ends the run,
//! and however it ends, it says how many messages are stored.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::Session;
use super::api::MAX_BATCH;
use super::arguments::{Headers, Input, MAX_INPUT_BYTES, milliseconds};
use super::failure::{self, Refusal, UsageError};
use super::json_lines::{self, Document, Line, Splitter};
use crate::output::{self, count};
use crate::signals::StopSignals;

const PIECE_BYTES: usize = 256 << 10;
/// A longer message is sent alone, so that nothing follows one that is refused for its size.
const BATCH_BYTES: usize = 512 << 10;
const EACH_HINT: &str = "hint: the array is one message. --each sends a message for each element";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The topic, which is made if need be
    topic: String,
    /// JSON, or a word or sentence to send as a JSON string. Without it or --file, stdin is read
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// A file of JSON Lines, or of one JSON value
    #[arg(short, long, conflicts_with = "payload")]
    file: Option<PathBuf>,
    /// Send the argument, the whole file or each line of stdin as a string, whatever it holds
    #[arg(long)]
    text: bool,
    /// Send each element of a JSON array as a message of its own
    #[arg(long, conflicts_with = "text")]
    each: bool,
    /// Send the argument, the file or all of stdin as one message of raw bytes
    #[arg(long, conflicts_with_all = ["text", "each"])]
    raw: bool,
    #[command(flatten)]
    headers: Headers,
    /// Deliver no sooner than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    delay: Option<u64>,
    /// Deliver no sooner than this RFC 3339 time
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    at: Option<String>,
    /// Store nothing if this id was published recently. A line or an element gets ID-NUMBER
    #[arg(long, value_name = "ID")]
    dedup_id: Option<String>,
    /// On an ordered topic, messages with one key are worked on one at a time, in order
    #[arg(long, value_name = "KEY")]
    partition_key: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    payload: Box<RawValue>,
    headers: Option<BTreeMap<&'a str, &'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at: Option<&'a str>,
    delay_ms: Option<u64>,
    dedup_id: Option<String>,
    partition_key: Option<&'a str>,
}

impl Options {
    /// What the numbers of a batch's entries count.
    fn unit(&self) -> &'static str {
        if self.each { "element" } else { "line" }
    }

    /// With a line number it is an entry of a batch, and without one a request of its own.
    fn entry(&self, payload: Box<RawValue>, line: Option<usize>) -> anyhow::Result<Entry<'_>> {
        let numbered = |id: &String| line.map_or(id.clone(), |line| format!("{id}-{line}"));
        Ok(Entry {
            topic: line.is_none().then_some(&self.topic),
            payload,
            headers: self.headers.to_map()?,
            encoding: self.raw.then_some("base64"),
            deliver_at: self.at.as_deref(),
            delay_ms: self.delay,
            dedup_id: self.dedup_id.as_ref().map(numbered),
            partition_key: self.partition_key.as_deref(),
        })
    }
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let payload = match (options.payload.as_deref(), options.file.as_deref()) {
        (Some(text), _) if text != "-" && options.raw => to_raw_value(&STANDARD.encode(text))?,
        (_, file) if options.raw => {
            to_raw_value(&STANDARD.encode(Input::open(file)?.into_bytes()?))?
        }
        (Some(text), _) if text != "-" && options.each => {
            return publish_input(session, &options, Input::argument(text)).await;
        }
        (Some(text), _) if text != "-" => from_argument(text, options.text)?,
        (_, file @ Some(_)) if options.text => to_raw_value(&Input::open(file)?.into_text()?)?,
        (_, file) => return publish_input(session, &options, Input::open(file)?).await,
    };
    let is_array = is_array(&payload);
    let entry = options.entry(payload, None)?;
    let answer = session.api.post(&["queue", "publish"], entry).await?;
    let answer = session.api.having("messageId", answer)?;
    let (topic, id) = (
        &options.topic,
        answer["messageId"].as_str().unwrap_or_default(),
    );
    let sentence = match answer["duplicate"] == true {
        true => format!("Already published to {topic} as {id}"),
        false => format!("Published to {topic} as {id}"),
    };
    if is_array {
        output::note(EACH_HINT);
    }
    session.format.answer(&answer, sentence)
}

fn is_array(json: &RawValue) -> bool {
    json.get().starts_with('[')
}

/// Malformed text that starts like JSON is refused, since it is more likely a typo than a string.
pub(super) fn from_argument(text: &str, is_text: bool) -> anyhow::Result<Box<RawValue>> {
    match serde_json::from_str(text) {
        Ok(json) if !is_text => Ok(json),
        Err(error) if !is_text && text.trim_start().starts_with(['{', '[', '"']) => {
            let fix = "Correct it, or add --text to send it as a string";
            Err(UsageError(format!("the payload is not JSON: {error}. {fix}")).into())
        }
        _ => Ok(to_raw_value(text)?),
    }
}

async fn publish_input(session: &Session, options: &Options, input: Input) -> anyhow::Result<()> {
    let is_typed = input.is_terminal;
    if is_typed {
        output::note(match options.each {
            true => "Reading JSON arrays. Ctrl-D ends.",
            false => "Reading one message to a line. Ctrl-D ends.",
        });
    }
    let (progress, template) = match input.length {
        _ if is_typed => (ProgressBar::hidden(), ""),
        Some(length) => (
            ProgressBar::new(length),
            "{wide_bar} {percent}%  {msg}  {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {msg}  {bytes}"),
    };
    let mut upload = Upload {
        session,
        options,
        progress: progress.with_style(ProgressStyle::with_template(template)?),
        batch: Vec::new(),
        batch_bytes: 0,
        published: 0,
        duplicates: 0,
        elements: 0,
        saw_array: false,
    };
    let outcome = upload.read(input.reader).await;
    // What came before a bad line is sent, and a refusal of that is the earlier fault.
    let outcome = upload.flush().await.and(outcome);
    upload.progress.finish_and_clear();

    let Upload {
        published,
        duplicates,
        saw_array,
        ..
    } = upload;
    if saw_array && published + duplicates == 1 && outcome.is_ok() {
        output::note(EACH_HINT);
    }
    let mut summary = format!(
        "Published {} to {}",
        count(published, "message"),
        options.topic
    );
    if duplicates > 0 {
        summary += &format!(", and skipped {}", count(duplicates, "duplicate"));
    }
    let answer = json!({"published": published, "duplicates": duplicates});
    let printed = session.format.answer(&answer, summary);
    let stopped = || {
        format!(
            "stopped after {} from {}",
            count(published, "message"),
            input.name
        )
    };
    outcome.with_context(stopped).and(printed)
}

struct Upload<'a> {
    session: &'a Session,
    options: &'a Options,
    progress: ProgressBar,
    /// Each with the number of its line, or with `--each` of its element.
    batch: Vec<(usize, Entry<'a>)>,
    batch_bytes: usize,
    published: u64,
    duplicates: u64,
    elements: usize,
    saw_array: bool,
}

#[derive(Serialize)]
struct Batch<'a> {
    topic: &'a str,
    messages: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
struct Outcomes {
    results: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    duplicate: bool,
    error: Option<Refusal>,
}

impl Upload<'_> {
    async fn read(&mut self, mut reader: Box<dyn Read + Send>) -> anyhow::Result<()> {
        let mut signals = StopSignals::catch().context("cannot catch signals")?;
        let mut splitter = Splitter::default();
        let mut document: Option<Document> = None;
        let mut may_be_document = self.options.file.is_some() || self.options.each;
        loop {
            let reading = tokio::task::spawn_blocking(move || {
                let mut piece = vec![0; PIECE_BYTES];
                let length = reader.read(&mut piece)?;
                piece.truncate(length);
                io::Result::Ok((reader, piece))
            });
            let piece;
            // A batch is never interrupted, so the count is exact.
            (reader, piece) = tokio::select! {
                biased;
                () = signals.next() => bail!("interrupted"),
                read = reading => read??,
            };
            for Line { number, text } in splitter.feed(&piece) {
                let text = text.map_err(|reason| anyhow!("line {number}: {reason}"))?;
                if let Some(document) = &mut document {
                    document.push(&text, number)?;
                } else if self.options.text {
                    self.add(number, to_raw_value(&text)?).await?;
                } else if std::mem::take(&mut may_be_document) && json_lines::is_unfinished(&text) {
                    document = Some(Document::new(text, number));
                } else {
                    let fix = match text.trim_start().starts_with('[') && !self.options.each {
                        true => {
                            "Each line must be one JSON value. --each reads an array that spans lines"
                        }
                        false => "Each line must be one JSON value, unless --text is given",
                    };
                    let value = json_lines::parse(&text, number);
                    let value = value.map_err(|error| anyhow!("{error}. {fix}"))?;
                    self.add_value(number, value).await?;
                }
            }
            self.flush().await?;
            self.progress.inc(piece.len() as u64);
            if piece.is_empty() {
                break;
            }
        }
        match document.map(Document::finish).transpose()? {
            Some((number, payload)) => self.add_value(number, payload).await,
            None => Ok(()),
        }
    }

    async fn add_value(&mut self, line: usize, value: Box<RawValue>) -> anyhow::Result<()> {
        if !self.options.each {
            self.saw_array |= is_array(&value);
            return self.add(line, value).await;
        }
        let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(value.get()) else {
            bail!("line {line}: --each needs a JSON array");
        };
        for element in elements {
            self.elements += 1;
            self.add(self.elements, element.to_owned()).await?;
        }
        Ok(())
    }

    async fn add(&mut self, number: usize, payload: Box<RawValue>) -> anyhow::Result<()> {
        let entry = self.options.entry(payload, Some(number))?;
        let bytes = serde_json::to_vec(&entry)?.len();
        if bytes > MAX_INPUT_BYTES {
            bail!("{} {number}: longer than 16 MiB", self.options.unit());
        }
        if self.batch.len() == MAX_BATCH || self.batch_bytes + bytes > BATCH_BYTES {
            self.flush().await?;
        }
        self.batch.push((number, entry));
        self.batch_bytes += bytes;
        Ok(())
    }

    async fn flush(&mut self) -> anyhow::Result<()> {
        let (numbers, messages): (Vec<_>, Vec<_>) = self.batch.drain(..).unzip();
        self.batch_bytes = 0;
        let (Some(first), Some(last)) = (numbers.first(), numbers.last()) else {
            return Ok(());
        };
        let (topic, unit) = (&self.options.topic, self.options.unit());
        let sent = self
            .session
            .api
            .post(&["queue", "publish-batch"], Batch { topic, messages });
        let Outcomes { results } = sent.await.map_err(|error| {
            let place = match failure::may_be_stored(&error) {
                true => format!("{unit}s {first} to {last} may or may not be stored"),
                false => format!("{unit} {first}"),
            };
            error.context(place)
        })?;

        let (mut refused, mut stored_later) = (None, Vec::new());
        for (number, outcome) in numbers.iter().zip(results) {
            match outcome.error {
                Some(refusal) => refused = refused.or(Some((number, refusal))),
                None if outcome.duplicate => self.duplicates += 1,
                None => {
                    self.published += 1;
                    stored_later.extend(refused.is_some().then(|| number.to_string()));
                }
            }
        }
        self.progress
            .set_message(format!("{} published", HumanCount(self.published)));
        let Some((number, refusal)) = refused else {
            return Ok(());
        };
        let place = match stored_later.is_empty() {
            true => format!("{unit} {number}"),
            false => format!(
                "{unit} {number} (later {unit}s that are stored: {})",
                stored_later.join(", ")
            ),
        };
        Err(anyhow::Error::new(refusal).context(place))
    }
}
