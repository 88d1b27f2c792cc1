//! `--log-format json`: one object a line on stderr.
//!
//! Every request opens a span and hardly any logs a line, so a span only keeps its fields, and
//! they are serialised when an event needs them. The stock JSON formatter serialises a span when it
//! opens, and parses it again for each field that is recorded later.

use std::fmt::Debug;
use std::io::Write as _;
use std::time::UNIX_EPOCH;

use buslane_bus::wire::Timestamp;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

pub(super) struct JsonLines;

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn add_to(&self, object: &mut Map<String, Value>) {
        let owned = self
            .0
            .iter()
            .map(|(name, value)| ((*name).to_owned(), value.clone()));
        object.extend(owned);
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.push((field.name(), format!("{value:?}").into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.push((field.name(), value.into()));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (mut fields, mut line) = (Fields::default(), Map::new());
        event.record(&mut fields);
        fields.add_to(&mut line);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let now = Timestamp::from_unix_nanoseconds(now.try_into().unwrap_or(i64::MAX));
        line.insert("timestamp".into(), now.to_string().into());
        line.insert("level".into(), event.metadata().level().as_str().into());
        line.insert("target".into(), event.metadata().target().into());
        if let Some(span) = context.event_span(event) {
            let mut object = Map::from_iter([("name".to_owned(), json!(span.name()))]);
            if let Some(fields) = span.extensions().get::<Fields>() {
                fields.add_to(&mut object);
            }
            line.insert("span".into(), object.into());
        }
        let line = format!("{}\n", Value::Object(line));
        std::io::stderr().write_all(line.as_bytes()).ok();
    }
}
