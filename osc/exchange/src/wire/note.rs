//! The bytes of a note.

use super::bytes::whole;
use super::loss::{decode_loss, encode_loss};
use crate::tree::Note;

/// The detail of a note with no body is its place here.
static BARE: [Note; 10] = [
    Note::Take,
    Note::Try,
    Note::Taken,
    Note::Refused,
    Note::Release,
    Note::Want,
    Note::Pass,
    Note::Writers(false),
    Note::Writers(true),
    Note::Watch,
];

const DONE: u8 = 100;
const BROKEN: u8 = 101;
const ASK: u8 = 102;
const OUTSIDE: u8 = 103;

pub(super) fn detail_of(note: &Note) -> u8 {
    match note {
        Note::Done(_) => DONE,
        Note::Broken(_) => BROKEN,
        Note::Ask(_) => ASK,
        Note::Outside(_) => OUTSIDE,
        _ => BARE.iter().position(|bare| bare == note).expect("all others are listed") as u8,
    }
}

pub(super) fn encode(note: &Note, out: &mut Vec<u8>) {
    match note {
        Note::Done(passes) => out.extend_from_slice(&passes.to_ne_bytes()),
        Note::Broken(loss) | Note::Ask(loss) => encode_loss(loss, out),
        Note::Outside(children) => out.push(*children),
        _ => {}
    }
}

pub(super) fn decode(detail: u8, body: &[u8]) -> Option<Note> {
    match detail {
        DONE => whole(body).map(Note::Done),
        BROKEN => decode_loss(body).map(Note::Broken),
        ASK => decode_loss(body).map(Note::Ask),
        OUTSIDE => whole(body).map(Note::Outside),
        _ => BARE.get(usize::from(detail)).filter(|_| body.is_empty()).cloned(),
    }
}
