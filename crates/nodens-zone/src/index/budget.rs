//! The limit on one query's work. Tenants write slices, and a query must stay cheap whatever they hold.

use std::cell::Cell;

/// Several times what it takes to fill the largest reply.
pub(crate) const MAX_STEPS: usize = 65_536;

/// The steps left. A step is a look at one slice, endpoint, port or entry of the index.
///
/// A search stops when the budget runs out. What it found by then is valid, but an empty result
/// proves nothing if [`Budget::is_spent`] is true.
pub(crate) struct Budget {
    /// `None` once a step has been refused.
    left: Cell<Option<usize>>,
}

/// The answer would take more work than one query may cause. The name may still have records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the answer takes more than {MAX_STEPS} steps to find")]
pub struct OverBudget;

impl Budget {
    pub(crate) fn of(steps: usize) -> Self {
        Self {
            left: Cell::new(Some(steps)),
        }
    }

    pub(crate) fn left(&self) -> usize {
        self.left.get().unwrap_or(0)
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.left.get().is_none()
    }

    /// Takes `steps` off the budget, and returns whether there were that many left.
    #[inline]
    pub(crate) fn spend(&self, steps: usize) -> bool {
        self.left
            .set(self.left.get().and_then(|left| left.checked_sub(steps)));
        !self.is_spent()
    }

    /// Yields `items` at one step each. Apply it before any filter, so that skipped items count too.
    #[inline]
    pub(crate) fn meter<I: Iterator + Clone>(
        &self,
        items: I,
    ) -> impl Iterator<Item = I::Item> + Clone {
        items.take_while(|_| self.spend(1))
    }
}
