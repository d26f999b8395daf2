//! An address as a label: `10-1-2-3`, `fd00-1--5`.

use std::io::Write as _;
use std::net::IpAddr;

#[derive(Clone, Copy)]
pub(crate) struct Dashed {
    bytes: [u8; 40],
    len: usize,
}

impl Dashed {
    pub(crate) fn new(address: IpAddr) -> Self {
        let mut bytes = [0; 40];
        let mut rest = bytes.as_mut_slice();
        write!(rest, "{address}").expect("an address has at most 39 characters");
        let mut len = 40 - rest.len();
        // A host name neither starts nor ends with a dash, so such a `::` gets a zero beside it.
        if bytes[len - 1] == b':' {
            bytes[len] = b'0';
            len += 1;
        }
        if bytes[0] == b':' {
            bytes.copy_within(..len, 1);
            bytes[0] = b'0';
            len += 1;
        }
        for byte in bytes.iter_mut().filter(|byte| matches!(byte, b'.' | b':')) {
            *byte = b'-';
        }
        Self { bytes, len }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The address that `label` spells, in any of the ways to write it.
pub fn parse(label: &[u8]) -> Option<IpAddr> {
    if !label
        .iter()
        .all(|&byte| byte.is_ascii_hexdigit() || byte == b'-')
    {
        return None;
    }
    [b'.', b':'].into_iter().find_map(|separator| {
        let mut buffer = [0; 63];
        for (to, &from) in buffer.iter_mut().zip(label) {
            *to = if from == b'-' { separator } else { from };
        }
        str::from_utf8(buffer.get(..label.len())?)
            .ok()?
            .parse()
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_a_valid_host_name_and_reads_back() {
        for (address, label) in [
            ("10.1.2.3", "10-1-2-3"),
            ("fd00:1::5", "fd00-1--5"),
            ("fd00:1::", "fd00-1--0"),
            ("::5", "0--5"),
            ("fd00::1:0:0", "fd00--1-0-0"),
        ] {
            let address = address.parse().unwrap();
            assert_eq!(Dashed::new(address).as_bytes(), label.as_bytes());
            assert_eq!(parse(label.as_bytes()), Some(address));
        }
    }
}
