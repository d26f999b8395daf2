//! `recvmmsg` and `sendmmsg`, with buffers that are made once.
//!
//! nix has both, but its headers keep stale lengths and pointers from one call to the next.
#![expect(
    unsafe_code,
    reason = "the one place where UDP system calls are made by hand"
)]
#![expect(
    clippy::cast_possible_truncation,
    reason = "small lengths, in C types that differ between targets"
)]

use std::io;
use std::mem::{size_of, zeroed};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr::{from_ref, null_mut};

use nix::libc;
use nodens_wire::Reply;

use crate::MAX_QUERY;

pub(crate) const BATCH: usize = 64;

/// Where a datagram came from, and on a wildcard socket where it went: the reply must come from there.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Peer {
    /// One `IP_PKTINFO` or `IPV6_PKTINFO` message, which means the same when it is sent back.
    control: [usize; 40 / size_of::<usize>()],
    control_len: usize,
    /// Or the `sockaddr_in` that fits in its start.
    address: libc::sockaddr_in6,
    address_len: libc::socklen_t,
}

impl Peer {
    #[inline]
    pub(crate) fn address(&self) -> IpAddr {
        if libc::c_int::from(self.address.sin6_family) == libc::AF_INET {
            // `sin_addr` lies where `sin6_flowinfo` does.
            Ipv4Addr::from(self.address.sin6_flowinfo.to_ne_bytes()).into()
        } else {
            self.address.sin6_addr.s6_addr.into()
        }
    }

    /// Sends one reply, and never waits for room.
    pub(crate) fn send(&self, socket: &UdpSocket, reply: &[u8]) -> io::Result<()> {
        let mut data = iovec(reply);
        let header = self.header(&raw mut data);
        // SAFETY: the header points into `self`, `data` and `reply`, which outlive the call.
        checked(unsafe { libc::sendmsg(socket.as_raw_fd(), &raw const header, libc::MSG_DONTWAIT) })
            .map(drop)
    }

    /// For sending: the kernel only reads through these pointers.
    #[inline]
    fn header(&self, data: *mut libc::iovec) -> libc::msghdr {
        // SAFETY: null pointers and zero lengths are a valid `msghdr`.
        let mut header: libc::msghdr = unsafe { zeroed() };
        header.msg_name = from_ref(&self.address).cast_mut().cast();
        header.msg_namelen = self.address_len;
        header.msg_iov = data;
        header.msg_iovlen = 1;
        header.msg_control = self.control.as_ptr().cast_mut().cast();
        header.msg_controllen = self.control_len as _;
        header
    }
}

