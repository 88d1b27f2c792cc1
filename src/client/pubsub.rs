//! Sending on a subject: `buslane request` and `buslane stream publish`.

use serde_json::{Value, json};

use super::Session;
use super::api::MAX_WAIT;
use super::arguments::{Content, Headers};
use super::failure::UsageError;
use crate::settings::units;
use crate::table::plain;

#[derive(clap::Args)]
pub(super) struct Outgoing {
    /// The subject, such as orders.created
    subject: String,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    headers: Headers,
}

impl Outgoing {
    fn into_body(self) -> anyhow::Result<Value> {
        let headers = self.headers.to_map()?;
        Ok(json!({"subject": self.subject, "data": self.content.read()?, "headers": headers}))
    }
}

#[derive(clap::Args)]
pub(crate) struct Request {
    #[command(flatten)]
    message: Outgoing,
    /// How long to wait for the reply; at most 30s
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = units::duration)]
    timeout: std::time::Duration,
}

pub(super) async fn request(session: &Session, request: Request) -> anyhow::Result<()> {
    if request.timeout > MAX_WAIT {
        return Err(UsageError("--timeout is at most 30s".into()).into());
    }
    let mut body = request.message.into_body()?;
    body["timeoutMs"] = json!(request.timeout.as_millis());
    let reply: Value = session.api.post(&["pubsub", "request"], body).await?;
    session.format.content(&reply, "data")?;
    match reply.pointer("/headers/Nats-Service-Error") {
        Some(error) => anyhow::bail!("the service answered with an error: {}", plain(error)),
        None => Ok(()),
    }
}

pub(super) async fn publish(session: &Session, message: Outgoing) -> anyhow::Result<()> {
    let receipt: Value = session
        .api
        .post(&["pubsub", "publish"], message.into_body()?)
        .await?;
    let receipt = session.api.having("ok", receipt)?;
    let sentence = match (receipt["stream"].as_str(), &receipt["seq"]) {
        (None, _) => "Published. No stream stores this subject".to_owned(),
        (Some(stream), sequence) if receipt["duplicate"] == true => {
            format!("Already stored in {stream} as {sequence}")
        }
        (Some(stream), sequence) => format!("Stored in {stream} as {sequence}"),
    };
    session.format.answer(&receipt, sentence)
}
