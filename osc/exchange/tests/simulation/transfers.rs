//! The medium's direct reads and writes. A failed one does the worst that `Wire::start` allows.

use std::ops::Range;

use osc_exchange::{Buffer, Local, Refusal, Suspect, Transfer, TransferId};

use crate::agenda::{Datagram, Happening, Input};
use crate::buffers::Handle;
use crate::memory::{Place, SPACING};
use crate::model::{KeyState, Model, Part};
use crate::network::{Network, failure};
use crate::plan::{MILLISECOND, Trouble};
use crate::tally::Seen;

#[derive(Clone, Copy)]
enum Direction<'a> {
    CopiedWrite,
    Write(Handle<'a>),
    Read(Handle<'a>),
}

pub struct Moving<'a> {
    id: TransferId,
    from: usize,
    to: usize,
    /// The target's part, and the origin's rank in its window.
    part: usize,
    origin: usize,
    key: usize,
    offset: usize,
    len: usize,
    direction: Direction<'a>,
    data: Vec<u8>,
    resets: u32,
    has_landed: bool,
    /// How many packets had been sent when its origin heard of its end.
    ended_at: u64,
}

impl Moving<'_> {
    fn check_permission(&self, part: &Part) {
        let (key, state) = part.keys[self.key];
        assert!(key.registered != 0 && key.covers(self.offset as u64, self.len), "a transfer is outside its region");
        assert_ne!(state, KeyState::Returned, "a transfer uses a key that has been given back");
        if !self.is_void(part) {
            part.check_access(self.origin, Place::of(self.offset), !matches!(self.direction, Direction::Read(_)));
        }
    }

    fn is_void(&self, part: &Part) -> bool {
        part.keys[self.key].1 == KeyState::Void
    }
}

impl<'a> Network<'a> {
    pub fn start(&mut self, from: usize, to: usize, transfer: Transfer<'_, Handle<'a>>) -> Result<(), Refusal> {
        let limits = self.plan.config.transfers.expect("a medium without transfers is given one");
        let Transfer { id, local, len, remote, key } = transfer;
        assert!(len != 0 && len <= limits.longest, "a transfer has {len} bytes");
        let has_room = len <= limits.copied || self.links[from][to].transferring < limits.in_flight;
        assert!(has_room, "a long transfer starts past the bound on bytes in flight");
        if self.gust(self.plan.weather.no_room, Seen::TransferFoundNoRoom) {
            return Err(Refusal::NoRoom);
        }
        if self.random.percent(self.plan.weather.transfer_refusal) {
            self.shared.tally.note(Seen::TransferRefused);
            return Err(Refusal::Failed(failure(Suspect::ThisEnd)));
        }

        let (direction, data) = match local {
            Local::Bytes(bytes) => {
                assert!(bytes.len() == len && len <= limits.copied, "a copied transfer has {} bytes", bytes.len());
                (Direction::CopiedWrite, bytes.to_vec())
            }
            Local::From(buffer) => (Direction::Write(buffer), Vec::new()),
            Local::Into(buffer) => (Direction::Read(buffer), Vec::new()),
        };
        let Model { parts, operations, .. } = &mut *self.shared.model.borrow_mut();
        let (part, offset) = ((remote >> 32) as usize, remote as u32 as usize);
        assert_eq!(parts[part].process, to, "a transfer has another process's key");
        let origin = parts[parts[part].first..].iter().position(|member| member.process == from).unwrap();
        let resets = self.links[from][to].resets;
        let key = key as usize;
        let moving = Moving {
            id,
            from,
            to,
            part,
            origin,
            key,
            offset,
            len,
            direction,
            data,
            resets,
            has_landed: false,
            ended_at: 0,
        };
        moving.check_permission(&parts[part]);

        let delay = if let Direction::Read(buffer) = direction {
            parts[part].inbound[origin].reads.push(operations[buffer.operation].turn);
            self.carry(to, from, len)
        } else {
            self.carry(from, to, len)
        };
        self.links[from][to].transferring += len;
        self.agenda.add(delay, Happening::Landing(self.transfers.len()));
        self.transfers.push(moving);
        Ok(())
    }

