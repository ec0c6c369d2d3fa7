//! The regions of a dynamic window: attach and detach at their owner, and the search for one at a neighbour.
//!
//! Neither call takes the window's lock or needs another rank's program. When detach returns, nobody is using the
//! region: neighbours have left it, and origins on other nodes have given its key back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hashbrown::HashMap;
use parking_lot::Mutex;
use shm_segment::{Block, Heap, Place, Segment};
use smallvec::SmallVec;

use super::control::Part;
use super::directory::Local;
use super::memory::{Exposure, Owner, Reach};
use super::wait::Wait;
use super::{Core, Flavour};
use crate::inject::{self, Step};
use crate::protocol::pin::Pinned;
use crate::protocol::regions::{Node, Region, Table};
use crate::transport::pins;
use crate::transport::wire::{Key, Purpose};
use crate::{Error, Rank, Result};

type Ranks = SmallVec<[Rank; 2]>;

struct Attached {
    exposure: Exposure,
    /// Its entry in the shared table.
    node: Block,
    /// The ranks on other nodes that have its key.
    holders: Mutex<Ranks>,
}

/// The owner's own record.
#[derive(Default)]
pub(super) struct Regions {
    by_start: BTreeMap<u64, Attached>,
    /// MPI lets regions of no bytes be attached and detached.
    empty: HashMap<u64, usize>,
    /// Entries are never freed before the window, since neighbours remember them.
    spare_nodes: Vec<Block>,
    /// The memory of detaches that failed.
    stranded: Vec<Owner>,
    detaches: u64,
    /// For each detach under way, who has yet to give the key back.
    revoking: Mutex<HashMap<u64, Ranks>>,
}

impl Regions {
    fn at(&self, address: u64) -> Option<&Attached> {
        let (start, attached) = self.by_start.range(..=address).next_back()?;
        (address - start < attached.exposure.region.len).then_some(attached)
    }

    /// Whether all these bytes are attached, in one region or in several that touch.
    pub(super) fn covers(&self, mut address: u64, len: usize) -> bool {
        let end = address.saturating_add(len as u64);
        while let Some(Attached { exposure, .. }) = self.at(address).filter(|_| address < end) {
            address = exposure.region.start + exposure.region.len;
        }
        address >= end
    }

    /// Gives `origin` the key of the region at `address`.
    pub(super) fn lend_key(&self, address: u64, origin: Rank) -> Key {
        self.at(address).map_or_else(Key::default, |Attached { exposure, holders, .. }| {
            let mut holders = holders.lock();
            if let Err(place) = holders.binary_search(&origin) {
                holders.insert(place, origin);
            }
            exposure.key(exposure.region.start, self.detaches)
        })
    }

    /// Takes a [`Purpose::Revoked`].
    pub(super) fn key_returned(&self, version: u64, origin: Rank) {
        self.revoking.lock().entry(version).and_modify(|ranks| ranks.retain(|rank| *rank != origin));
    }

    fn check_free(&self, address: u64, len: usize) -> Result<()> {
        let next = self.by_start.range(address..).next();
        if self.at(address).is_some() || next.is_some_and(|(start, _)| start - address < len as u64) {
            return Err(Error::Overlap { address, len });
        }
        Ok(())
    }

    /// The exposures, the memory of failed detaches, and the table's entries.
    pub(super) fn dismantle(self) -> (Vec<Exposure>, Vec<Owner>, Vec<Block>) {
        let (exposures, mut nodes): (_, Vec<_>) =
            self.by_start.into_values().map(|attached| (attached.exposure, attached.node)).unzip();
        nodes.extend(self.spare_nodes);
        (exposures, self.stranded, nodes)
    }
}

fn table<'a>(local: &'a Local) -> Table<'a, AtomicU64, impl Fn(u64) -> Option<&'a Node<AtomicU64>>> {
    Table { header: &local.control.head().table, nodes: |offset| node_at(local.process.segment(), offset).ok() }
}

fn node_at(heap: &Segment, offset: u64) -> Result<&Node<AtomicU64>> {
    // SAFETY: a table holds only the offsets of its entries, which are aligned atomics that outlast the window.
    Ok(unsafe { &*heap.pointer(offset, size_of::<Node<AtomicU64>>())?.cast() })
}

impl Core {
    /// Exposes a block of the shared heap. The window drops its reference once nobody can write to it any more.
    pub fn attach_block(&self, block: Arc<Block>) -> Result<()> {
        // SAFETY: the reference keeps the block valid, and tells its other holders that it is exposed.
        unsafe { self.attach_memory(block.as_ptr().addr() as u64, block.len(), Owner::Block(block)) }
    }

