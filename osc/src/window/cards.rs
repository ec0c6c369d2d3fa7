//! The second step of creation: each rank learns where its neighbours' memory is, and at first every rank's address.

use bytemuck::{Pod, Zeroable};

use super::gather::{Stamped, agree, gather_bytes};
use super::poll::Recollection;
use super::survey::Survey;
use crate::bootstrap::Bootstrap;
use crate::transport::network::{Network, process_named};
use crate::transport::roster::Addresses;
use crate::{Error, Result};

/// How to reach a rank of one's own node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub(super) heap_inode: u64,
    /// 0 unless the window is file-backed.
    pub(super) file_inode: u64,
    pub(super) root: u64,
    pub(super) control: u64,
    pub(super) address: u64,
    pub(super) shared_start: u64,
    pub(super) shared_len: u64,
    pub(super) shared_offset: u64,
    pub(super) pid: u32,
    pub(super) heap_fd: u32,
    pub(super) file_fd: u32,
    pub(super) path: u32,
}

/// Gives the node's cards by seat. An outer error is that of all ranks; an inner one they have yet to hear of.
pub(super) fn exchange(
    group: &Stamped<'_>,
    survey: &Survey,
    own: Result<(Card, Option<&Network>), &Error>,
) -> Result<Result<(Vec<Card>, Addresses)>> {
    if let Ok((_, Some(network))) = own {
        group.introduce(process_named(network.name()));
    }
    match &survey.recollection {
        None => with_strangers(group, survey, own).map(Ok),
        Some(recollection) => {
            let cards = on_noticeboards(group, recollection, own.map(|(card, _)| card))?;
            Ok(cards.map(|cards| (cards, recollection.roster.addresses.clone())))
        }
    }
}

fn on_noticeboards(
    group: &Stamped<'_>,
    recollection: &Recollection,
    own: Result<Card, &Error>,
) -> Result<Result<Vec<Card>>> {
    if let (Some(noticeboard), Ok(card)) = (&recollection.noticeboard, own) {
        noticeboard.post(group.1, bytemuck::cast(card));
    }
    if recollection.roster.geography.has_neighbours {
        agree(group, own.map(drop))?;
    }
    if recollection.noticeboard.is_none() {
        return Ok(own.map(|card| vec![card]).map_err(Error::clone));
    }
    let seats = recollection.processes.iter().zip(&recollection.roster.geography.node);
    let cards = seats.map(|(process, rank)| {
        let detail = || format!("rank {rank} has gone on to another");
        let notice = process.notice(group.1);
        notice.map(bytemuck::cast).ok_or_else(|| Error::Disagreement { what: "the window to make", detail: detail() })
    });
    Ok(cards.collect())
}

fn with_strangers(
    group: &Stamped<'_>,
    survey: &Survey,
    own: Result<(Card, Option<&Network>), &Error>,
) -> Result<(Vec<Card>, Addresses)> {
    let network = own.ok().and_then(|(_, network)| network);
    let address = network.map_or(Vec::new(), Addresses::entry);
    let mine = own.map(|(card, _)| [bytemuck::bytes_of(&card), &address].concat());
    let len = size_of::<Card>() + if survey.geography.elsewhere.is_some() { Addresses::LONGEST_ENTRY } else { 0 };
    let all = gather_bytes(group, mine.as_deref().map_err(|error| *error), len)?;
    let entries = all.chunks(len).map(|record| &record[size_of::<Card>()..]);
    let addresses = network.map_or_else(Addresses::default, |network| Addresses::new(network, entries));
    let card_of = |&rank| bytemuck::pod_read_unaligned(&all[rank as usize * len..][..size_of::<Card>()]);
    Ok((survey.geography.node.iter().map(card_of).collect(), addresses))
}