fn iovec(bytes: &[u8]) -> libc::iovec {
    libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

fn checked<T: TryInto<usize>>(result: T) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// One datagram, and room for its reply. An empty reply is not sent.
pub(crate) struct Slot {
    buffer: Box<[u8]>,
    len: usize,
    pub peer: Peer,
    pub reply: Vec<u8>,
}

impl Slot {
    #[inline]
    pub(crate) fn query_and_reply(&mut self) -> (&[u8], &mut Vec<u8>) {
        (&self.buffer[..self.len], &mut self.reply)
    }

    /// Whether this is no datagram, but what a socket gives once it is shut down and empty.
    pub(crate) fn is_end(&self) -> bool {
        self.peer.address_len == 0
    }
}

pub(crate) struct Batch {
    slots: Box<[Slot]>,
    /// How many slots the last call filled.
    filled: usize,
    /// They point into `slots` and `vectors`, whose heap blocks never move. The first half is for
    /// receiving, the second for sending.
    headers: Box<[libc::mmsghdr]>,
    vectors: Box<[libc::iovec]>,
}

impl Batch {
    pub(crate) fn new() -> Self {
        // SAFETY: all three are plain C data, for which zero bytes are valid.
        let (peer, header, vector) = unsafe { zeroed::<(Peer, libc::mmsghdr, libc::iovec)>() };
        let slot = |_| Slot {
            buffer: vec![0; MAX_QUERY].into(),
            len: 0,
            peer,
            reply: Vec::with_capacity(Reply::UDP_CAPACITY),
        };
        Self {
            slots: (0..BATCH).map(slot).collect(),
            filled: BATCH,
            headers: vec![header; 2 * BATCH].into(),
            vectors: vec![vector; 2 * BATCH].into(),
        }
    }

    /// Waits for one datagram, and takes those that are there with it.
    #[inline]
    pub(crate) fn receive(&mut self, socket: &UdpSocket) -> io::Result<&mut [Slot]> {
        // The kernel has overwritten the lengths in the headers that it used, and in those alone.
        for ((slot, header), vector) in self.slots[..self.filled]
            .iter_mut()
            .zip(&mut self.headers)
            .zip(&mut self.vectors)
        {
            *vector = libc::iovec {
                iov_base: slot.buffer.as_mut_ptr().cast(),
                iov_len: slot.buffer.len(),
            };
            let header = &mut header.msg_hdr;
            header.msg_iov = vector;
            header.msg_iovlen = 1;
            header.msg_name = (&raw mut slot.peer.address).cast();
            header.msg_namelen = const { size_of::<libc::sockaddr_in6>() as libc::socklen_t };
            header.msg_control = (&raw mut slot.peer.control).cast();
            header.msg_controllen = size_of_val(&slot.peer.control) as _;
        }
        self.filled = 0;
        // SAFETY: each of the first `BATCH` headers points to a slot's buffers, with their true
        // lengths, and `&mut self` keeps anyone else from them during the call.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                self.headers.as_mut_ptr(),
                BATCH as _,
                libc::MSG_WAITFORONE as _,
                null_mut(),
            )
        };
        self.filled = checked(count)?;
        for (slot, header) in self.slots[..self.filled].iter_mut().zip(&self.headers) {
            slot.len = header.msg_len as usize;
            slot.peer.address_len = header.msg_hdr.msg_namelen;
            slot.peer.control_len = header.msg_hdr.msg_controllen as _;
            slot.reply.clear();
        }
        Ok(&mut self.slots[..self.filled])
    }

    /// Sends the replies, and returns how many could not be.
    #[inline]
    pub(crate) fn send(&mut self, socket: &UdpSocket) -> u64 {
        let headers = &mut self.headers[BATCH..];
        let vectors = &mut self.vectors[BATCH..];
        let mut count = 0;
        let replies = self.slots[..self.filled]
            .iter()
            .filter(|slot| !slot.reply.is_empty());
        for ((slot, header), vector) in replies.zip(headers.iter_mut()).zip(vectors) {
            *vector = iovec(&slot.reply);
            header.msg_hdr = slot.peer.header(vector);
            count += 1;
        }
        let mut left = &mut headers[..count];
        let mut failed = 0;
        while !left.is_empty() {
            // SAFETY: these headers were just pointed at slots, which are borrowed for the call.
            let sent = unsafe {
                libc::sendmmsg(
                    socket.as_raw_fd(),
                    left.as_mut_ptr(),
                    left.len() as _,
                    libc::MSG_DONTWAIT as _,
                )
            };
            // An error is the first datagram's. The others may well go.
            failed += u64::from(sent < 1);
            left = &mut left[checked(sent).unwrap_or(1).max(1)..];
        }
        failed
    }
}

/// A socket's receive queue.
pub(crate) struct Queue {
    pub bytes: u32,
    pub dropped: u32,
}

pub(crate) fn queue(socket: &UdpSocket) -> io::Result<Queue> {
    let mut values = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&values) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes to `values`.
    checked(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            values.as_mut_ptr().cast(),
            &raw mut len,
        )
    })?;
    Ok(Queue {
        bytes: values[libc::SK_MEMINFO_RMEM_ALLOC as usize],
        dropped: values[libc::SK_MEMINFO_DROPS as usize],
    })
}
