//! Every metric of the agent. `table.rs` declares each one's name, type, labels and help text, and
//! `docs/metrics.md` is made from that table.
//!
//! Code that counts as things happen calls [`Metric::register`] or [`Metric::register_family`], and
//! keeps the result. Code that reads a value when Prometheus asks calls [`on_scrape`]. Either way
//! it gives only the labels' values, in the declared order, and the compiler checks their number.

#[cfg(test)]
mod reference;
mod table;

use std::fmt;
use std::marker::PhantomData;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, MetricEncoder, NoLabelSet,
};
pub use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{TypedMetric, family};
pub use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry;
pub use prometheus_client::{
    encoding::text::{encode, encode_registry},
    registry::Registry,
};
pub use table::*;

/// The declaration of a metric of type `M` with `N` labels.
pub struct Metric<M, const N: usize> {
    /// Without the prefix, and without a counter's `_total`.
    name: &'static str,
    labels: [&'static str; N],
    help: &'static str,
    kind: PhantomData<fn() -> M>,
}

type Labels<const N: usize> = [(&'static str, String); N];

fn labels<const N: usize>(names: [&'static str; N], values: &[impl AsRef<str>; N]) -> Labels<N> {
    std::array::from_fn(|at| (names[at], values[at].as_ref().to_owned()))
}

impl<M: registry::Metric + Clone + Default> Metric<M, 0> {
    pub fn register(&self, registry: &mut Registry) -> M {
        self.add_to(registry, M::default())
    }

    /// For a metric that has to be made before there is a registry.
    pub fn register_existing(&self, registry: &mut Registry, metric: M) {
        self.add_to(registry, metric);
    }
}

impl<M: registry::Metric + TypedMetric + Clone, const N: usize> Metric<M, N> {
    pub fn register_family(&self, registry: &mut Registry) -> Family<M, N>
    where
        M: Default,
    {
        self.register_family_of(registry, M::default)
    }

    /// `new_series` makes the series for each new set of labels, such as a histogram with its buckets.
    pub fn register_family_of(
        &self,
        registry: &mut Registry,
        new_series: fn() -> M,
    ) -> Family<M, N> {
        let series = family::Family::new_with_constructor(new_series);
        Family {
            names: self.labels,
            series: self.add_to(registry, series),
        }
    }
}

impl<M, const N: usize> Metric<M, N> {
    fn add_to<T: registry::Metric + Clone>(&self, registry: &mut Registry, metric: T) -> T {
        // The registry adds a full stop of its own.
        let help = self.help.trim().trim_end_matches('.');
        registry.register(self.name, help, metric.clone());
        metric
    }
}

/// The series of a metric that has labels.
#[derive(Clone, Debug)]
pub struct Family<M, const N: usize> {
    names: [&'static str; N],
    series: family::Family<Labels<N>, M, fn() -> M>,
}

impl<M: Clone, const N: usize> Family<M, N> {
    /// The series with these label values. This allocates and locks, so a hot path keeps the result.
    pub fn with(&self, values: [&str; N]) -> M {
        self.series
            .get_or_create_owned(&labels(self.names, &values))
    }

    pub fn remove(&self, values: [&str; N]) {
        self.series.remove(&labels(self.names, &values));
    }

    pub fn clear(&self) {
        self.series.clear();
    }
}

/// Calls `write` each time that Prometheus asks for the metrics.
pub fn on_scrape(
    registry: &mut Registry,
    write: impl Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync + 'static,
) {
    struct OnScrape<F>(F);

    impl<F> fmt::Debug for OnScrape<F> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("OnScrape")
        }
    }

    impl<F: Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync + 'static> Collector for OnScrape<F> {
        fn encode(&self, out: DescriptorEncoder<'_>) -> fmt::Result {
            self.0(&mut Scrape(out))
        }
    }

    registry.register_collector(Box::new(OnScrape(write)));
}

/// The reply to Prometheus, while it is written. A series is its label values and its value.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

/// The sum of what a histogram has observed, and each bucket's upper bound and own count.
pub type Observations = (f64, Vec<(f64, u64)>);

impl Scrape<'_> {
    pub fn counter<S: AsRef<str>, const N: usize>(
        &mut self,
        metric: &Metric<Counter, N>,
        series: impl IntoIterator<Item = ([S; N], impl EncodeCounterValue)>,
    ) -> fmt::Result {
        self.write(metric, series, |out, value| {
            out.encode_counter::<NoLabelSet, _, u64>(value, None)
        })
    }

    pub fn gauge<S: AsRef<str>, const N: usize>(
        &mut self,
        metric: &Metric<Gauge, N>,
        series: impl IntoIterator<Item = ([S; N], impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        #[expect(
            clippy::redundant_closure_for_method_calls,
            reason = "the method is tied to one lifetime"
        )]
        self.write(metric, series, |out, value| out.encode_gauge(value))
    }

    pub fn histogram<S: AsRef<str>, const N: usize>(
        &mut self,
        metric: &Metric<Histogram, N>,
        series: impl IntoIterator<Item = ([S; N], Observations)>,
    ) -> fmt::Result {
        self.write(metric, series, |out, (sum, buckets)| {
            let count = buckets.iter().map(|(_, count)| count).sum();
            out.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
        })
    }

    fn write<M: TypedMetric, S: AsRef<str>, V, const N: usize>(
        &mut self,
        metric: &Metric<M, N>,
        series: impl IntoIterator<Item = ([S; N], V)>,
        encode: impl Fn(&mut MetricEncoder<'_>, &V) -> fmt::Result,
    ) -> fmt::Result {
        let mut out = (self.0).encode_descriptor(metric.name, metric.help.trim(), None, M::TYPE)?;
        series.into_iter().try_for_each(|(values, value)| {
            if N == 0 {
                return encode(&mut out, &value);
            }
            let labels = labels(metric.labels, &values);
            encode(&mut out.encode_family(&labels)?, &value)
        })
    }
}

/// The one series of a metric that has no labels.
pub fn unlabelled<V>(value: V) -> [([&'static str; 0], V); 1] {
    [([], value)]
}
