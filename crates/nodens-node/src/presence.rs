//! Telling the kernel that an agent listens, in a way that ends with the process.
//!
//! The kernel removes a table with `flags owner` (Linux 5.12) when the netlink socket that made it
//! closes. Each agent has one, which tags the queries for its addresses just before the lasting
//! table looks at them.

use std::hash::{BuildHasher as _, RandomState};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Error;
use crate::ruleset::TAG;
use crate::sys::owned_table::{OwnedTable, Packets};

/// Clones are handles to the same table. They run no program, and wait for none.
#[derive(Clone, Default)]
pub struct Presence(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bound: Vec<SocketAddr>,
    table: Option<OwnedTable>,
    unsupported: bool,
}

impl Presence {
    /// Draws queries to these addresses and no others. Call it after binding, and before closing.
    pub fn announce(&self, bound: &[SocketAddr]) {
        self.0.lock().bound = bound.to_vec();
        if let Err(error) = self.renew() {
            // The next reconciliation tries again, and reports it.
            tracing::debug!(%error, "cannot announce the listen addresses");
        }
    }

    /// Brings the table up to date, and says whether this kernel has such tables.
    pub(crate) fn renew(&self) -> Result<bool, Error> {
        let mut state = self.0.lock();
        let current = state.table.as_ref().map(OwnedTable::addresses);
        if !state.unsupported && current != Some(&state.bound) {
            let name = format!("nodens_{:x}", RandomState::new().hash_one(()));
            match OwnedTable::create(name, &state.bound, TAG) {
                // The one before goes only now, so that no query is missed.
                Ok(table) => state.table = Some(table),
                Err(error) if state.table.is_none() && is_unknown_flag(&error) => {
                    state.unsupported = true;
                }
                Err(error) => {
                    state.table = None;
                    return Err(Error::system("make the agent's own nftables table")(error));
                }
            }
        }
        Ok(!state.unsupported)
    }

    pub(crate) fn is_bound(&self) -> bool {
        !self.0.lock().bound.is_empty()
    }

    /// How many packets have come for `address`. `None` where nothing counts them.
    pub(crate) fn packets(&self, address: SocketAddr) -> Option<Packets> {
        self.0.lock().table.as_ref()?.packets(address)
    }
}

fn is_unknown_flag(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(nix::libc::EINVAL | nix::libc::EOPNOTSUPP)
    )
}
