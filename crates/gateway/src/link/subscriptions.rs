//! One client's subscriptions, and the numbers by which the link knows them.
//!
//! A subscription may listen on the bus in three places at once. Its messages are counted here,
//! across all of them. One that the client has ended stays until the link's next round trip, so that
//! what was already on its way is still delivered: a client that drains relies on that.

use buslane_bus::link::{Interest, Link, Tree};
use foldhash::HashMap;

use super::Shared;
use super::byte_limit::ByteLimit;
use super::names::{Interests, Space};
use crate::Refusal;
use crate::quota::Subscribed;

const PER_CONNECTION: u64 = 10_000;
/// The memory of a subscription grows with its tokens, so it counts once for each so many.
const TOKENS_PER_WEIGHT: usize = 8;
const MAX_SID_BYTES: usize = 64;

/// The tags of what is queued for no subscription: the endpoint's own bytes, and the numbers of the
/// subscriptions that have had their last message.
pub(super) const LINE: u64 = 0;
pub(super) const ENDED: u64 = 1;

/// How a message reached a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Messages,
    Pushes,
    Answers,
    /// An answer that was made here, and needs no mapping.
    Local,
}

impl Route {
    const ALL: [Self; 4] = [Self::Messages, Self::Pushes, Self::Answers, Self::Local];

    pub(super) fn tag(self, subscription: u64) -> u64 {
        subscription << 2 | self as u64
    }

    pub(super) fn of_tag(tag: u64) -> (Self, u64) {
        (Self::ALL[tag as usize % 4], tag >> 2)
    }
}

pub(super) struct Subscription {
    pub(super) sid: Box<str>,
    pub(super) subject: Box<str>,
    pub(super) counted: Subscribed,
    /// By route.
    interests: [Option<Interest>; 3],
    pub(super) byte_limit: Option<Box<ByteLimit>>,
    delivered: u64,
    limit: Option<u64>,
}

impl Subscription {
    /// Counts a message, and says whether that was the last.
    #[inline]
    pub(super) fn count(&mut self) -> bool {
        self.delivered += 1;
        self.limit.is_some_and(|limit| self.delivered >= limit)
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    pub(super) by_number: HashMap<u64, Subscription>,
    /// Those that the client has not ended.
    by_sid: HashMap<Box<str>, u64>,
    /// Their numbers, each after its rank as the hearer of a reply subject.
    by_subject: Tree<(usize, u64)>,
    /// A reply subject up to its last token, and who hears all that begin so.
    last_reply: Option<(String, u64)>,
    last_number: u64,
    weight: u64,
}

impl Subscriptions {
    /// A sid that is in use is left as it is.
    pub(super) fn add(
        &mut self,
        shared: &Shared,
        link: &Link,
        (subject, group): (&str, Option<&str>),
        sid: &str,
    ) -> Result<(), Refusal> {
        let Interests {
            messages,
            pushes,
            group,
        } = shared.tenant.interests(subject, group)?;
        let weight = subject.split('.').count().div_ceil(TOKENS_PER_WEIGHT) as u64;
        if self.by_sid.contains_key(sid) {
            return Ok(());
        } else if sid.len() > MAX_SID_BYTES {
            return Err(Refusal::field("sid", "at most 64 bytes"));
        } else if self.weight + weight > PER_CONNECTION {
            return Err(Refusal::OrgBusy("the connection has 10,000 subscriptions"));
        }
        let counted = shared.caller.account.subscribe(weight, group)?;
        self.last_number += 1;
        let (number, group) = (self.last_number, counted.group.as_ref());
        let listen = |filter: Option<_>, route: Route| {
            (filter.map(|filter| link.subscribe(&filter, group, route.tag(number)))).transpose()
        };
        let interests = [
            listen(messages, Route::Messages)?,
            listen(pushes.map(Into::into), Route::Pushes)?,
            None,
        ];
        if shared.tenant.space(subject) != Space::Bucket {
            let literals = subject
                .split('.')
                .filter(|token| !matches!(*token, "*" | ">"));
            self.by_subject.insert(subject, (literals.count(), number));
        }
        self.by_sid.insert(sid.into(), number);
        (self.weight, self.last_reply) = (self.weight + weight, None);
        let subscription = Subscription {
            sid: sid.into(),
            subject: subject.into(),
            counted,
            interests,
            byte_limit: None,
            delivered: 0,
            limit: None,
        };
        self.by_number.insert(number, subscription);
        Ok(())
    }

    /// Ends a subscription now, or after so many messages in all. If it is now, this returns the
    /// number to give to [`Self::remove`] after the link's next round trip.
    pub(super) fn end(&mut self, sid: &str, after: Option<u64>) -> Option<u64> {
        let number = *self.by_sid.get(sid)?;
        let subscription = self.by_number.get_mut(&number)?;
        match after.filter(|limit| *limit > subscription.delivered) {
            Some(limit) => {
                subscription.limit = Some(limit);
                // So that the broker gives a queue group's further messages to other members.
                (subscription.interests.iter().flatten()).for_each(|one| one.end_after(limit));
                None
            }
            None => {
                self.stop_listening(number);
                Some(number)
            }
        }
    }

    fn stop_listening(&mut self, number: u64) {
        if let Some(subscription) = self.by_number.get_mut(&number)
            && self.by_sid.get(&subscription.sid) == Some(&number)
        {
            subscription.interests = Default::default();
            self.by_sid.remove(&subscription.sid);
            (self.by_subject).remove(&subscription.subject, &|(_, found)| *found == number);
            self.last_reply = None;
        }
    }

    pub(super) fn remove(&mut self, number: u64) {
        self.stop_listening(number);
        self.weight -= self
            .by_number
            .remove(&number)
            .map_or(0, |it| it.counted.weight);
    }

    /// The subscription that matches a reply subject best, or zero.
    pub(super) fn hearer(&self, reply: &str) -> u64 {
        self.find_hearer(reply).0
    }

    fn find_hearer(&self, reply: &str) -> (u64, bool) {
        let mut best = (0, 0);
        let last_token_counts = self
            .by_subject
            .matching(reply, &mut |found| best = best.max(*found));
        (best.1, last_token_counts)
    }

    /// Like [`Self::hearer`], and from now on the link listens for that subscription's answers.
    #[inline]
    pub(super) fn listen_for(&mut self, link: &Link, reply: &str) -> Result<u64, Refusal> {
        let stem = &reply[..reply.bytes().rposition(|byte| byte == b'.').unwrap_or(0)];
        if let Some((_, number)) = self.last_reply.as_ref().filter(|(last, _)| last == stem) {
            return Ok(*number);
        }
        let (number, last_token_counts) = self.find_hearer(reply);
        if let Some(subscription) = self.by_number.get_mut(&number) {
            let answers = &mut subscription.interests[Route::Answers as usize];
            if answers.is_none() {
                *answers = Some(link.listen(number, Route::Answers.tag(number))?);
            }
        }
        self.last_reply = (!last_token_counts).then(|| (stem.to_owned(), number));
        Ok(number)
    }
}
