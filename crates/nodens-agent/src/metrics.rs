//! The metrics that belong to no other crate: the process, the build and the index's size.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit};
use nix::time::{ClockId, clock_gettime};
use nodens_zone::{Kind, Zone};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// Under the names that every Prometheus client gives them, so with no prefix.
#[derive(Debug)]
struct Process {
    started: f64,
}

pub(crate) fn register_process(registry: &mut Registry) {
    registry.register_collector(Box::new(Process {
        started: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
    }));
}

impl Collector for Process {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        if let Ok(cpu) = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID) {
            out.encode_descriptor(
                "process_cpu_seconds",
                "User and system CPU time.",
                None,
                MetricType::Counter,
            )?
            .encode_counter::<NoLabelSet, _, u64>(&Duration::from(cpu).as_secs_f64(), None)?;
        }
        out.encode_descriptor(
            "process_start_time_seconds",
            "When the process started.",
            None,
            MetricType::Gauge,
        )?
        .encode_gauge(&self.started)?;
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bytes = |field| {
            let kilobytes = status
                .lines()
                .find_map(|line| line.strip_prefix(field))?
                .split_whitespace()
                .next()?;
            Some(kilobytes.parse::<u64>().ok()? << 10)
        };
        for (name, help, value) in [
            (
                "process_resident_memory_bytes",
                "Resident memory.",
                bytes("VmRSS:"),
            ),
            (
                "process_virtual_memory_bytes",
                "Virtual memory.",
                bytes("VmSize:"),
            ),
            (
                "process_open_fds",
                "Open files.",
                std::fs::read_dir("/proc/self/fd")
                    .ok()
                    .map(|files| files.count() as u64),
            ),
            (
                "process_max_fds",
                "The limit on open files.",
                getrlimit(Resource::RLIMIT_NOFILE)
                    .ok()
                    .map(|(soft, _)| soft),
            ),
        ] {
            if let Some(value) = value {
                out.encode_descriptor(name, help, None, MetricType::Gauge)?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}

/// For each kind of thread that answers depend on. Empty on a kernel that does not count it.
fn cpu_waits() -> BTreeMap<&'static str, Duration> {
    let main = std::process::id().to_string();
    let of_thread = |task: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(task.path().join(file)).ok();
        let kind = match read("comm")?.trim() {
            _ if task.file_name() == *main => "main",
            "udp" => "udp",
            "watch" => "watch",
            _ => return None,
        };
        let nanos = read("schedstat")?.split(' ').nth(1)?.parse().ok()?;
        Some((kind, Duration::from_nanos(nanos)))
    };
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let mut waits = BTreeMap::new();
    for (kind, wait) in tasks.flatten().filter_map(of_thread) {
        *waits.entry(kind).or_default() += wait;
    }
    waits
}

struct Agent {
    zone: Arc<ArcSwap<Zone>>,
}

pub(crate) fn register_agent(registry: &mut Registry, zone: Arc<ArcSwap<Zone>>) {
    registry.register_collector(Box::new(Agent { zone }));
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Agent")
    }
}

impl Collector for Agent {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        out.encode_descriptor("build_info", "Always 1.", None, MetricType::Gauge)?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1_i64)?;
        let mut waits = out.encode_descriptor(
            "cpu_wait_seconds",
            "Time for which threads were ready to run and had no core.",
            None,
            MetricType::Counter,
        )?;
        for (thread, wait) in cpu_waits() {
            waits
                .encode_family(&[("thread", thread)])?
                .encode_counter::<NoLabelSet, _, u64>(&wait.as_secs_f64(), None)?;
        }
        let zone = self.zone.load();
        out.encode_descriptor(
            "index_synced",
            "Whether the first full list has arrived.",
            None,
            MetricType::Gauge,
        )?
        .encode_gauge(&i64::from(zone.is_synced()))?;
        let size = zone.size();
        let mut objects = out.encode_descriptor(
            "index_objects",
            "What the index holds.",
            None,
            MetricType::Gauge,
        )?;
        for kind in Kind::ALL {
            objects
                .encode_family(&[("kind", kind.to_string().to_lowercase())])?
                .encode_gauge(&(size.of(kind) as u64))?;
        }
        objects
            .encode_family(&[("kind", "endpoint")])?
            .encode_gauge(&(size.endpoints as u64))
    }
}
