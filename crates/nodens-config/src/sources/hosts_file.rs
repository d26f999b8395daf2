//! A file in the form of /etc/hosts.

use std::net::IpAddr;

use nodens_wire::Name;

use crate::text::LineError;

pub(crate) fn read(text: &str, mut add: impl FnMut(&Name, IpAddr)) -> Result<(), LineError> {
    // Old Macs end a line with CR alone.
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .peekable();
        // An address with a zone, such as fe80::1%lo0, means nothing to another host.
        let Some(first) = words
            .next()
            .filter(|word| !(word.starts_with("fe80:") && word.contains('%')))
        else {
            continue;
        };
        let fault = |cause: &str| {
            LineError(
                number,
                format!(
                    "{first:?} {cause}; a line is an address and its names, with spaces between"
                ),
            )
        };
        let address: IpAddr = first.parse().map_err(|_| fault("is not an IP address"))?;
        if words.peek().is_none() {
            return Err(fault("has no name"));
        }
        for word in words {
            if word.contains('*') {
                return Err(LineError(
                    number,
                    format!("{word:?} is a wildcard, which a hosts file cannot have"),
                ));
            }
            add(
                &word
                    .parse()
                    .map_err(|error| LineError(number, format!("{error}")))?,
                address,
            );
        }
    }
    Ok(())
}
