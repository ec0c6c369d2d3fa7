//! The kernel's sockets behind an endpoint on TCP, which libfabric gives no way to reach.
//!
//! An endpoint's connections must break while it is still there to clear them away, since closing it does that badly:
//!
//! - It misses one that has been accepted but whose request has not been read. The socket stays open, so the peer waits
//!   for ever, and 1.17's `net` follows a pointer to the freed listener when the request comes.
//! - In 1.17, closing one in the middle of traffic can crash the provider.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use hashbrown::{HashMap, HashSet};
use rustix::net::{Shutdown, SocketAddrAny, SocketType, getpeername, getsockname, shutdown, sockopt};

use crate::{Error, Result};

/// The address in an endpoint's name, if that is a `sockaddr_in` or a `sockaddr_in6`.
pub fn parse(name: &[u8]) -> Option<SocketAddr> {
    let family = u16::from_ne_bytes(*name.first_chunk()?);
    let port = u16::from_be_bytes(*name.get(2..)?.first_chunk()?);
    match i32::from(family) {
        libc::AF_INET => Some((Ipv4Addr::from(*name.get(4..)?.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => Some((Ipv6Addr::from(*name.get(8..)?.first_chunk::<16>()?), port).into()),
        _ => None,
    }
}

/// The descriptors that this process has open. Any may have been closed or reused since.
pub fn descriptors() -> Result<Vec<RawFd>> {
    let entries = fs::read_dir("/proc/self/fd")
        .map_err(|error| Error::fabric(format_args!("cannot list this process's sockets: {error}")))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// A duplicate of `fd`, if `wanted` accepts it. It must accept only sockets, since closing a file's duplicate would
/// drop this process's locks on the file.
pub fn duplicate_if(fd: RawFd, wanted: impl Fn(BorrowedFd<'_>) -> bool) -> Option<OwnedFd> {
    // SAFETY: the number is not -1. If its owner closes it meanwhile, these calls fail or ask about another file, and
    // they change nothing. The duplicate, which is ours, is then checked again.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    if !wanted(borrowed) {
        return None;
    }
    rustix::io::fcntl_dupfd_cloexec(borrowed, 0).ok().filter(|duplicate| wanted(duplicate.as_fd()))
}

fn local_address(fd: BorrowedFd<'_>) -> Option<SocketAddr> {
    stream_address(fd, getsockname(fd).ok()?)
}

fn stream_address(fd: BorrowedFd<'_>, address: SocketAddrAny) -> Option<SocketAddr> {
    let address = SocketAddr::try_from(address).ok()?;
    // Without the scope, as `parse` gives it.
    (sockopt::socket_type(fd) == Ok(SocketType::STREAM)).then(|| (address.ip(), address.port()).into())
}

/// Whether `fd` is the TCP listener at `address`, or a connection that it has accepted.
pub fn is_bound_to(fd: BorrowedFd<'_>, address: SocketAddr) -> bool {
    local_address(fd) == Some(address)
}

/// The address to which `fd` has a TCP connection.
pub fn peer_address(fd: BorrowedFd<'_>) -> Option<SocketAddr> {
    stream_address(fd, getpeername(fd).ok()??)
}

/// The sockets of one endpoint. Where a process has several, another's connection to the same peer counts too.
pub struct Sockets {
    listener: SocketAddr,
    /// Once it has been shut down, nothing else tells it from a connection.
    listener_fd: Option<RawFd>,
    peers: HashSet<SocketAddr>,
    /// Connections that have been shut down and that the provider has yet to close, with their local addresses.
    broken: HashMap<RawFd, SocketAddr>,
}

impl Sockets {
    /// Takes the names of the endpoint and of its peers.
    pub fn new<'a>(name: &[u8], peers: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let listener = parse(name).ok_or_else(|| Error::fabric("the endpoint has no IP address"))?;
        Ok(Self { listener, listener_fd: None, peers: peers.filter_map(parse).collect(), broken: HashMap::new() })
    }

    /// Shuts down the listener and every connection. The provider must not run meanwhile.
    pub fn shut_down(&mut self) -> Result<()> {
        let is_ours = |fd: BorrowedFd<'_>| {
            is_bound_to(fd, self.listener) || peer_address(fd).is_some_and(|peer| self.peers.contains(&peer))
        };
        for fd in descriptors()? {
            let Some(socket) = duplicate_if(fd, is_ours) else { continue };
            if sockopt::socket_acceptconn(&socket) == Ok(true) {
                self.listener_fd = Some(fd);
            } else if self.listener_fd != Some(fd) {
                self.broken.extend(local_address(socket.as_fd()).map(|local| (fd, local)));
            }
            // It fails only if the connection has broken already.
            let _ = shutdown(&socket, Shutdown::Both);
        }
        Ok(())
    }

    /// Whether the provider has closed all the connections that were shut down.
    pub fn are_closed(&mut self) -> bool {
        self.broken.retain(|&fd, &mut local| duplicate_if(fd, |fd| is_bound_to(fd, local)).is_some());
        self.broken.is_empty()
    }
}
