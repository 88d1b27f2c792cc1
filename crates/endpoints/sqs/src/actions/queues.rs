//! Making, finding, describing, changing and deleting queues.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_gateway::Action;
use buslane_queue::{TopicName, WorkQueueCounts, WorkQueueSettings, xml_safe};

use super::Call;
use crate::address::is_fifo;
use crate::attributes::{self, COUNTS};
use crate::error::{Code, Error, Result};
use crate::input::{Input, required, within};

const MAX_RESULTS: u32 = 1000;

pub(super) async fn create(call: &mut Call<'_>, input: Input) -> Result<()> {
    let name = TopicName::new(required("QueueName", &input.queue_name)?);
    let name = name.map_err(|rule| Error::invalid("QueueName", rule))?;
    let given = input.attributes.whole("Attributes")?;
    let mut settings = attributes::for_new(&name, given)?;
    settings.tags = tags(&input)?;
    let url = call.origin.url(&name)?;
    let existing = call.caller.create_queue(&name, settings.clone()).await?;
    let differing = |queue| attributes::first_difference(&queue, settings.is_ordered, given);
    if let Some(name) = existing.and_then(differing) {
        let text = format!("a queue of this name exists, with another value for {name}");
        return Err(Error::new(Code::QueueNameExists, text));
    }
    call.answer.text("QueueUrl", &url);
    Ok(())
}

pub(super) async fn get_url(call: &mut Call<'_>, input: Input) -> Result<()> {
    let name = TopicName::new(required("QueueName", &input.queue_name)?);
    let name = name.map_err(|_| Error::no_queue())?;
    call.caller.open_queue(Action::Read, &name).await?;
    call.answer.text("QueueUrl", &call.origin.url(&name)?);
    Ok(())
}

pub(super) async fn list(call: &mut Call<'_>, input: Input) -> Result<()> {
    let mut names = call.caller.list_queues().await?;
    let prefix = input.queue_name_prefix.as_deref().unwrap_or_default();
    names.retain(|name| name.as_str().starts_with(prefix));
    let urls = page(call, &input, &names)?;
    if !urls.is_empty() {
        call.answer.texts(("QueueUrls", "QueueUrl"), &urls);
    }
    Ok(())
}

pub(super) async fn list_sources(call: &mut Call<'_>, input: Input) -> Result<()> {
    call.caller.check_reader()?;
    let queue = call.open(Action::Read, &input).await?;
    let urls = page(call, &input, &queue.dead_letter_sources().await?)?;
    call.answer.texts(("queueUrls", "QueueUrl"), &urls);
    Ok(())
}

/// Returns the URLs of one page of sorted names, and answers with the token for the next.
fn page(call: &mut Call<'_>, input: &Input, names: &[TopicName]) -> Result<Vec<String>> {
    let limit = within("MaxResults", input.max_results, 1..=MAX_RESULTS)?;
    let mut start = 0;
    if let Some(token) = input.next_token.as_ref().filter(|token| !token.is_empty()) {
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(token).ok();
        let last = decoded.and_then(|name| TopicName::new(str::from_utf8(&name).ok()?).ok());
        let last = last.ok_or_else(|| Error::invalid("NextToken", "no listing gave it out"))?;
        start = names.partition_point(|name| *name <= last);
    }
    let end = names
        .len()
        .min(start + limit.unwrap_or(MAX_RESULTS) as usize);
    // As at Amazon, only a client that asks for pages is told of a next one.
    if limit.is_some() && end < names.len() {
        let token = BASE64_URL_SAFE_NO_PAD.encode(names[end - 1].as_str());
        call.answer.text("NextToken", &token);
    }
    names[start..end]
        .iter()
        .map(|name| call.origin.url(name))
        .collect()
}

pub(super) async fn get_attributes(call: &mut Call<'_>, input: Input) -> Result<()> {
    let queue = call.open(Action::Read, &input).await?;
    let asked = input.attribute_names.whole("AttributeNames")?;
    let counts = match asked
        .iter()
        .any(|name| name == "All" || COUNTS.contains(&name.as_str()))
    {
        true => queue.counts().await?,
        false => WorkQueueCounts::default(),
    };
    let attributes = attributes::describe(&queue, counts, &call.origin, asked)?;
    call.answer
        .text_map(("Attributes", "Attribute"), "Name", &attributes);
    Ok(())
}

pub(super) async fn set_attributes(call: &mut Call<'_>, input: Input) -> Result<()> {
    let queue = call.open(Action::Manage, &input).await?;
    match input.attributes.whole("Attributes")? {
        [] => Err(Error::missing("Attributes")),
        given => Ok(queue
            .change(attributes::parse(is_fifo(&queue), given)?)
            .await?),
    }
}

pub(super) async fn purge(call: &mut Call<'_>, input: Input) -> Result<()> {
    Ok(call.open(Action::Remove, &input).await?.purge().await?)
}

pub(super) async fn delete(call: &mut Call<'_>, input: Input) -> Result<()> {
    let name = call.origin.queue(&input.queue_url)?;
    Ok(call.caller.delete_topic(&name).await?)
}

pub(super) async fn list_tags(call: &mut Call<'_>, input: Input) -> Result<()> {
    call.caller.check_reader()?;
    let queue = call.open(Action::Read, &input).await?;
    call.answer
        .text_map(("Tags", "Tag"), "Key", &Vec::from_iter(queue.tags()));
    Ok(())
}

pub(super) async fn tag(call: &mut Call<'_>, input: Input) -> Result<()> {
    change_tags(call, &input, ("Tags", tags(&input)?)).await
}

pub(super) async fn untag(call: &mut Call<'_>, input: Input) -> Result<()> {
    let keys = input.tag_keys.whole("TagKeys")?.iter();
    let removals = keys.map(|key| (key.clone(), None)).collect();
    change_tags(call, &input, ("TagKeys", removals)).await
}

type TagChanges = BTreeMap<String, Option<String>>;

async fn change_tags(
    call: &mut Call<'_>,
    input: &Input,
    (parameter, tags): (&str, TagChanges),
) -> Result<()> {
    let queue = call.open(Action::Manage, input).await?;
    if tags.is_empty() {
        return Err(Error::missing(parameter));
    }
    let mut settings = WorkQueueSettings::default();
    settings.tags = tags;
    Ok(queue.change(settings).await?)
}

fn tags(input: &Input) -> Result<TagChanges> {
    let mut tags = TagChanges::new();
    for (key, value) in input.tags.whole("Tags")? {
        if !key.chars().chain(value.chars()).all(xml_safe::is_character) {
            return Err(Error::invalid(
                "Tags",
                "a tag has a character that XML lacks",
            ));
        }
        tags.insert(key.clone(), Some(value.clone()));
    }
    Ok(tags)
}
