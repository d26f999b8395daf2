//! The limit on one query's work. Tenants write slices, and a query must stay cheap whatever they hold.

use std::cell::Cell;

/// Several times what it takes to fill the largest reply.
pub(crate) const MAX_STEPS: usize = 65_536;

/// The steps left. A step is a look at one slice, endpoint, port or entry of the index.
///
/// A walk simply ends with the budget. So what it has found is true, but that it found nothing
/// means nothing until [`Budget::is_spent`] has been asked.
pub(crate) struct Budget {
    /// `None` once a step has been refused.
    left: Cell<Option<usize>>,
}

/// The answer would take more work than one query may cause. That is no denial.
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

    /// Whether there were that many left.
    #[inline]
    pub(crate) fn spend(&self, steps: usize) -> bool {
        self.left
            .set(self.left.get().and_then(|left| left.checked_sub(steps)));
        !self.is_spent()
    }

    /// `items`, at a step each. It goes in front of any filter.
    #[inline]
    pub(crate) fn meter<I: Iterator + Clone>(
        &self,
        items: I,
    ) -> impl Iterator<Item = I::Item> + Clone {
        items.take_while(|_| self.spend(1))
    }
}
