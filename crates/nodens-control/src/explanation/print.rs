//! An explanation for a terminal: the verdict, then the cause, then the fix.

use std::fmt::{self, Display, Formatter};

use super::{Explanation, Record, UpstreamReport, Verdict};

/// JSON has them all.
const MAX_RECORDS: usize = 30;

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Resolves => "resolves",
            Self::Forwarded => "forwarded",
            Self::Nodata => "NODATA",
            Self::Nxdomain => "NXDOMAIN",
            Self::Fails => "fails",
            Self::Unknown => "cannot be told",
        })
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            qtype,
            verdict,
            ..
        } = self;
        match verdict {
            Verdict::Resolves => writeln!(f, "{name} {qtype} resolves"),
            Verdict::Forwarded => writeln!(
                f,
                "{name} {qtype} is forwarded. To see the upstream's answer, ask an agent with --node or --pod, or give --upstream"
            ),
            Verdict::Unknown => writeln!(
                f,
                "Whether {name} {qtype} resolves cannot be told from here"
            ),
            Verdict::Fails => {
                writeln!(
                    f,
                    "{name} {qtype} does not resolve ({})",
                    self.rcode.as_deref().unwrap_or_default()
                )
            }
            Verdict::Nodata | Verdict::Nxdomain => {
                writeln!(f, "{name} {qtype} does not resolve ({verdict})")
            }
        }?;
        if !self.cluster_dns.is_empty() {
            let heading =
                "the cluster's DNS knows this name, perhaps by a rule that nodens bypasses:";
            let advice = "let the agent follow the Corefile (the setting corefile), or set fallthrough or a route to cluster-dns";
            let records = self
                .cluster_dns
                .iter()
                .take(MAX_RECORDS)
                .map(String::as_str);
            block(
                f,
                "But",
                [heading].into_iter().chain(records).chain([advice]),
            )?;
        }
        if let Some(cause) = &self.cause {
            block(f, "Why", [&cause.why])?;
            block(f, "Fix", cause.fix.lines())?;
        }
        let more = self
            .records
            .len()
            .checked_sub(MAX_RECORDS + 1)
            .map(|more| format!("and {} more; --output json has them all", more + 1));
        block(
            f,
            "Answer",
            self.records
                .iter()
                .take(MAX_RECORDS)
                .map(ToString::to_string)
                .chain(more),
        )?;
        if let Some(route) = &self.route {
            block(
                f,
                "Route",
                std::iter::once(format!("for the zone {}", route.zone))
                    .chain(route.upstreams.iter().map(ToString::to_string)),
            )?;
            block(f, "Cache", [&route.cache])?;
        }
        let width = self
            .search
            .iter()
            .map(|step| step.name.len())
            .max()
            .unwrap_or(0);
        block(
            f,
            "Search",
            self.search
                .iter()
                .zip(1..)
                .map(|(step, n)| format!("{n}. {:width$}  {}", step.name, step.verdict)),
        )?;
        block(f, "Note", &self.notes)
    }
}

fn block(
    f: &mut Formatter<'_>,
    title: &str,
    lines: impl IntoIterator<Item = impl Display>,
) -> fmt::Result {
    let titles = std::iter::once(format!("{title}:")).chain(std::iter::repeat(String::new()));
    titles
        .zip(lines)
        .try_for_each(|(title, line)| writeln!(f, "  {title:8}{line}"))
}

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parts = [
            ("Service", &self.service),
            ("slice", &self.slice),
            ("pod", &self.pod),
        ];
        let origin: Vec<_> = parts
            .into_iter()
            .filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?)))
            .collect();
        if origin.is_empty() {
            f.write_str(&self.text)
        } else {
            write!(f, "{}  ({})", self.text, origin.join(", "))
        }
    }
}

impl Display for UpstreamReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.fault, self.round_trip_ms) {
            (Some(fault), _) => write!(f, "{} is down: {fault}", self.address),
            (None, Some(time)) => write!(f, "{} is up, and takes {time:.1} ms", self.address),
            (None, None) => write!(f, "{} has not been heard from", self.address),
        }
    }
}
