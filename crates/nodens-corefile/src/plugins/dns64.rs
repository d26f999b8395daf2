//! `dns64`.

use super::{Directive, Draft, NO_SUCH_OPTION, Read};

pub(crate) struct Dns64<'a> {
    pub directive: &'a Directive,
    pub prefix: String,
    /// Even for a name that has AAAA records of its own.
    pub translates_all: bool,
}

impl<'a> Dns64<'a> {
    pub(super) fn read(directive: &'a Directive, draft: &mut Draft<'a>) -> Read<Self> {
        let mut prefix = match directive.arguments()[..] {
            [] => "64:ff9b::/96".to_owned(),
            [prefix] => prefix.to_ascii_lowercase(),
            _ => return Err("it takes one prefix"),
        };
        let (mut translates_all, mut allows_ipv4) = (false, false);
        for option in &directive.block {
            match option.lower_case().words()[..] {
                ["prefix", given] => given.clone_into(&mut prefix),
                ["translate_all"] => translates_all = true,
                ["allow_ipv4"] => allows_ipv4 = true,
                _ => draft.remarks.lost(option, NO_SUCH_OPTION),
            }
        }
        if !allows_ipv4 {
            let why = "nodens also synthesises for clients that ask over IPv4, as with allow_ipv4";
            draft.remarks.minor(directive, why);
        }
        Ok(Self {
            directive,
            prefix,
            translates_all,
        })
    }
}
