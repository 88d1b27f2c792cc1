//! The life of one connection: logging in, then one request after another until its token ends.

mod sasl;

use std::convert::Infallible;

use buslane_gateway::BodyPermit;
use buslane_gateway::logs::LogClient;
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::codec::{self, Head, Request};
use crate::failure::Close;
use crate::frames::{Frame, Frames};
use crate::login::Mechanism;
use crate::requests::{Peer, Predecoded, Session};
use crate::{Endpoint, Transport};

const MAX_FRAMES_BEFORE_LOGIN: usize = 8;
const ENDED: Close = Close("its login has run out");
const REFUSED: Close = Close("its login is refused");

pub(crate) struct Connection<'a> {
    endpoint: &'a Endpoint,
    frames: Frames,
    peer: Peer,
    session: Option<Session<'a>>,
    /// That of the first handshake, which a later one must repeat.
    mechanism: Option<Mechanism>,
    expected: Expected,
    /// Ends when the time for the login does, and after that when the token does.
    ended: BoxFuture<'static, ()>,
    stop: CancellationToken,
    /// The next request, if it was read while a large Produce was stored.
    ahead: Option<Result<Arrived, Close>>,
}

struct Arrived {
    head: Head,
    request: Request,
    size: usize,
    permit: Option<BodyPermit>,
    predecoded: Predecoded,
}

impl Arrived {
    fn decode(Frame { bytes, permit }: Frame) -> Result<Self, Close> {
        let size = bytes.len();
        codec::decode(bytes).map(|(head, request)| Self {
            head,
            request,
            size,
            permit,
            predecoded: Predecoded::default(),
        })
    }
}

/// Never returns. Cancel-safe.
async fn read_ahead(
    frames: &mut Frames,
    client: &LogClient,
    ahead: &mut Option<Result<Arrived, Close>>,
) -> Close {
    let next = ahead.insert(frames.next(Some(client)).await.and_then(Arrived::decode));
    if let Ok(next) = next
        && let (Request::Produce(request), Some(_)) = (&next.request, &next.permit)
    {
        next.predecoded = Predecoded::start(client, request, next.size).await;
    }
    std::future::pending().await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Request,
    Authenticate,
    /// After a handshake of version 0, the credential is a frame with no header.
    BareCredential,
}

impl<'a> Connection<'a> {
    pub(crate) fn new(
        endpoint: &'a Endpoint,
        transport: Box<dyn Transport>,
        peer: Peer,
        login_deadline: Instant,
    ) -> Self {
        Self {
            endpoint,
            frames: Frames::new(transport),
            peer,
            session: None,
            mechanism: None,
            expected: Expected::Request,
            ended: sleep_until(login_deadline).boxed(),
            // A token of its own, because checking a shared one takes a shared lock on each poll.
            stop: endpoint.options.shutdown.child_token(),
            ahead: None,
        }
    }

    pub(crate) async fn run(mut self) -> Close {
        let Err(why) = self.serve().await;
        (self.session, self.ahead) = (None, None);
        self.frames.close().await;
        why
    }

    async fn serve(&mut self) -> Result<Infallible, Close> {
        let mut frames_before_login = 0;
        loop {
            frames_before_login += usize::from(self.session.is_none());
            if frames_before_login > MAX_FRAMES_BEFORE_LOGIN {
                return Err(Close("the client does not log in"));
            }
            let client = self.session.as_ref().map(|session| &**session.client());
            let next = tokio::select! {
                biased;
                () = &mut self.ended => return Err(ENDED),
                () = self.stop.cancelled() => return Err(Close("the server is stopping")),
                Some(arrived) = async { self.ahead.take() } => arrived?,
                frame = self.frames.next(client) => {
                    if self.expected == Expected::BareCredential {
                        Box::pin(self.log_in(&frame?.bytes)).await?.map_err(|_| REFUSED)?;
                        self.frames.write(&[0; 4]).await?;
                        continue;
                    }
                    Arrived::decode(frame?)?
                }
            };
            self.handle(next).await?;
        }
    }

    async fn handle(&mut self, arrived: Arrived) -> Result<(), Close> {
        let permit = arrived.permit;
        let answer = match (arrived.head, arrived.request) {
            (head, Request::ApiVersions(it)) => {
                let (software, version) = (&it.client_software_name, &it.client_software_version);
                tracing::trace!(?software, ?version, "a Kafka client asks for versions");
                head.answer(&codec::api_versions(false))?
            }
            (head, Request::TooNew) => head.answer(&codec::api_versions(true))?,
            (head, Request::SaslHandshake(it)) => {
                return self.shake_hands(&head, &it.mechanism).await;
            }
            (head, Request::SaslAuthenticate(it)) => {
                return Box::pin(self.authenticate(&head, &it.auth_bytes)).await;
            }
            (head, request) => {
                let session = self
                    .session
                    .as_mut()
                    .ok_or(Close("a request has come before the login"))?;
                let large_produce =
                    (permit.as_ref()).filter(|_| matches!(request, Request::Produce(_)));
                if let Some(permit) = large_produce {
                    Box::pin(permit.take_turn(arrived.size)).await;
                }
                let (waits, client) = (request.waits(), session.client().clone());
                let meanwhile = async {
                    match large_produce {
                        Some(_) => {
                            Box::pin(read_ahead(&mut self.frames, &client, &mut self.ahead)).await
                        }
                        None if waits => self.frames.closed().await,
                        None => std::future::pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    answer = session.answer(&head, request, arrived.predecoded) => answer?,
                    () = &mut self.ended => return Err(ENDED),
                    why = meanwhile => return Err(why),
                }
            }
        };
        drop(permit);
        let answer = match &self.session {
            Some(session) => session.client().hold_answer(answer),
            None => answer.into(),
        };
        tokio::select! {
            biased;
            written = self.frames.write(&answer) => written,
            () = &mut self.ended => Err(ENDED),
        }
    }
}
