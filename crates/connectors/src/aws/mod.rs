//! Amazon SQS and SNS, as signed HTTP calls: their SDKs would take minutes to build.

mod client;
mod encoding;
mod errors;
#[cfg(feature = "sns")]
mod sns;
mod sqs;

#[cfg(feature = "sns")]
pub(crate) use self::sns::Sns;
pub(crate) use self::sqs::Sqs;
