//! One connection, in one task: it reads, writes and makes its API calls side by side.
//!
//! A token that ends, a lost link and a reader that is too far behind all close the connection with
//! no `-ERR`. Some clients take any such error as final, and after a bare close they reconnect and
//! ask for a new token.

use std::time::Duration;

use buslane_gateway::link::Session;
use buslane_wire::protocol::Violation;
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::api::Calls;
use crate::login::{Client, Greeting, say};
use crate::operations::Operations;
use crate::{Endpoint, Transport, reader, writer};

/// For TLS and `CONNECT` together.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client is still served after it has been told that the server stops.
const LAME_DUCK: Duration = Duration::from_secs(1);
/// How long the answers to a client's last operations are waited for.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
/// How long a refused client may go on sending. Closing on unread bytes resets the connection, and
/// the reset can overtake the refusal.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    endpoint: &Endpoint,
    transport: Box<dyn Transport>,
    greeting: Greeting<'_>,
    refusal: Option<Violation>,
) {
    // A token of its own, because checking a shared one takes a shared lock on each poll.
    let shutdown = endpoint.options.shutdown.child_token();
    // Both are boxed, so that a connection never holds the state of both.
    let admitting = Box::pin(shutdown.run_until_cancelled(admit(transport, &greeting, refusal)));
    let Some(Some((transport, buffer, client))) = admitting.await else {
        return;
    };
    Box::pin(serve(transport, buffer, client, &greeting, &shutdown)).await;
}

async fn admit(
    transport: Box<dyn Transport>,
    greeting: &Greeting<'_>,
    refusal: Option<Violation>,
) -> Option<(Box<dyn Transport>, BytesMut, Box<Client>)> {
    let deadline = Instant::now() + LOGIN_TIMEOUT;
    let mut transport = timeout_at(deadline, greeting.send(transport))
        .await
        .ok()?
        .ok()?;
    let mut buffer = BytesMut::new();
    let violation = match refusal {
        Some(violation) => violation,
        None => match timeout_at(deadline, greeting.log_in(&mut transport, &mut buffer)).await {
            Ok(Ok(client)) => return Some((transport, buffer, Box::new(client))),
            Ok(Err(violation)) => violation?,
            Err(_) => Violation::AuthenticationTimeout,
        },
    };
    let telling = async {
        say(&mut transport, &violation.encode()).await?;
        transport.shutdown().await
    };
    timeout(LINGER, telling).await.ok()?.ok()?;
    linger(&mut transport).await;
    None
}

async fn linger(reader: &mut (impl AsyncRead + Unpin)) {
    let _ = timeout(LINGER, tokio::io::copy(reader, &mut tokio::io::sink())).await;
}

async fn serve(
    transport: Box<dyn Transport>,
    buffer: BytesMut,
    mut client: Box<Client>,
    greeting: &Greeting<'_>,
    shutdown: &CancellationToken,
) {
    let (mut input, output) = tokio::io::split(transport);
    let (session, sender, receiver) = &mut client.link;
    let (session, (calls, answering)) = (&*session, Calls::new());
    let mut operations = Operations {
        session,
        sender,
        calls,
        max_payload: greeting.max_payload,
        is_verbose: client.is_verbose,
    };
    let reading = async {
        let violation = tokio::select! {
            biased;
            () = seldom(stop_gently(session, greeting, shutdown)) => None,
            outcome = reader::run(&mut input, buffer, &mut operations) => outcome.err().flatten(),
        };
        let _ = Box::pin(timeout(LAST_ANSWERS, operations.finish())).await;
        if let Some(violation) = violation {
            session.say(&violation.encode());
        }
        session.close();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = seldom(session.ended()) => return,
        outcome = writer::run(output, receiver, client.wants_headers) => if outcome.is_err() {
            return;
        },
        () = reading => {}
        () = answering => {}
    }
    drop(client);
    Box::pin(linger(&mut input)).await;
}

async fn stop_gently(session: &Session, greeting: &Greeting<'_>, shutdown: &CancellationToken) {
    shutdown.cancelled().await;
    session.say(&greeting.info(true));
    sleep(LAME_DUCK).await;
}

/// Polls `work` only when it has itself been woken, and not for every message of the connection.
fn seldom(work: impl Future<Output = ()>) -> impl Future<Output = ()> {
    FuturesUnordered::from_iter([work]).collect()
}
