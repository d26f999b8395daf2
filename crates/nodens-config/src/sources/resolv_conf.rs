//! resolv.conf.

use std::collections::HashSet;

use nodens_wire::Name;

use crate::values::Destination;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct ResolvConf {
    pub name_servers: Vec<Destination>,
    /// The last `search` line, as the kubelet reads it.
    pub search: Vec<Name>,
    /// Lines that name no usable server. The C library passes over them too.
    pub problems: Vec<String>,
}

impl ResolvConf {
    pub(crate) fn parse(text: &str) -> Self {
        let mut conf = Self::default();
        let mut seen = HashSet::new();
        for (line, number) in text.lines().zip(1..) {
            let mut words = line
                .split(['#', ';'])
                .next()
                .unwrap_or_default()
                .split_whitespace();
            let keyword = words.next().unwrap_or_default();
            if keyword.eq_ignore_ascii_case("search") {
                conf.search = words
                    .filter_map(|word| word.parse().ok())
                    .filter(|name| *name != Name::ROOT)
                    .collect();
            } else if keyword.eq_ignore_ascii_case("nameserver") {
                match Destination::address(words.next().unwrap_or_default()) {
                    Ok(server) if !seen.insert(server.clone()) => {}
                    Ok(server) => conf.name_servers.push(server),
                    Err(cause) => conf.problems.push(format!("line {number}: {cause}")),
                }
            }
        }
        conf
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_other_lines_are_passed_over() {
        let conf = ResolvConf::parse(
            "# by hand\r\nsearch a b\r\n nameserver\t192.0.2.1 # one\r\n;nameserver 192.0.2.9\nnameserver x\nNameServer ::1",
        );
        assert_eq!(
            conf.name_servers,
            ["192.0.2.1", "::1"].map(|text| text.parse().unwrap())
        );
        assert_eq!(conf.search, ["a", "b"].map(|text| text.parse().unwrap()));
        assert!(matches!(&conf.problems[..], [problem] if problem.starts_with("line 5: \"x\"")));
    }
}
