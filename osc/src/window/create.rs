//! Creating a window: survey the ranks, expose this rank's memory, reach the neighbours', and agree after each.
//!
//! What a step makes is a value that releases itself, so a failure unwinds on its own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use osc_exchange::Token;
use shm_segment::{Block, Capacity, FileMapping, Handle, Heap};

use super::cards::{self, Card};
use super::common::Common;
use super::control::{self, Control, Shape};
use super::core::Core;
use super::directory::{Directory, Local, Mapped};
use super::fence::Fence;
use super::free::Window;
use super::gather::{Stamped, agree};
use super::journal::Journal;
use super::kinds::{Flavour, Memory, Spec};
use super::leniency::Leniency;
use super::locks::Locks;
use super::members::{Identity, Members, Ways};
use super::memory::{Exposure, Owner, Reach};
use super::poll::Poll;
use super::pscw::Pscw;
use super::regions::Regions;
use super::retired::{self, Ending};
use super::serve::Server;
use super::survey::Survey;
use super::wait::Waiting;
use crate::bootstrap::Bootstrap;
use crate::inject::{self, Step};
use crate::last_error::LastError;
use crate::protocol::epoch::Epoch;
use crate::report::activity::Activity;
use crate::report::meter::Timer;
use crate::settings::{NodePath, Transport};
use crate::transport::node::Neighbour;
use crate::transport::port::Port;
use crate::transport::roster::{Addresses, Roster};
use crate::{Error, Rank, Result};

/// What a rank has made of its own.
struct Own {
    exposure: Exposure,
    control: Block,
    ways: Ways,
    leniency: Leniency,
}

const PATHS: [NodePath; 3] = [NodePath::Auto, NodePath::Copy, NodePath::Mailbox];

impl Window {
    /// Creates a window on every rank of `group`, or on none.
    ///
    /// # Safety
    /// [`Memory::Raw`] stays valid until [`Window::free`] has succeeded, or else for good. Until then, any memory of
    /// the window is touched only in ways that tolerate races, or while no operation can reach it.
    pub unsafe fn create(group: &dyn Bootstrap, spec: Spec) -> Result<Self> {
        let detail = || "a rank wants the host MPI to make it".into();
        // SAFETY: the caller's promise.
        unsafe { Self::create_unless_objected(group, spec) }?
            .ok_or_else(|| Error::Disagreement { what: "the window to make", detail: detail() })
    }

    /// Takes part in a creation only to make it give `None` on the other ranks.
    pub fn object(group: &dyn Bootstrap) -> Result<()> {
        Poll::object(group)
    }

    /// As [`Self::create`], where a rank may call [`Self::object`] instead.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn create_unless_objected(group: &dyn Bootstrap, mut spec: Spec) -> Result<Option<Self>> {
        let _timer = Timer::with_bytes(Activity::Create, spec.memory.len());
        retired::reap();
        let (port, label) = (group.port().unwrap_or_else(|| Port::global().clone()), group.label());
        let Some(survey) = Survey::take(group, &port, &spec)? else { return Ok(None) };
        let group = &Stamped(group, survey.token);
        let (rank, flavour) = (group.own_rank(), spec.memory.flavour());
        let shape = Shape::new(&survey, flavour, spec.counters);
        let name = std::mem::take(&mut spec.name);
        // SAFETY: the caller's promise.
        let exposed = unsafe { expose(&port, &survey, shape, rank, spec) };
        let cards =
            cards::exchange(group, &survey, exposed.as_ref().map(|(card, own)| (*card, own.ways.network.as_deref())))?;

        // Messages may come as soon as any rank has left the last exchange, so the window is served before it.
        let own = exposed.map(|(_, own)| own);
        let reached = cards.and_then(|(cards, addresses)| {
            directory(&survey, &cards, shape, rank, own.as_ref().map_err(Error::clone)?, addresses)
        });
        let directory = match reached {
            Ok(directory) => directory,
            Err(cause) => {
                let error = agree(group, Err(&cause)).err().filter(|error| *error != cause);
                // If the exchange broke, the neighbours have not heard, and will raise their flags in this block.
                if let (Some(_), Ok(own)) = (&error, own) {
                    std::mem::forget(own.control);
                }
                return Err(error.unwrap_or(cause));
            }
        };
        let own = own?;
        let roster = roster(&survey, &directory, &own);
        let window = Window(Core::new(group, &survey, directory, flavour, own));
        window.set_name(&name);
        window.start_serving();
        if let Err(error) = agree(group, Ok(())) {
            // If the exchange itself broke, some rank may think that it has a window.
            if matches!(error, Error::OnRank { .. }) {
                window.ending.get_or_init(|| Ending::CreationFailed);
            }
            return Err(error);
        }
        port.rosters.keep(label, roster);
        window.is_in_use.store(true, Relaxed);
        window.announce(survey.settings.log);
        Ok(Some(window))
    }

    fn start_serving(&self) {
        let members = &self.common.members;
        let regions = match members.flavour() {
            Flavour::Dynamic => osc_exchange::Regions::Dynamic,
            _ => osc_exchange::Regions::Fixed,
        };
        let server = Arc::new(Server(self.0.clone()));
        for driver in members.drivers() {
            driver.open_window(members.token(), members.rank(), regions, server.clone());
        }
    }
}