    /// Moves a transfer's bytes at its target, or some of them.
    pub fn land(&mut self, index: usize) {
        let Moving { from, to, part, origin, len, direction, resets, has_landed, .. } = self.transfers[index];
        if has_landed || self.suffers(from, from, &[Trouble::EndpointClosed]) {
            return;
        }
        self.transfers[index].has_landed = true;
        match direction {
            Direction::CopiedWrite => {}
            Direction::Write(buffer) => buffer.read(len, 1, &mut self.transfers[index].data),
            Direction::Read(buffer) => {
                let turn = self.shared.model.borrow().operations[buffer.operation].turn;
                let reads = &mut self.shared.model.borrow_mut().parts[part].inbound[origin].reads;
                reads.swap_remove(reads.iter().position(|&read| read == turn).unwrap());
            }
        }
        let is_cut = self.is_cut(from, to)
            || self.is_cut(to, from)
            || self.suffers(from, to, &[Trouble::Death, Trouble::Replacement]);
        let is_reset = resets != self.links[from][to].resets;
        let is_void = self.transfers[index].is_void(&self.shared.model.borrow().parts[part]);
        self.shared.tally.note_if(is_void, Seen::TransferWithVoidKey);
        let is_ok = !is_cut && !is_reset && !is_void && !self.random.percent(self.plan.weather.transfer_failure);
        let mut delay = self.plan.latency + self.random.time_up_to(self.plan.weather.jitter);
        if is_ok {
            self.move_bytes(index, 0..len);
            self.shared.tally.note(match direction {
                Direction::CopiedWrite => Seen::CopiedWriteLanded,
                Direction::Write(_) => Seen::WriteLanded,
                Direction::Read(_) => Seen::ReadLanded,
            });
        } else if is_cut {
            delay += self.random.time_up_to(2 * self.plan.timeout());
        } else {
            let start = self.random.below(len);
            let end = self.random.within(start..=len);
            self.move_bytes(index, start..end);
        }
        self.agenda.add(delay, Happening::At(from, Input::TransferEnded { transfer: index, is_ok }));
    }

    fn move_bytes(&mut self, index: usize, bytes: Range<usize>) {
        let moving = &mut self.transfers[index];
        let part = &mut self.shared.model.borrow_mut().parts[moving.part];
        moving.check_permission(part);
        if moving.is_void(part) {
            return;
        }
        let place = Place::of(moving.offset);
        self.shared.tally.note_if(place == Place::Guarded, Seen::TransferUnderLock);
        self.shared.tally.note_if(part.keys[moving.key].1 == KeyState::Revoking, Seen::TransferWhileRevoking);
        let memory = &mut part.area(place).actual[moving.offset % SPACING..][bytes.clone()];
        match moving.direction {
            Direction::Read(_) => moving.data = memory.to_vec(),
            _ => memory.copy_from_slice(&moving.data[bytes]),
        }
    }

    /// Ends a transfer at its origin, which has had its buffer in use until now.
    pub fn end(&mut self, index: usize, is_ok: bool) -> TransferId {
        let moving = &mut self.transfers[index];
        self.links[moving.from][moving.to].transferring -= moving.len;
        self.shared.tally.note_if(!is_ok, Seen::TransferFailed);
        moving.ended_at = self.packets;
        match moving.direction {
            Direction::CopiedWrite => {}
            Direction::Write(buffer) => buffer.check(moving.len, 1),
            Direction::Read(buffer) if is_ok => buffer.write(moving.len, 1, &moving.data),
            Direction::Read(buffer) => buffer.write(moving.len, 1, &self.random.bytes(moving.len)),
        }
        if !is_ok && !matches!(moving.direction, Direction::Read(_)) && self.random.percent(70) {
            self.strays.push(index);
            let longest = self.random.pick(&[10 * self.plan.latency, 50 * MILLISECOND]);
            self.agenda.add(self.random.time_up_to(longest), Happening::LateLanding(index));
        }
        moving.id
    }

    pub fn land_late(&mut self, index: usize) {
        if let Some(place) = self.strays.iter().position(|&stray| stray == index) {
            self.strays.remove(place);
            self.move_bytes(index, 0..self.transfers[index].len);
            self.shared.tally.note(Seen::LandedAfterError);
        }
    }

    /// Lands the transfers from one process to another, failed or under way, ahead of a restart that would end them.
    pub fn land_all(&mut self, from: usize, to: usize) {
        for index in 0..self.transfers.len() {
            let moving = &self.transfers[index];
            if (moving.from, moving.to) == (from, to) {
                self.shared.tally.note_if(!moving.has_landed, Seen::UnderWayAtRestart);
                self.land(index);
                self.land_late(index);
            }
        }
    }

    /// Lands the failed transfers whose last chance this packet's arrival is.
    pub fn land_ahead_of(&mut self, datagram: &Datagram, to: usize) {
        for index in self.strays.clone() {
            let stray = &self.transfers[index];
            if (stray.from, stray.to) == (datagram.from, to) && stray.ended_at < datagram.serial {
                self.land_late(index);
            }
        }
    }
}
