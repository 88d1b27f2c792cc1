//! The sockets and timers of one connection. What the client's operations mean is in `session`.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use buslane_wire::protocol::{Info, PING, Violation};
use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::ListenOptions;
use super::session::Session;
use super::shared_writer::SharedWriter;
use crate::limits;
use crate::node::Shared;
use crate::routing::{Outbox, SenderId};

const SMALLEST_READ: usize = 1024;
const LARGEST_READ: usize = 64 * 1024;
/// A connection that has been quiet for this long gives back its large buffers.
const QUIET: Duration = Duration::from_secs(2);
/// How long a refused client may go on sending. Closing on unread bytes resets the connection,
/// and the reset can overtake the refusal.
const LINGER: Duration = Duration::from_secs(1);

pub(super) async fn serve(socket: TcpStream, options: Arc<ListenOptions>, shared: Arc<Shared>) {
    let id = shared.next_sender();
    if let Err(error) = greet_and_run(socket, id, options, shared).await {
        tracing::debug!(connection = id.0, %error, "a connection failed before it began");
    }
}

async fn greet_and_run(
    mut socket: TcpStream,
    id: SenderId,
    options: Arc<ListenOptions>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let address = socket.local_addr()?;
    let info = Info {
        server_id: shared.info.id.clone(),
        server_name: shared.info.name.clone(),
        version: shared.info.version.clone(),
        go: crate::extension::MARKER.to_owned(),
        host: address.ip().to_string(),
        port: address.port(),
        proto: 1,
        headers: true,
        max_payload: shared.info.max_payload,
        jetstream: true,
        client_id: id.0,
        client_ip: socket.peer_addr()?.ip().to_string(),
        api_lvl: limits::API_LEVEL,
        auth_required: !options.credentials.is_empty(),
        tls_required: options.tls.is_some(),
    };
    let greeting = info.encode();
    drop(info);
    socket.write_all(&greeting).await?;
    let descriptor = (options.descriptors.clone()).map(Semaphore::try_acquire_owned);
    let permit = Arc::clone(&shared.connection_permits).try_acquire_owned();
    let (Ok(_permit), Ok(_descriptor)) = (permit, descriptor.transpose()) else {
        return socket.write_all(&Violation::Connections.encode()).await;
    };
    let tls = options.tls.clone().map(TlsAcceptor::from);
    let session = Session::new(id, options, Arc::clone(&shared));
    if let Some(acceptor) = tls {
        // Boxed, so that plain connections do not carry space for a TLS handshake.
        let handshake = Box::pin(acceptor.accept(socket));
        let secured = timeout(limits::HANDSHAKE_DEADLINE, handshake).await??;
        let (reader, writer) = tokio::io::split(Box::new(secured));
        run(reader, writer, session, &greeting, &shared).await;
    } else {
        let (reader, writer) = socket.into_split();
        let writer = SharedWriter::new(writer);
        session.outbox().set_shortcut(Some(writer.shortcut()));
        run(reader, writer, session, &greeting, &shared).await;
    }
    Ok(())
}

async fn run(
    mut reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin + Send + 'static,
    mut session: Session,
    greeting: &[u8],
    shared: &Shared,
) {
    let outbox = session.outbox();
    shared.tasks.spawn(write(writer, Arc::clone(&outbox)));
    let announcing = async {
        // A token of its own, because polling a shared one takes a shared lock.
        shared.lame_duck.child_token().cancelled().await;
        let fields = greeting.strip_suffix(b"}\r\n").unwrap_or(greeting);
        outbox.send(&[fields, b",\"ldm\":true}\r\n"].concat());
        std::future::pending().await
    };
    let violation = tokio::select! {
        never = announcing => never,
        ended = read(&mut reader, &mut session, &outbox) => ended.err(),
        () = outbox.cut_off.cancelled() => None,
        // The subscriptions stay until the engine has sent its last receipts.
        () = shared.stopped.cancelled() => None,
    };
    drop(session);
    if let Some(violation) = violation {
        outbox.send(&violation.encode());
    }
    outbox.close();
    if violation.is_some() {
        let _ = timeout(LINGER, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await;
    }
}

/// Feeds the session until the client leaves or breaks a rule.
async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    session: &mut Session,
    outbox: &Outbox,
) -> Result<(), Violation> {
    let mut buffer = BytesMut::new();
    let (mut read_size, mut needed, mut unanswered) = (SMALLEST_READ, 0, 0);
    let mut alarm = pin!(sleep(match session.is_admitted() {
        true => limits::PING_INTERVAL,
        false => limits::HANDSHAKE_DEADLINE,
    }));
    let mut has_sent = false;
    loop {
        // The buffer grows with what has come, not with the size that a control line announces.
        let missing = usize::saturating_sub(needed, buffer.len());
        let length = read_size.max(missing.min(4 * buffer.len()));
        buffer.reserve(length);
        let mut limited = (&mut buffer).limit(length);
        let count = tokio::select! {
            biased;
            () = &mut alarm => {
                if !session.is_admitted() {
                    return Err(Violation::AuthenticationTimeout);
                }
                if !std::mem::take(&mut has_sent) {
                    if unanswered == limits::UNANSWERED_PINGS {
                        return Err(Violation::Stale);
                    }
                    unanswered += 1;
                    outbox.shrink();
                    outbox.send(PING);
                    (buffer, read_size) = (BytesMut::from(&buffer[..]), SMALLEST_READ);
                }
                alarm.as_mut().reset(Instant::now() + limits::PING_INTERVAL);
                continue;
            }
            count = reader.read_buf(&mut limited) => count.unwrap_or(0),
        };
        if count == 0 {
            return Ok(());
        }
        (has_sent, unanswered) = (true, 0);
        if count >= read_size {
            read_size = (2 * read_size).min(LARGEST_READ);
        }
        if buffer.len() >= needed {
            let (used, more) = session.consume(&buffer).await?;
            buffer.advance(used);
            needed = more;
            if buffer.is_empty() && used > 4 * LARGEST_READ {
                buffer = BytesMut::new();
            }
        }
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, outbox: Arc<Outbox>) {
    let writing = write_until_closed(&mut writer, &outbox);
    if let Some(Err(error)) = outbox.cut_off.run_until_cancelled(writing).await {
        tracing::debug!(%error, "a connection cannot be written to");
        outbox.close();
        outbox.cut_off.cancel();
    }
    // Cached routes keep the outbox for a while, and must not keep the socket open.
    outbox.set_shortcut(None);
}

async fn write_until_closed(
    writer: &mut (impl AsyncWrite + Unpin),
    outbox: &Outbox,
) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        let has_more = if buffer.capacity() <= 16 * SMALLEST_READ {
            outbox.take(&mut buffer).await
        } else if let Ok(has_more) = timeout(QUIET, outbox.take(&mut buffer)).await {
            has_more
        } else {
            buffer = Vec::new();
            outbox.shrink();
            continue;
        };
        if !has_more {
            return timeout(limits::WRITE_DEADLINE, writer.shutdown()).await?;
        }
        let mut rest = &buffer[..];
        while !rest.is_empty() {
            let count = timeout(limits::WRITE_DEADLINE, writer.write(rest)).await??;
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            outbox.written(count);
            rest = &rest[count..];
        }
        timeout(limits::WRITE_DEADLINE, writer.flush()).await??;
        buffer.clear();
    }
}