/// # Safety
/// As for [`Window::create`].
unsafe fn expose(port: &Arc<Port>, survey: &Survey, shape: Shape, rank: Rank, spec: Spec) -> Result<(Card, Own)> {
    let network = match survey.geography.elsewhere {
        None => None,
        Some(other) if survey.settings.transport == Transport::Shm => {
            return Err(Error::fabric(format!("OSC_TRANSPORT=shm, but ranks 0 and {other} are on different nodes")));
        }
        Some(_) => Some(port.network(&survey.placement)?),
    };
    if let (Some(recollection), Some(network)) = (&survey.recollection, &network)
        && recollection.roster.network.as_ptr() != Arc::as_ptr(network)
    {
        return Err(Error::fabric("the network was closed while the window was being made"));
    }
    let (heap, me) = (Heap::global()?, Neighbour::me()?);
    inject::reach(Step::Control)?;
    let control = heap.allocate(shape.bytes(), control::ALIGN)?;

    inject::reach(Step::Memory)?;
    if let (Memory::Allocate { .. } | Memory::Shared { .. } | Memory::Logged { .. }, Some(demand)) =
        (&spec.memory, survey.demand())
    {
        Capacity::get().check(demand as usize)?;
    }
    let path = if spec.memory.flavour() == Flavour::Shared { NodePath::Auto } else { survey.settings.node_path };
    let reach = Reach { port, network: network.as_deref(), neighbours: survey.geography.node.len() > 1, path };
    let leniency = Leniency::of(&spec, survey.has_an_unbounded_rank);
    if spec.lenient && matches!(spec.memory, Memory::Dynamic) && reach.neighbours {
        // Neighbours may ask for memory that is never attached.
        port.open_mailbox()?;
    }
    let (align, mut file) = (spec.align.max(control::ALIGN), None);
    // SAFETY: the caller vouches for raw memory, and the rest is kept by its owner.
    let exposure = unsafe {
        match (spec.memory, survey.contiguous) {
            (Memory::Shared { .. }, Some(align)) if rank == 0 => {
                let total = survey.extents.total(0..survey.viewpoint.size);
                let block = heap.allocate_unreserved(total as usize, align.max(control::ALIGN))?;
                Exposure::new(Owner::Block(Arc::new(block)), &reach)?
            }
            (Memory::Shared { .. }, Some(_)) | (Memory::Dynamic, _) => Exposure::default(),
            (Memory::Allocate { len } | Memory::Shared { len, .. } | Memory::Logged { len }, _) => {
                Exposure::allocate(len, align, &reach)?
            }
            (Memory::Unavailable(error), _) => return Err(error),
            (Memory::Block(block), _) => Exposure::new(Owner::Block(block), &reach)?,
            (Memory::Raw { base, len }, _) => Exposure::new(Owner::Caller(base.expose_provenance(), len), &reach)?,
            (Memory::Unbounded { base, len }, _) => Exposure::unbounded(base.expose_provenance(), len, &reach)?,
            (Memory::File { path, len }, _) => {
                let refused =
                    |error: shm_segment::Error| Error::Storage { path: path.clone(), reason: error.to_string() };
                let mapping = FileMapping::create(&path, len).map_err(refused)?;
                survey.meeting.offer_file(&mapping, &path).map_err(refused)?;
                file = Some(mapping.handle()?);
                Exposure::new(Owner::File(mapping, path), &reach)?
            }
        }
    };
    let (handle, region) = (me.handle(), exposure.region);
    let card = Card {
        heap_inode: handle.inode,
        file_inode: file.map_or(0, |file| file.inode),
        root: me.root_offset(),
        control: control.offset(),
        address: region.start,
        shared_start: region.shared_start.wrapping_sub(region.start),
        shared_len: region.shared_len,
        shared_offset: region.shared_offset,
        pid: handle.pid,
        heap_fd: handle.fd,
        file_fd: file.map_or(0, |file| file.fd),
        path: PATHS.iter().take_while(|&&other| other != path).count() as u32,
    };
    let mailbox = if reach.neighbours || network.is_none() { Some(port.mailbox()?.clone()) } else { None };
    let ways = Ways { port: port.clone(), mailbox, network };
    Ok((card, Own { exposure, control, ways, leniency }))
}

