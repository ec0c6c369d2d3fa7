//! The floor of a small operation on loopback: 8 bytes there and back on a socket with `TCP_NODELAY`.

use std::io::{ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use anyhow::{Result, bail, ensure};
use rustix::event::{Timespec, epoll};
use rustix::io::retry_on_intr;

use crate::group::Group;
use crate::measure::{Contender, time};

/// How both ends wait for the other's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// A non-blocking `recv` in a loop.
    Spin,
    /// `epoll_wait` with a timeout of 0 in a loop, then `recv`: what a polling libfabric provider does.
    EpollSpin,
    /// Asleep in `epoll_wait`, then `recv`.
    Epoll,
}

impl Waiting {
    pub fn name(self) -> &'static str {
        ["tcp-spin", "tcp-epoll-spin", "tcp-epoll"][self as usize]
    }
}

struct RoundTrip<'a> {
    group: Group<'a>,
    end: Option<End>,
}

struct End {
    stream: TcpStream,
    epoll: OwnedFd,
    waiting: Waiting,
}

pub fn open(group: Group<'_>, waiting: Waiting) -> Result<Box<dyn Contender + '_>> {
    ensure!(group.pair_shares("net")?, "the network suite runs over loopback, so its ranks must be on one machine");
    let listener = (group.rank() == 0).then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).transpose()?;
    let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let port = group.broadcast(0, address.map_or(0, |address| address.port()))?;
    let stream = match listener {
        Some(listener) => listener.accept()?.0,
        None if group.rank() == group.target() => TcpStream::connect((Ipv4Addr::LOCALHOST, port))?,
        None => return Ok(Box::new(RoundTrip { group, end: None })),
    };
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    if waiting != Waiting::Spin {
        epoll::add(&epoll, &stream, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    }
    Ok(Box::new(RoundTrip { group, end: Some(End { stream, epoll, waiting }) }))
}

impl End {
    fn send(&self, number: u64) -> Result<()> {
        Ok((&self.stream).write_all(&number.to_ne_bytes())?)
    }

    fn is_ready(&self) -> Result<bool> {
        let timeout = match self.waiting {
            Waiting::Spin => return Ok(true),
            Waiting::EpollSpin => Some(Timespec::default()),
            Waiting::Epoll => None,
        };
        let mut events = [MaybeUninit::uninit()];
        Ok(retry_on_intr(|| Ok(!epoll::wait(&self.epoll, &mut events, timeout.as_ref())?.0.is_empty()))?)
    }

    fn receive(&self, number: u64) -> Result<()> {
        let (mut bytes, mut filled) = ([0; 8], 0);
        while filled < bytes.len() {
            if self.is_ready()? {
                match (&self.stream).read(&mut bytes[filled..]) {
                    Ok(0) => bail!("the other end closed the socket"),
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        ensure!(bytes == number.to_ne_bytes(), "wrong data: message {number} changed on the socket");
        Ok(())
    }
}

impl Contender for RoundTrip<'_> {
    fn batch(&mut self, iterations: u64) -> Result<f64> {
        self.group.barrier()?;
        match &self.end {
            Some(end) if self.group.rank() == 0 => time(iterations, |n| end.send(n).and_then(|()| end.receive(n))),
            Some(end) => time(iterations, |n| end.receive(n).and_then(|()| end.send(n))).map(|_| 0.0),
            None => Ok(0.0),
        }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
