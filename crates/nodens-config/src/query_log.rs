//! `query-log`: on, off, or the filters that a query must pass.

use std::time::Duration;

use anyhow::{Result, bail};
use nodens_wire::Rcode;

use crate::declare::Value;
use crate::plain::filter::EventFilter;
use crate::spelling::{not_one_of, spelling};
use crate::values::{Span, Switch, Zones};

const FILTERS: [&str; 4] = ["rcodes", "names", "slower-than", "sample"];
const RCODES: [Rcode; 7] = [
    Rcode::NOERROR,
    Rcode::NXDOMAIN,
    Rcode::SERVFAIL,
    Rcode::REFUSED,
    Rcode::FORMERR,
    Rcode::NOTIMP,
    Rcode::BADVERS,
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueryLogTerm {
    Switch(Switch),
    Rcodes(Vec<Rcode>),
    Names(Vec<Zones>),
    SlowerThan(Duration),
    Sample(f64),
}

impl Value for QueryLogTerm {
    const MAY_HOLD_COMMAS: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let Some((key, value)) = text.split_once('=') else {
            let switch = text.parse().map(Self::Switch);
            return switch
                .map_err(|cause| cause + ", nor a filter such as rcodes=SERVFAIL,REFUSED");
        };
        let items = value.split(',').map(str::trim);
        match spelling(key.trim()).as_str() {
            "rcodes" | "rcode" => items.map(rcode).collect::<Result<_, _>>().map(Self::Rcodes),
            "names" | "name" => items.map(zones).collect::<Result<_, _>>().map(Self::Names),
            "slowerthan" => value.parse().map(|Span(span)| Self::SlowerThan(span)),
            "sample" => share(value.trim()).map(Self::Sample),
            _ => Err(not_one_of(key, &FILTERS)),
        }
    }
}

fn rcode(text: &str) -> Result<Rcode, String> {
    let names = RCODES.map(|rcode| rcode.to_string());
    let at = names
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text));
    at.map(|at| RCODES[at])
        .ok_or_else(|| format!("{text:?} is not one of {}", names.join(", ")))
}

fn zones(text: &str) -> Result<Zones, String> {
    if text.contains('*') {
        return Err(format!(
            "{text:?} is a wildcard; a name covers those beneath it"
        ));
    }
    text.parse()
}

fn share(text: &str) -> Result<f64, String> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let share = match (text.strip_suffix('%'), text.split_once('/')) {
        (Some(percent), _) => number(percent).map(|percent| percent / 100.0),
        (None, Some((part, whole))) => number(part).zip(number(whole)).map(|(a, b)| a / b),
        (None, None) => number(text),
    };
    share
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or_else(|| format!("{text:?} is not a share, such as 0.01, 1% or 1/100"))
}

/// `None` if nothing is logged.
pub(crate) fn filter(terms: &[QueryLogTerm]) -> Result<Option<EventFilter>> {
    let mut filter = EventFilter::default();
    for term in terms {
        match term {
            QueryLogTerm::Switch(Switch(false)) if terms.len() == 1 => return Ok(None),
            QueryLogTerm::Switch(Switch(false)) => {
                bail!("query-log is off, and also has other values")
            }
            QueryLogTerm::Switch(Switch(true)) => {}
            QueryLogTerm::Rcodes(rcodes) => filter.rcodes.extend(rcodes),
            QueryLogTerm::Names(names) => filter.names.extend(names.iter().flat_map(Zones::names)),
            QueryLogTerm::SlowerThan(limit) => filter.slower_than = Some(*limit),
            QueryLogTerm::Sample(share) => filter.sample = Some(*share),
        }
    }
    Ok(Some(filter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_a_share_however_it_is_written() {
        for text in ["0.25", "25%", "25 %", "1/4"] {
            assert_eq!(share(text), Ok(0.25), "{text}");
        }
        for text in ["0", "100", "101%", "1/0", "0/0", "NaN", "some"] {
            assert!(share(text).is_err(), "{text}");
        }
    }
}
