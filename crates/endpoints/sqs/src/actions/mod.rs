//! The actions. Each checks its input, calls the gateway, and writes its answer.

mod batch;
mod messages;
mod move_tasks;
mod queues;

use std::pin::Pin;

use buslane_gateway::{Caller, OpenQueue};

use crate::address::Origin;
use crate::answer::Answer;
use crate::error::{Code, Error, Result};
use crate::input::Input;

/// One request that is being answered.
pub(crate) struct Call<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) origin: Origin<'a>,
    pub(crate) answer: Answer,
}

impl<'a> Call<'a> {
    /// The queue that the request is about.
    async fn open(&self, class: buslane_gateway::Action, input: &Input) -> Result<OpenQueue<'a>> {
        let name = self.origin.queue(&input.queue_url)?;
        Ok(self.caller.open_queue(class, &name).await?)
    }
}

type Running<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

macro_rules! actions {
    ($($name:ident => $run:path,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Action {
            $($name,)*
        }

        impl Action {
            pub(crate) fn named(name: &str) -> Result<Self> {
                match name {
                    $(stringify!($name) => Ok(Self::$name),)*
                    _ => Err(Self::unknown(name)),
                }
            }

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// Its label in metrics.
            pub(crate) fn route(self) -> &'static str {
                match self {
                    $(Self::$name => concat!("sqs:", stringify!($name)),)*
                }
            }

            /// Each is boxed, so that a request takes only the memory of its own.
            pub(crate) fn run<'a>(self, call: &'a mut Call<'_>, input: Input) -> Running<'a> {
                match self {
                    $(Self::$name => Box::pin($run(call, input)),)*
                }
            }
        }
    };
}

actions! {
    AddPermission => refuse_permissions,
    CancelMessageMoveTask => move_tasks::cancel,
    ChangeMessageVisibility => messages::change_visibility,
    ChangeMessageVisibilityBatch => messages::change_visibility_batch,
    CreateQueue => queues::create,
    DeleteMessage => messages::delete,
    DeleteMessageBatch => messages::delete_batch,
    DeleteQueue => queues::delete,
    GetQueueAttributes => queues::get_attributes,
    GetQueueUrl => queues::get_url,
    ListDeadLetterSourceQueues => queues::list_sources,
    ListMessageMoveTasks => move_tasks::list,
    ListQueueTags => queues::list_tags,
    ListQueues => queues::list,
    PurgeQueue => queues::purge,
    ReceiveMessage => messages::receive,
    RemovePermission => refuse_permissions,
    SendMessage => messages::send,
    SendMessageBatch => messages::send_batch,
    SetQueueAttributes => queues::set_attributes,
    StartMessageMoveTask => move_tasks::start,
    TagQueue => queues::tag,
    UntagQueue => queues::untag,
}

impl Action {
    pub(crate) fn unknown(name: &str) -> Error {
        Error::new(
            Code::InvalidAction,
            format!("{name:.80} is no action of SQS"),
        )
    }
}

async fn refuse_permissions(_: &mut Call<'_>, _: Input) -> Result<()> {
    let text = "AddPermission and RemovePermission are not supported; \
                mint a key pair with the scopes and prefix that its user needs";
    Err(Error::new(Code::UnsupportedOperation, text))
}
