//! The most frequent keys of a stream, in bounded memory.

use std::collections::HashMap;
use std::ops::AddAssign;

use serde::Serialize;

const CAPACITY: usize = 4096;

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    pub queries: u64,
    pub failing: u64,
    /// NXDOMAIN for other names than those of a search path.
    pub not_found: u64,
    pub search_misses: u64,
}

impl Counts {
    /// Failing, not found, and wasted on the search path.
    pub(super) fn percentages(self) -> (u64, u64, u64) {
        [self.failing, self.not_found, self.search_misses]
            .map(|part| (part * 100 + self.queries / 2) / self.queries.max(1))
            .into()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.queries += other.queries;
        self.failing += other.failing;
        self.not_found += other.not_found;
        self.search_misses += other.search_misses;
    }
}

#[derive(Serialize)]
pub(super) struct Row {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

/// When it is full, the rarer half goes. A newcomer is credited with what the dropped ones had, so
/// that it can stay long enough to prove itself; what is shown is only what was counted.
#[derive(Default)]
pub(super) struct Busiest {
    counts: HashMap<String, (u64, Counts)>,
    floor: u64,
}

impl Busiest {
    pub(super) fn add(&mut self, key: String, counts: Counts) {
        if self.counts.len() >= CAPACITY {
            let mut weights: Vec<_> = self
                .counts
                .values()
                .map(|(credit, counts)| credit + counts.queries)
                .collect();
            self.floor = *weights.select_nth_unstable(CAPACITY / 2).1;
            self.counts
                .retain(|_, (credit, counts)| *credit + counts.queries > self.floor);
        }
        self.counts
            .entry(key)
            .or_insert((self.floor, Counts::default()))
            .1 += counts;
    }

    pub(super) fn first(&self, rows: usize) -> Vec<Row> {
        let mut all: Vec<_> = self
            .counts
            .iter()
            .map(|(name, &(_, counts))| (name, counts))
            .collect();
        all.sort_unstable_by_key(|&(name, counts)| (std::cmp::Reverse(counts.queries), name));
        all.into_iter()
            .take(rows)
            .map(|(name, counts)| Row {
                name: name.clone(),
                counts,
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_stands_out_from_a_flood_of_unique_ones() {
        let mut busiest = Busiest::default();
        let single = Counts {
            queries: 1,
            ..Counts::default()
        };
        for n in 0..100_000 {
            busiest.add(
                if n >= 50_000 && n % 100 == 0 {
                    "late but busy".to_owned()
                } else {
                    n.to_string()
                },
                single,
            );
            assert!(busiest.counts.len() <= CAPACITY);
        }
        let first = busiest.first(1).remove(0);
        assert!(first.name == "late but busy" && (495..=500).contains(&first.counts.queries));
    }
}
