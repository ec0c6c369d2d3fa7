//! What one window says to another rank's.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::bytes::{take, take_checked, whole};
use super::loss::{decode_loss, encode_loss};
use super::note;
use super::packet::PACKET;
use super::record::check_request;
use crate::bid::{Answer, Bid};
use crate::host::{Half, Key, LockMode, LostUser};
use crate::ids::{Rank, Revocation, Token};
use crate::loss::Loss;
use crate::tree::Note;

/// The size of a message's header.
pub const HEADER: usize = size_of::<Header>();

/// What comes before the body in the buffer of an outgoing message.
pub const PREFIX: usize = PACKET + HEADER;

/// Which window a message is for, and which of its ranks has sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "see above")]
pub struct Address {
    pub token: Token,
    pub source: Rank,
}

/// What a request does around its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steps {
    /// Take the lock before them.
    pub lock: Option<LockMode>,
    /// Release it after them.
    pub unlock: bool,
    /// End the origin's access epoch after them.
    pub complete: bool,
    /// Send no reply: the next one covers this request too.
    pub quiet: bool,
}

/// A message that has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Records to run.
    Request(Steps, &'a [u8]),
    /// The oldest request that asked for a reply has run, and so have all before it.
    Reply {
        /// Whether the body ends with [`Refusals`](super::Refusals).
        refused: bool,
        /// What the request fetched.
        body: &'a [u8],
    },
    /// The sender has posted to the receiver.
    Post,
    /// A stamp for a round of a barrier.
    Barrier(u8, u64),
    /// The sender is waiting for the receiver, and wants to hear if that gives up or has left.
    Ping,
    /// Answers a ping on a reliable medium, which has no acknowledgements. It concerns no window.
    Pong,
    /// The sender will take part in no more collective calls.
    GaveUp(Loss),
    /// The sender will neither send nor serve anything more. With no loss, it has no such window.
    Severed(Option<Loss>),
    /// Asks for the key of the region at this offset. It is no record, so that it waits for no lock and no credit.
    Lookup(u64),
    /// Answers the oldest look-up, with nothing if there is no such region.
    Key(Option<Key>),
    /// The region that starts here is being detached.
    Revoke(Revocation, u64),
    /// The sender will not use that region's key again.
    Revoked(Revocation),
    /// The sender will not use any key of this window again.
    KeysReturned,
    /// Asks for the lock, under a number that counts the sender's bids.
    Bid(u64, Bid),
    /// What has become of the bid with that number.
    Answer(u64, Answer),
    /// The sender's last bid is void. If that has been granted, nothing has been done under it.
    Withdraw,
    /// The sender wants to take the lock over, and waits for the lost users to be cut off.
    CutOff,
    /// This key takes the place of its region's old one, which is to be given back as if it had been revoked.
    NewKey(Revocation, Key),
    /// A step in the window's tree.
    Tree(Note),
    /// The receiver may take a share in a copy.
    Offer(Half),
}

#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Purpose {
    Request,
    Reply,
    Post,
    Barrier,
    Ping,
    Pong,
    GaveUp,
    Severed,
    Lookup,
    Key,
    Revoke,
    Revoked,
    KeysReturned,
    Offer = 249,
    Tree,
    NewKey,
    Bid,
    Answer,
    Withdraw,
    CutOff,
}

/// The details of bids and answers are their places here.
const BIDS: [Bid; 3] = [Bid::Lock(LockMode::Shared), Bid::Lock(LockMode::Exclusive), Bid::TakeOver];
const HOLDS: [Option<LockMode>; 3] = [None, Some(LockMode::Shared), Some(LockMode::Exclusive)];

/// The details of the answers that name no lost user.
mod answer {
    pub const QUEUED: u8 = 3;
    pub const GRANTED: u8 = 4;
    pub const FULL: u8 = 5;
    pub const LOST: u8 = 6;
}

#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Header {
    token: Token,
    source: Rank,
    purpose: Purpose,
    /// A request's steps, whether a reply has refusals, a barrier's round, or the kind of a bid, answer or note.
    detail: u8,
    padding: [u8; 2],
}

impl Steps {
    const SHARED: u8 = 1;
    const EXCLUSIVE: u8 = 2;
    const UNLOCK: u8 = 4;
    const COMPLETE: u8 = 8;
    const QUIET: u8 = 16;

    #[inline]
    fn to_byte(self) -> u8 {
        let bit = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        bit(self.lock == Some(LockMode::Shared), Self::SHARED)
            | bit(self.lock == Some(LockMode::Exclusive), Self::EXCLUSIVE)
            | bit(self.unlock, Self::UNLOCK)
            | bit(self.complete, Self::COMPLETE)
            | bit(self.quiet, Self::QUIET)
    }

    #[inline]
    fn from_byte(byte: u8) -> Self {
        let has = |bit: u8| byte & bit != 0;
        let lock = if has(Self::EXCLUSIVE) {
            Some(LockMode::Exclusive)
        } else if has(Self::SHARED) {
            Some(LockMode::Shared)
        } else {
            None
        };
        Self { lock, unlock: has(Self::UNLOCK), complete: has(Self::COMPLETE), quiet: has(Self::QUIET) }
    }
}

