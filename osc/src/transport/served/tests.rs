use std::time::Duration;

use osc_exchange::wire::{Address, Message, PACKET, PREFIX, Packet, PacketKind, Record, Steps};
use osc_exchange::{Config, Delivery, Refusal, Regions, Token, Transfer, Wire};
use parking_lot::Mutex;

use super::*;
use crate::transport::buffers::Lent;
use crate::transport::driver::Protocol;
use crate::transport::link::Endpoint;

const TOKEN: Token = Token(7);
const ME: Rank = 0;
const NEIGHBOUR: Rank = 1;
const ON_ANOTHER_NODE: Rank = 2;

fn process(rank: Rank) -> ProcessId {
    ProcessId(100 + rank as u64)
}

/// Notes the origin of each access.
#[derive(Default)]
struct Witness(Mutex<Vec<Rank>>);

impl Served for Witness {
    fn label(&self) -> String {
        "the witness".into()
    }

    fn distance_of(&self, rank: Rank) -> Distance {
        if rank == ON_ANOTHER_NODE { Distance::OtherNode } else { Distance::SameNode }
    }

    fn route_over_network(&self, rank: Rank) -> Result<Route, String> {
        self.route_to(rank)
    }

    fn mailbox_has_failed(&self, _: &Loss) {}
    fn outlived(&self) {}
}

impl Window for Witness {
    type Route = Route;
    type Ticket = Ticket;

    fn process_of(&self, rank: Rank) -> Option<ProcessId> {
        Some(process(rank))
    }

    fn ranks(&self) -> Rank {
        3
    }

    fn process_of_neighbour(&self, rank: Rank) -> Option<ProcessId> {
        (rank == NEIGHBOUR).then(|| process(rank))
    }

    fn neighbour_is_gone(&self, _: Rank) -> bool {
        false
    }

    fn route_to(&self, rank: Rank) -> Result<Route, String> {
        Ok(Route::Network(Endpoint(rank as u64)))
    }

    fn access(&self, origin: Rank, _: Action, _: Run, _: &[u8], _: &mut Vec<u8>) -> Result<(), Fault> {
        self.0.lock().push(origin);
        Ok(())
    }

    fn access_list(&self, _: Rank, _: Action, _: usize, _: &[u8], _: &[u8], _: &mut Vec<u8>) -> Result<(), Fault> {
        unreachable!("nobody sends a list")
    }

    fn access_logged(&self, _: Rank, _: u64, _: Action, _: Run, _: &[u8], _: &mut Vec<u8>) -> Result<[u8; 8], Fault> {
        unreachable!("nobody logs")
    }

    fn exposes(&self, _: Run) -> bool {
        true
    }

    fn key_at(&self, _: u64) -> Option<Key> {
        None
    }

    fn request_lock(&self, _: LockMode) -> Ticket {
        unreachable!("nobody locks")
    }

    fn is_granted(&self, _: Ticket) -> bool {
        unreachable!("nobody locks")
    }

    fn take_over(&self, _: Ticket) -> Option<Vec<LostUser>> {
        unreachable!("nobody locks")
    }

    fn lock_has_room(&self) -> bool {
        unreachable!("nobody locks")
    }

    fn cut_off_if_asked(&self) -> bool {
        false
    }

    fn lock_is_contended(&self) -> bool {
        false
    }

    fn lost_lock_holder(&self) -> Option<Loss> {
        None
    }

    fn publish(&self) {}
    fn notify(&self, _: u32) {}
    fn signal(&self, _: Rank, _: Signal) {}
    fn release_lock(&self, _: LockMode) {}
    fn withdraw(&self, _: Ticket) {}
    fn lock_is_lost(&self, _: LockMode, _: &[LostUser], _: &Loss) {}
    fn keep_cut_off(&self) {}
    fn cut_off_lost_users(&self) {}
    fn cannot_reach(&self, _: &Loss) {}
}

/// A medium that loses everything.
struct Void;

impl Wire<Lent, Route> for Void {
    fn send(&mut self, _: &mut Route, _: &[u8], _: Option<(Lent, usize)>) -> Result<(), Refusal> {
        Ok(())
    }

    fn start(&mut self, _: &mut Route, _: Transfer<'_, Lent>) -> Result<(), Refusal> {
        unreachable!("it has no transfers")
    }
}

/// A rank's first packet, with a put of one byte.
fn put_from(source: Rank) -> Vec<u8> {
    let mut body = Vec::new();
    Record::Access(Action::Put, Run::block(0, 1)).encode(&mut body);
    body.push(0xff);
    let mut bytes = vec![0; PREFIX];
    Message::Request(Steps::default(), &body).encode(Address { token: TOKEN, source }, &mut bytes);
    let packet = Packet {
        from: process(source),
        to: process(ME),
        kind: PacketKind::Message,
        len: (bytes.len() - PACKET) as u32,
        sequence: 0,
        acknowledged: 0,
    };
    bytes[..PACKET].copy_from_slice(bytemuck::bytes_of(&packet));
    bytes
}

#[test]
fn a_packet_from_the_network_cannot_pass_for_a_neighbour_s() {
    let config = Config {
        process: process(ME),
        delivery: Delivery::Lossy,
        longest_packet: 16 << 10,
        transfers: None,
        gather_delay: Duration::from_millis(1),
        peer_timeout: Duration::from_secs(60),
        channel_queue: 1 << 20,
        all_queues: 1 << 20,
    };
    let witness = Arc::new(Witness::default());
    let mut protocol = Protocol::new(config, Vec::new());
    protocol.open_window(
        TOKEN,
        ME,
        Regions::Fixed,
        ServedAt { window: witness.clone(), distance: Distance::OtherNode },
    );
    for source in [NEIGHBOUR, ON_ANOTHER_NODE] {
        protocol.receive_packet(&put_from(source), |_| None, &mut Void);
    }
    assert_eq!(*witness.0.lock(), [ON_ANOTHER_NODE]);
}
