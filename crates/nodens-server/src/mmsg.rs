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
use std::net::{IpAddr, UdpSocket};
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
    control: Control,
    control_len: usize,
    address: Address,
    address_len: libc::socklen_t,
}

/// One `IP_PKTINFO` or `IPV6_PKTINFO` message, which means the same when it is sent back.
type Control = [usize; 40 / size_of::<usize>()];

/// It starts as zeros, and only the kernel writes to it.
#[derive(Clone, Copy)]
#[repr(C)]
union Address {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

impl Peer {
    #[inline]
    pub(crate) fn address(&self) -> IpAddr {
        // SAFETY: every byte is initialised, and both are plain C data that starts with the family.
        let (v4, v6) = unsafe { (self.address.v4, self.address.v6) };
        if libc::c_int::from(v4.sin_family) == libc::AF_INET {
            v4.sin_addr.s_addr.to_ne_bytes().into()
        } else {
            v6.sin6_addr.s6_addr.into()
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
    /// Points to `buffer`.
    vector: libc::iovec,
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
    /// Each in a block of its own, so that borrowing one leaves the pointers to the others valid.
    slots: Box<[Box<Slot>]>,
    /// How many slots the last call filled. Only those are borrowed until the next.
    filled: usize,
    /// One for each slot, which it points into.
    receiving: Box<[libc::mmsghdr]>,
    /// These two are filled in for each call.
    sending: Box<[libc::mmsghdr]>,
    reply_vectors: Box<[libc::iovec]>,
}

impl Batch {
    pub(crate) fn new() -> Self {
        // SAFETY: all three are plain C data, for which zero bytes are valid.
        let (peer, header, vector) = unsafe { zeroed::<(Peer, libc::mmsghdr, libc::iovec)>() };
        let slot = |_| {
            Box::new(Slot {
                buffer: vec![0; MAX_QUERY].into(),
                vector,
                len: 0,
                peer,
                reply: Vec::with_capacity(Reply::UDP_CAPACITY),
            })
        };
        Self {
            slots: (0..BATCH).map(slot).collect(),
            filled: BATCH,
            receiving: vec![header; BATCH].into(),
            sending: vec![header; BATCH].into(),
            reply_vectors: vec![vector; BATCH].into(),
        }
    }

    /// Waits for one datagram, and takes those that are there with it.
    #[inline]
    pub(crate) fn receive(&mut self, socket: &UdpSocket) -> io::Result<&mut [Box<Slot>]> {
        // The slots that were used have been borrowed since, and the kernel has overwritten the
        // lengths in their headers. The other headers are as they were made.
        for (slot, header) in self.slots[..self.filled]
            .iter_mut()
            .zip(&mut self.receiving)
        {
            slot.vector = libc::iovec {
                iov_base: slot.buffer.as_mut_ptr().cast(),
                iov_len: slot.buffer.len(),
            };
            let header = &mut header.msg_hdr;
            header.msg_iov = &raw mut slot.vector;
            header.msg_iovlen = 1;
            header.msg_name = (&raw mut slot.peer.address).cast();
            header.msg_namelen = const { size_of::<libc::sockaddr_in6>() as libc::socklen_t };
            header.msg_control = (&raw mut slot.peer.control).cast();
            header.msg_controllen = size_of::<Control>() as _;
        }
        self.filled = 0;
        // SAFETY: each header points to its slot's buffers, with their true lengths. No slot has
        // been borrowed since its header was made, and `&mut self` keeps it so during the call.
        let count = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                self.receiving.as_mut_ptr(),
                BATCH as _,
                libc::MSG_WAITFORONE as _,
                null_mut(),
            )
        };
        self.filled = checked(count)?;
        for (slot, header) in self.slots[..self.filled].iter_mut().zip(&self.receiving) {
            slot.len = header.msg_len as usize;
            slot.peer.address_len = header.msg_hdr.msg_namelen;
            slot.peer.control_len = header.msg_hdr.msg_controllen as _;
            slot.reply.clear();
        }
        Ok(&mut self.slots[..self.filled])
    }

    /// Sends the replies. `failed` gets the query and the peer of each one that could not be.
    #[inline]
    pub(crate) fn send(&mut self, socket: &UdpSocket, mut failed: impl FnMut(&[u8], &Peer)) {
        let replies = self.slots[..self.filled]
            .iter()
            .filter(|slot| !slot.reply.is_empty());
        let headers = self.sending.iter_mut().zip(&mut self.reply_vectors);
        let mut count = 0;
        for (slot, (header, vector)) in replies.clone().zip(headers) {
            *vector = iovec(&slot.reply);
            header.msg_hdr = slot.peer.header(vector);
            count += 1;
        }
        let mut done = 0;
        while done < count {
            let left = &mut self.sending[done..count];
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
            if sent < 1
                && let Some(slot) = replies.clone().nth(done)
            {
                failed(&slot.buffer[..slot.len], &slot.peer);
            }
            done += checked(sent).unwrap_or(1).max(1);
        }
    }
}

/// A socket's memory in the kernel, in bytes and with the kernel's overhead.
#[derive(Default)]
pub(crate) struct Buffers {
    pub received: u32,
    pub receive_limit: u32,
    /// Datagrams that have not left the node yet.
    pub sending: u32,
    pub send_limit: u32,
    /// What TCP has yet to send, or may have to send again.
    pub unacknowledged: u32,
    /// The number of datagrams that found no room.
    pub dropped: u32,
}

pub(crate) fn buffers(socket: &impl AsRawFd) -> io::Result<Buffers> {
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
    Ok(Buffers {
        received: values[libc::SK_MEMINFO_RMEM_ALLOC as usize],
        receive_limit: values[libc::SK_MEMINFO_RCVBUF as usize],
        sending: values[libc::SK_MEMINFO_WMEM_ALLOC as usize],
        send_limit: values[libc::SK_MEMINFO_SNDBUF as usize],
        unacknowledged: values[libc::SK_MEMINFO_WMEM_QUEUED as usize],
        dropped: values[libc::SK_MEMINFO_DROPS as usize],
    })
}
