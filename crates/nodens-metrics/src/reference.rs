//! The tables of `docs/metrics.md`. Each is the first one under its section's heading.

use prometheus_client::metrics::TypedMetric;

use crate::Metric;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/metrics.md");
const HEADER: &str = "| Metric | Type | Labels | Meaning |\n| --- | --- | --- | --- |\n";

impl<M: TypedMetric, const N: usize> Metric<M, N> {
    pub(crate) fn row(&self) -> String {
        let (name, kind) = (self.name, M::TYPE.as_str());
        let is_standard = name.starts_with("process_");
        let prefix = if is_standard { "" } else { "nodens_" };
        let suffix = if kind == "counter" { "_total" } else { "" };
        let labels = self.labels.join(", ");
        let help = self.help.trim();
        format!("| `{prefix}{name}{suffix}` | {kind} | {labels} | {help} |\n")
    }
}

/// `scripts/manifests` sets `NODENS_REGENERATE`, and so writes the tables in place of checking them.
#[test]
fn the_page_has_every_declared_metric() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut wanted = page.clone();
    for (section, rows) in crate::table::sections() {
        let heading = wanted.find(&format!("\n## {section}\n")).expect(section);
        let start = heading + wanted[heading..].find(HEADER).expect(section) + HEADER.len();
        let lines = wanted[start..].split_inclusive('\n');
        let old_rows = lines.take_while(|line| line.starts_with('|'));
        let end = start + old_rows.map(str::len).sum::<usize>();
        wanted.replace_range(start..end, &rows.concat());
    }
    if std::env::var_os("NODENS_REGENERATE").is_some() {
        std::fs::write(PAGE, wanted).unwrap();
    } else {
        assert_eq!(page, wanted, "run scripts/manifests");
    }
}