    /// Exposes any memory.
    ///
    /// # Safety
    /// It stays valid until its detach or the window's free has succeeded, or else for good. Until then it is
    /// touched only in ways that tolerate races, or while no operation can reach it.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.attach_memory(base.addr() as u64, len, Owner::Caller(base.expose_provenance(), len)) }
    }

    unsafe fn attach_memory(&self, address: u64, len: usize, owner: Owner) -> Result<()> {
        self.check_dynamic("attach")?;
        if len == 0 {
            *self.regions.write().empty.entry(address).or_default() += 1;
            return Ok(());
        }
        let (me, neighbours) = (self.directory.me(), self.directory.node.len() > 1);
        let touches = {
            let regions = self.regions.read();
            regions.check_free(address, len)?;
            regions.at(address.wrapping_sub(1)).or(regions.at(address.wrapping_add(len as u64))).is_some()
        };
        if touches && neighbours {
            // An element may lie half in each region, and then only the owner can reach it.
            self.port.open_mailbox()?;
        }
        let reach = Reach { port: &self.port, network: self.network.as_deref(), neighbours, path: me.path };
        // SAFETY: the caller's promise.
        let exposure = unsafe { Exposure::new(owner, &reach) }?;

        let mut regions = self.regions.write();
        regions.check_free(address, len)?;
        inject::reach(Step::Memory)?;
        let node = regions.spare_nodes.pop().map_or_else(|| new_node(me), Ok)?;
        let shared_offset = Place::of(exposure.region.shared_offset).0;
        table(me).insert(node.offset(), Region { shared_offset, ..exposure.region });
        regions.by_start.insert(address, Attached { exposure, node, holders: Mutex::default() });
        Ok(())
    }

    /// The start and length of each attached region that shares a byte with these, in order.
    pub fn regions_within(&self, address: u64, len: usize) -> Vec<(u64, u64)> {
        let regions = self.regions.read();
        let first = regions.at(address).map_or(address, |attached| attached.exposure.region.start);
        let within = regions.by_start.range(first..address.saturating_add(len as u64));
        within.map(|(&start, attached)| (start, attached.exposure.region.len)).collect()
    }

    /// Ends the exposure of the region that starts at `address`.
    pub fn detach(&self, address: u64) -> Result<()> {
        self.check_dynamic("detach")?;
        let mut regions = self.regions.write();
        let Some(Attached { exposure, node, holders }) = regions.by_start.remove(&address) else {
            let count = regions.empty.remove(&address).ok_or(Error::UnknownRegion { address })?;
            regions.empty.extend((count > 1).then_some((address, count - 1)));
            return Ok(());
        };
        table(self.directory.me()).remove(node.offset());
        regions.detaches += 1;
        let version = regions.detaches;
        drop(regions);

        let unused = self.wait_for_pins(&node).and_then(|()| self.revoke(address, version, holders.into_inner()));
        match unused {
            Ok(()) => {
                drop(exposure);
                self.regions.write().spare_nodes.push(node);
            }
            Err(_) => {
                let stranded = exposure.abandon().into_iter().chain([Owner::Block(Arc::new(node))]);
                self.regions.write().stranded.extend(stranded);
            }
        }
        unused
    }

    fn wait_for_pins(&self, node: &Block) -> Result<()> {
        let watchers = self.fences.watchers(&self.control.flags(Part::Watchers), self.directory.node.len());
        let watchers = watchers.ok_or_else(|| Error::system("detach", "the system has stopped allowing membarrier"))?;
        let tag = node_at(self.directory.me().process.segment(), node.offset())?.tag();
        for watcher in watchers.into_iter().map(|seat| &self.directory.node[seat]) {
            for slot in pins::of(&watcher.process)? {
                self.wait(
                    Wait::polling("an access to a detached region to end"),
                    || !slot.holds(tag),
                    || vec![watcher.rank],
                )?;
            }
        }
        Ok(())
    }

    fn revoke(&self, address: u64, version: u64, holders: Ranks) -> Result<()> {
        if holders.is_empty() {
            return Ok(());
        }
        self.regions.read().revoking.lock().insert(version, holders.clone());
        let left = || self.regions.read().revoking.lock()[&version].to_vec();
        let header = self.header.with(Purpose::Revoke, version);
        let sent = holders.iter().try_for_each(|&rank| self.signal(rank, header, &address.to_ne_bytes()));
        let outcome =
            sent.and_then(|()| self.wait(Wait::polling("a detached region's key"), || left().is_empty(), left));
        self.regions.read().revoking.lock().remove(&version);
        outcome
    }

    /// The region of a rank of this node that holds `address`, pinned.
    #[allow(clippy::type_complexity, reason = "three plain things")]
    pub(super) fn find_region<'a>(
        &self,
        local: &'a Local,
        address: u64,
    ) -> Result<Option<(&'a Node<AtomicU64>, Region, Pinned<'static, AtomicU64>)>> {
        let (slot, unmapped) = (pins::mine()?, std::cell::Cell::new(None));
        let nodes = |offset| node_at(local.process.segment(), offset).map_err(|error| unmapped.set(Some(error))).ok();
        let table = Table { header: &local.control.head().table, nodes };
        loop {
            let mut found = table.find(address);
            let stable = || {
                if found.is_err() {
                    found = table.find(address);
                }
                found.is_ok()
            };
            self.wait(Wait::quiet("an attach or detach to end"), stable, || vec![local.rank])?;
            let Ok(Some(node)) = found else { return unmapped.take().map_or(Ok(None), Err) };
            if let Some((region, pinned)) = node.enter(slot, self.fences)
                && address.wrapping_sub(region.start) < region.len
            {
                return Ok(Some((node, region, pinned)));
            }
        }
    }

    fn check_dynamic(&self, call: &'static str) -> Result<()> {
        if self.flavour == Flavour::Dynamic {
            Ok(())
        } else {
            Err(Error::Flavour { call, flavour: self.flavour.name() })
        }
    }
}

fn new_node(me: &Local) -> Result<Block> {
    let block = Heap::global()?.allocate(size_of::<Node<AtomicU64>>(), align_of::<Node<AtomicU64>>())?;
    // Offsets differ within a heap, and ids between heaps. Offsets are even, so the tag is not 0.
    node_at(me.process.segment(), block.offset())?.set_tag(block.offset() ^ (me.process.id() | 1));
    Ok(block)
}
