//! The metrics that belong to no other crate: the process, the build and the index's size.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit};
use nix::time::{ClockId, clock_gettime};
use nodens_metrics::{self as metrics, Registry, Scrape, unlabelled};
use nodens_zone::{Kind, Zone};

/// Give it the registry that has no prefix: these have the names that every Prometheus client uses.
pub(crate) fn register_process(registry: &mut Registry) {
    let started = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    metrics::on_scrape(registry, move |out| {
        out.gauge(&metrics::PROCESS_START_TIME, unlabelled(started))?;
        write_process(out)
    });
}

fn write_process(out: &mut Scrape<'_>) -> fmt::Result {
    if let Ok(cpu) = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID) {
        out.counter(
            &metrics::PROCESS_CPU,
            unlabelled(Duration::from(cpu).as_secs_f64()),
        )?;
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |field| {
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        let kilobytes: u64 = value.split_whitespace().next()?.parse().ok()?;
        Some(kilobytes << 10)
    };
    let open_files = std::fs::read_dir("/proc/self/fd").map(|files| files.count() as u64);
    let max_files = getrlimit(Resource::RLIMIT_NOFILE).map(|(soft, _)| soft);
    for (metric, value) in [
        (metrics::PROCESS_RESIDENT_MEMORY, bytes("VmRSS:")),
        (metrics::PROCESS_VIRTUAL_MEMORY, bytes("VmSize:")),
        (metrics::PROCESS_OPEN_FDS, open_files.ok()),
        (metrics::PROCESS_MAX_FDS, max_files.ok()),
    ] {
        out.gauge(&metric, value.into_iter().flat_map(unlabelled))?;
    }
    Ok(())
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

pub(crate) fn register_agent(
    registry: &mut Registry,
    zone: Arc<ArcSwap<Zone>>,
    node: Option<String>,
) {
    metrics::on_scrape(registry, move |out| {
        out.gauge(&metrics::BUILD_INFO, [([env!("CARGO_PKG_VERSION")], 1_i64)])?;
        out.gauge(
            &metrics::AGENT_INFO,
            [([node.as_deref().unwrap_or_default()], 1_i64)],
        )?;
        let waits = cpu_waits().into_iter();
        let waits = waits.map(|(thread, wait)| ([thread], wait.as_secs_f64()));
        out.counter(&metrics::CPU_WAIT, waits)?;

        let zone = zone.load();
        out.gauge(
            &metrics::INDEX_SYNCED,
            unlabelled(i64::from(zone.is_synced())),
        )?;
        let size = zone.size();
        let objects =
            Kind::ALL.map(|kind| ([kind.to_string().to_lowercase()], size.of(kind) as u64));
        let endpoints = (["endpoint".to_owned()], size.endpoints as u64);
        out.gauge(
            &metrics::INDEX_OBJECTS,
            objects.into_iter().chain([endpoints]),
        )
    });
}