impl<'a> Message<'a> {
    /// Reads a message. `None` if it is malformed, or is a request whose reply would be above `longest_body` bytes.
    #[inline(always)]
    pub fn decode(mut body: &'a [u8], longest_body: usize) -> Option<(Address, Self)> {
        let Header { token, source, purpose, detail, .. } = take_checked(&mut body)?;
        let message = match purpose {
            Purpose::Request => {
                check_request(body, longest_body)?;
                Self::Request(Steps::from_byte(detail), body)
            }
            Purpose::Reply => Self::Reply { refused: detail != 0, body },
            Purpose::Post | Purpose::Ping | Purpose::Pong | Purpose::KeysReturned if !body.is_empty() => return None,
            Purpose::Post => Self::Post,
            Purpose::Ping => Self::Ping,
            Purpose::Pong => Self::Pong,
            Purpose::KeysReturned => Self::KeysReturned,
            Purpose::Barrier => Self::Barrier(detail, whole(body)?),
            Purpose::GaveUp => Self::GaveUp(decode_loss(body)?),
            Purpose::Severed if body.is_empty() => Self::Severed(None),
            Purpose::Severed => Self::Severed(Some(decode_loss(body)?)),
            Purpose::Lookup => Self::Lookup(whole(body)?),
            Purpose::Key if body.is_empty() => Self::Key(None),
            Purpose::Key => Self::Key(Some(whole(body)?)),
            Purpose::Revoke => Self::Revoke(take(&mut body)?, whole(body)?),
            Purpose::Revoked => Self::Revoked(whole(body)?),
            Purpose::NewKey => Self::NewKey(take(&mut body)?, whole(body)?),
            Purpose::Bid => Self::Bid(whole(body)?, *BIDS.get(usize::from(detail))?),
            Purpose::Answer => Self::Answer(take(&mut body)?, decode_answer(detail, body)?),
            Purpose::Withdraw | Purpose::CutOff if !body.is_empty() => return None,
            Purpose::Withdraw => Self::Withdraw,
            Purpose::CutOff => Self::CutOff,
            Purpose::Offer => Self::Offer(whole(body)?),
            Purpose::Tree => Self::Tree(note::decode(detail, body)?),
        };
        Some((Address { token, source }, message))
    }

    /// Writes the header into a buffer that starts with [`PREFIX`] bytes, and appends the body.
    ///
    /// A request or reply that was built in the buffer is given with an empty body.
    #[inline(always)]
    pub fn encode(&self, Address { token, source }: Address, out: &mut Vec<u8>) {
        let (purpose, detail) = match *self {
            Self::Request(steps, _) => (Purpose::Request, steps.to_byte()),
            Self::Reply { refused, .. } => (Purpose::Reply, refused.into()),
            Self::Post => (Purpose::Post, 0),
            Self::Barrier(round, _) => (Purpose::Barrier, round),
            Self::Ping => (Purpose::Ping, 0),
            Self::Pong => (Purpose::Pong, 0),
            Self::GaveUp(_) => (Purpose::GaveUp, 0),
            Self::Severed(_) => (Purpose::Severed, 0),
            Self::Lookup(_) => (Purpose::Lookup, 0),
            Self::Key(_) => (Purpose::Key, 0),
            Self::Revoke(..) => (Purpose::Revoke, 0),
            Self::Revoked(_) => (Purpose::Revoked, 0),
            Self::KeysReturned => (Purpose::KeysReturned, 0),
            Self::Bid(_, bid) => (Purpose::Bid, place_in(&BIDS, bid)),
            Self::Answer(_, ref answer) => (Purpose::Answer, detail_of(answer)),
            Self::Withdraw => (Purpose::Withdraw, 0),
            Self::CutOff => (Purpose::CutOff, 0),
            Self::NewKey(..) => (Purpose::NewKey, 0),
            Self::Offer(_) => (Purpose::Offer, 0),
            Self::Tree(ref note) => (Purpose::Tree, note::detail_of(note)),
        };
        let header = Header { token, source, purpose, detail, padding: [0; 2] };
        out[PACKET..PREFIX].copy_from_slice(bytemuck::bytes_of(&header));
        match self {
            Self::Request(_, []) | Self::Reply { body: [], .. } => {}
            Self::Request(_, body) | Self::Reply { body, .. } => out.extend_from_slice(body),
            Self::Barrier(_, word) | Self::Lookup(word) | Self::Bid(word, _) => {
                out.extend_from_slice(&word.to_ne_bytes())
            }
            Self::Answer(serial, answer) => encode_answer(*serial, answer, out),
            Self::Offer(half) => out.extend_from_slice(bytemuck::bytes_of(half)),
            Self::Tree(note) => note::encode(note, out),
            Self::Withdraw | Self::CutOff => {}
            Self::NewKey(revocation, key) => {
                out.extend_from_slice(bytemuck::bytes_of(revocation));
                out.extend_from_slice(bytemuck::bytes_of(key));
            }
            Self::Key(Some(key)) => out.extend_from_slice(bytemuck::bytes_of(key)),
            Self::GaveUp(loss) | Self::Severed(Some(loss)) => encode_loss(loss, out),
            Self::Revoke(revocation, start) => out.extend_from_slice(bytemuck::bytes_of(&[revocation.0, *start])),
            Self::Revoked(revocation) => out.extend_from_slice(bytemuck::bytes_of(revocation)),
            Self::Post | Self::Ping | Self::Pong | Self::Severed(None) | Self::Key(None) | Self::KeysReturned => {}
        }
    }