/// What later windows of these ranks can take over from this one.
fn roster(survey: &Survey, directory: &Directory, own: &Own) -> Arc<Roster> {
    if let Some(recollection) = &survey.recollection {
        return recollection.roster.clone();
    }
    Arc::new(Roster {
        id: survey.token,
        viewpoint: survey.viewpoint,
        geography: survey.geography.clone(),
        processes: directory.node.iter().map(|local| Arc::downgrade(&local.process)).collect(),
        addresses: directory.addresses.clone(),
        network: own.ways.network.as_ref().map_or_else(Weak::new, Arc::downgrade),
    })
}

/// Opens and maps what this rank needs of its node's ranks, so that no first use can fail for want of it.
fn directory(
    survey: &Survey,
    cards: &[Card],
    shape: Shape,
    me: Rank,
    own: &Own,
    addresses: Addresses,
) -> Result<Directory> {
    let ranks = &survey.geography.node;
    let mut node = Vec::<Local>::with_capacity(ranks.len());
    let seat = ranks.partition_point(|&rank| rank < me);
    let mut next_shared = cards[0].shared_offset;
    for (&rank, card) in ranks.iter().zip(cards) {
        let len = survey.extents.of(rank).0;
        inject::reach(Step::Descriptor)?;
        let remembered = survey.recollection.as_ref().map(|recollection| recollection.processes[node.len()].clone());
        let process = match remembered.or_else(|| survey.meeting.neighbour(rank)) {
            Some(process) => process,
            None => Neighbour::open(Handle { pid: card.pid, fd: card.heap_fd, inode: card.heap_inode }, card.root)?,
        };
        inject::reach(Step::Mapping)?;
        let (mut mapped, mut file) = (Mapped::NONE, None);
        if survey.contiguous.is_some() {
            let heap = node.first().map_or(&process, |first| &first.process).segment();
            mapped = Mapped { start: 0, len, pointer: heap.pointer(next_shared, len as usize)? };
            if rank == me {
                heap.reserve(next_shared, len as usize)?;
            }
            next_shared += len;
        } else if rank == me && !own.leniency.is_unbounded() {
            mapped = Mapped { start: 0, len, pointer: own.exposure.base() };
        } else if card.shared_len != 0 && card.file_inode != 0 {
            let handle = Handle { pid: card.pid, fd: card.file_fd, inode: card.file_inode };
            let mapping = survey.meeting.open_file(rank, handle)?;
            mapped = Mapped { start: 0, len: len.min(mapping.len() as u64), pointer: mapping.as_ptr() };
            file = Some(Arc::new(mapping));
        } else if card.shared_len != 0 {
            let pointer = process.segment().pointer(card.shared_offset, card.shared_len as usize)?;
            mapped = Mapped { start: card.shared_start, len: card.shared_len, pointer };
        }
        // SAFETY: its owner made the block in this shape, and keeps it until this rank has departed.
        let control = unsafe { Control::new(process.segment().pointer(card.control, shape.bytes())?, shape) };
        let path = PATHS[card.path as usize % PATHS.len()];
        // SAFETY: they are kept beside the block.
        let stripes = unsafe { control.stripes(me, seat) };
        let address = card.address;
        node.push(Local { control, stripes, process, rank, seat: node.len(), mapped, address, path, _file: file });
    }
    let extents = survey.extents.clone();
    let directory = Directory { seat, node, contiguous: survey.contiguous.is_some(), extents, addresses };
    // If every rank's link suits rank 0's, all suit each other.
    if let Some(network) = &own.ways.network {
        network.link.check(directory.endpoint(0).1)?;
        let elsewhere = survey.viewpoint.size as usize - ranks.len();
        network.link.check_room(elsewhere.saturating_sub(network.known_addresses()))?;
    }
    Ok(directory)
}

impl Core {
    fn new(group: &dyn Bootstrap, survey: &Survey, directory: Directory, flavour: Flavour, own: Own) -> Arc<Self> {
        let identity =
            Identity { token: Token(survey.token), flavour, rank: group.own_rank(), size: group.rank_count() };
        let common = Common {
            members: Members::new(identity, directory, own.ways, survey.settings.peer_array, group.supervisor()),
            epoch: Epoch::default(),
            waiting: Waiting::new(survey, group.idle_hook()),
            leniency: own.leniency,
            settings: survey.settings,
        };
        Arc::new_cyclic(|this| Self {
            common,
            locks: Locks::default(),
            proxy: Default::default(),
            is_cutting_off: false.into(),
            roll_block: Default::default(),
            fence: Fence::new(survey.geography.rounds.clone()),
            pscw: Pscw::default(),
            journal: (flavour == Flavour::Logged).then(|| Box::new(Journal::new(group.rank_count()))),
            regions: Regions::new(survey.fences),
            exposure: Some(own.exposure),
            control_block: Some(own.control),
            // This rank's own part of a contiguous window is in the first rank's heap.
            has_lent_views: survey.contiguous.is_some().into(),
            is_in_use: false.into(),
            tags_are_equal: survey.tags_are_equal,
            last_error: LastError::default(),
            ending: OnceLock::new(),
            for_waking: OnceLock::new(),
            this: this.clone(),
        })
    }
}
