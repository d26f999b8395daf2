//! Changing which address comes first in a reply that is already written.

use crate::Type;
use crate::cursor::{Cursor, POINTER};

/// Where the first set of two or more addresses stands in a reply's answer section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressSet {
    /// Where the first address starts.
    start: u16,
    count: u16,
    address_len: u16,
    /// The bytes between two addresses, which are the same each time: owner, type, class, TTL and length.
    gap: u16,
}

/// One record of a reply, as offsets and bytes.
struct Written<'a> {
    at: usize,
    owner: &'a [u8],
    rtype: Type,
    /// Everything before the data.
    front: &'a [u8],
    data_len: usize,
}

impl Written<'_> {
    fn is_in_the_set_of(&self, first: &Self) -> bool {
        let points_to_first = match *self.owner {
            [high @ POINTER..=u8::MAX, low] => {
                usize::from(u16::from_be_bytes([high & !POINTER, low])) == first.at
            }
            _ => false,
        };
        self.rtype == first.rtype && (self.owner == first.owner || points_to_first)
    }
}

impl AddressSet {
    pub fn find(reply: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(reply);
        let [answers, ..] = cursor.header()?.counts;
        if answers < 2 {
            return None;
        }
        cursor.skip_name()?;
        cursor.u32()?;
        let mut records = (0..answers).map_while(|_| {
            let rest = cursor.rest();
            cursor.skip_name()?;
            let owner = rest.get(..rest.len() - cursor.rest().len())?;
            let fields = cursor.fields()?;
            let data_len = fields.rdata.rest().len();
            Some(Written {
                at: reply.len() - rest.len(),
                owner,
                rtype: fields.rtype,
                front: rest.get(..rest.len() - cursor.rest().len() - data_len)?,
                data_len,
            })
        });
        let first = records.find(|record| matches!(record.rtype, Type::A | Type::AAAA))?;
        let second = records
            .next()
            .filter(|next| next.is_in_the_set_of(&first))?;
        let others = records.take_while(|record| record.front == second.front);
        Some(Self {
            start: (first.at + first.front.len()).try_into().ok()?,
            count: (2 + others.count()).try_into().ok()?,
            address_len: first.data_len.try_into().ok()?,
            gap: second.front.len().try_into().ok()?,
        })
    }

    /// Makes the set start at the address that `rotation` picks. `reply` is the one that the set
    /// was found in, or a copy.
    #[inline]
    pub fn rotate(self, reply: &mut [u8], rotation: u32) {
        let gap = usize::from(self.gap);
        let step = usize::from(self.address_len) + gap;
        let len = usize::from(self.count) * step - gap;
        let moved = (rotation % u32::from(self.count)) as usize * step;
        let start = usize::from(self.start);
        let Some(set) = reply.get_mut(start..start + len).filter(|_| moved > 0) else {
            return;
        };
        // `a-b-c` becomes `b-ca-`, and then `b-c-a`.
        set.rotate_left(moved);
        set.split_at_mut(len - moved).1.rotate_right(gap);
    }
}