    /// The address of a message that [`Self::encode`] has written, unless it ends a channel's traffic or has no channel.
    pub(crate) fn address_if_ordinary(encoded: &[u8]) -> Option<Address> {
        let header: Header = take_checked(&mut &encoded[PACKET..])?;
        match header.purpose {
            Purpose::Severed | Purpose::KeysReturned | Purpose::Pong => None,
            _ => Some(Address { token: header.token, source: header.source }),
        }
    }
}

fn place_in<T: PartialEq>(table: &[T], value: T) -> u8 {
    table.iter().take_while(|&other| *other != value).count() as u8
}

fn detail_of(answer: &Answer) -> u8 {
    match answer {
        Answer::TakenFrom(user) => place_in(&HOLDS, user.held),
        Answer::Queued => answer::QUEUED,
        Answer::Granted => answer::GRANTED,
        Answer::Full => answer::FULL,
        Answer::Lost(_) => answer::LOST,
    }
}

fn encode_answer(serial: u64, answer: &Answer, out: &mut Vec<u8>) {
    out.extend_from_slice(&serial.to_ne_bytes());
    match answer {
        Answer::TakenFrom(user) => out.extend_from_slice(&user.rank.to_ne_bytes()),
        Answer::Lost(loss) => encode_loss(loss, out),
        Answer::Queued | Answer::Granted | Answer::Full => {}
    }
}

fn decode_answer(detail: u8, body: &[u8]) -> Option<Answer> {
    match (detail, body) {
        (answer::QUEUED, []) => Some(Answer::Queued),
        (answer::GRANTED, []) => Some(Answer::Granted),
        (answer::FULL, []) => Some(Answer::Full),
        (answer::LOST, _) => decode_loss(body).map(Answer::Lost),
        _ => Some(Answer::TakenFrom(LostUser { rank: whole(body)?, held: *HOLDS.get(usize::from(detail))? })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_survives_the_trip_and_a_cut_header_does_not() {
        let address = Address { token: Token(7), source: 3 };
        let steps = Steps { lock: Some(LockMode::Exclusive), unlock: true, complete: false, quiet: true };
        for message in [
            Message::Request(steps, &[]),
            Message::Request(Steps { lock: Some(LockMode::Shared), complete: true, ..Steps::default() }, &[]),
            Message::Reply { refused: true, body: b"fetched" },
            Message::Post,
            Message::Barrier(5, u64::MAX),
            Message::Ping,
            Message::Pong,
            Message::GaveUp(Loss::Rank(2)),
            Message::Severed(None),
            Message::Severed(Some(Loss::Transport { rank: 1, cause: "rank 2: no route".into() })),
            Message::Lookup(1 << 40),
            Message::Key(None),
            Message::Key(Some(Key { start: 1, len: 2, key: 3, base: 4, registered: 1 })),
            Message::Revoke(Revocation(9), 1 << 40),
            Message::Revoked(Revocation(9)),
            Message::KeysReturned,
            Message::Bid(1, Bid::Lock(LockMode::Shared)),
            Message::Bid(u64::MAX, Bid::TakeOver),
            Message::Answer(2, Answer::Queued),
            Message::Answer(3, Answer::TakenFrom(LostUser { rank: 4, held: None })),
            Message::Answer(3, Answer::TakenFrom(LostUser { rank: 5, held: Some(LockMode::Exclusive) })),
            Message::Answer(3, Answer::Granted),
            Message::Answer(4, Answer::Full),
            Message::Answer(5, Answer::Lost(Loss::Rank(6))),
            Message::Withdraw,
            Message::CutOff,
            Message::Tree(Note::Take),
            Message::Tree(Note::Writers(true)),
            Message::Tree(Note::Outside(5)),
            Message::Offer(Half { serial: 4, offset: 1, len: 2, address: 3, is_put: 1 }),
            Message::Tree(Note::Done(3)),
            Message::Tree(Note::Broken(Loss::Rank(1))),
            Message::Tree(Note::Ask(Loss::Rank(2))),
            Message::NewKey(Revocation(9), Key { start: 1, len: 2, key: 3, base: 4, registered: 1 }),
        ] {
            let mut bytes = vec![0; PREFIX];
            message.encode(address, &mut bytes);
            assert_eq!(Message::decode(&bytes[PACKET..], 100), Some((address, message)));
            assert_eq!(Message::decode(&bytes[PACKET..PREFIX - 1], 100), None);
        }
    }
}
