//! Keeps repeats out of a set of records, in one pass and on the stack.

use std::hash::{BuildHasher as _, Hash};

use foldhash::quality::RandomState;
use nodens_wire::Full;

/// Twice the records that the largest reply holds.
pub(crate) const MAX_RECORDS: usize = 8192;

/// A hash table of 64-bit hashes, at most half full. 0 marks a free slot.
pub(crate) struct Seen<'a> {
    slots: &'a mut [u64],
    len: usize,
    /// Keyed at random, since tenants choose the records.
    hasher: RandomState,
}

impl Seen<'_> {
    /// Calls `then` with room for `most` items, or for [`MAX_RECORDS`].
    pub(crate) fn with<T>(most: usize, then: impl FnOnce(&mut Seen<'_>) -> T) -> T {
        match most {
            0..=32 => sized::<64, T>(then),
            33..=512 => sized::<1024, T>(then),
            _ => sized::<{ 2 * MAX_RECORDS }, T>(then),
        }
    }

    pub(crate) fn is_new(&mut self, item: impl Hash) -> Result<bool, Full> {
        let hash = self.hasher.hash_one(item).max(1);
        let mask = self.slots.len() - 1;
        #[expect(clippy::cast_possible_truncation, reason = "a hash may be cut short")]
        let mut at = hash as usize & mask;
        while self.slots[at] != 0 {
            if self.slots[at] == hash {
                return Ok(false);
            }
            at = (at + 1) & mask;
        }
        if self.len == self.slots.len() / 2 {
            return Err(Full);
        }
        self.slots[at] = hash;
        self.len += 1;
        Ok(true)
    }
}

/// Not inlined, so that a small set does not pay for the stack of a large one.
#[inline(never)]
fn sized<const SLOTS: usize, T>(then: impl FnOnce(&mut Seen<'_>) -> T) -> T {
    then(&mut Seen {
        slots: &mut [0; SLOTS],
        len: 0,
        hasher: RandomState::default(),
    })
}
