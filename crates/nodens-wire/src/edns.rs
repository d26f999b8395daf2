//! The EDNS options that say which server answered, and why it failed: NSID (RFC 5001) and Extended DNS Errors
//! (RFC 8914).

use crate::cursor::Cursor;

pub(crate) const NSID: u16 = 3;
pub(crate) const EXTENDED_ERROR: u16 = 15;
/// An option's code and length.
pub(crate) const OPTION_HEADER: usize = 4;

/// What is kept of an upstream's errors.
const MAX_ERRORS: usize = 3;
const MAX_TEXT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtendedError<'a> {
    pub code: u16,
    pub text: &'a str,
}

/// The errors that came with an upstream's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExtendedErrors(Box<[(u16, Box<str>)]>);

impl ExtendedErrors {
    /// Reads the data of an OPT record, as far as it is well formed.
    pub(crate) fn read(options: &[u8]) -> Self {
        let mut cursor = Cursor::new(options);
        let errors = std::iter::from_fn(|| cursor.option())
            .filter(|&(option, _)| option == EXTENDED_ERROR)
            .filter_map(|(_, data)| data.split_first_chunk())
            .map(|(&code, text)| (u16::from_be_bytes(code), printable(text)));
        Self(errors.take(MAX_ERRORS).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ExtendedError<'_>> {
        self.0
            .iter()
            .map(|(code, text)| ExtendedError { code: *code, text })
    }

    pub(crate) fn size(&self) -> usize {
        size_of_val(&*self.0) + self.iter().map(|error| error.text.len()).sum::<usize>()
    }
}

/// Some clients reject a whole reply for a text that is not UTF-8, and others print it as it is.
fn printable(text: &[u8]) -> Box<str> {
    let text = String::from_utf8_lossy(text).replace(char::is_control, "");
    let short = text.get(..text.floor_char_boundary(MAX_TEXT));
    short.unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn option(option: u16, data: &[u8]) -> Vec<u8> {
        let len = u16::try_from(data.len()).unwrap();
        [&option.to_be_bytes(), &len.to_be_bytes(), data].concat()
    }

    #[test]
    fn an_upstreams_errors_are_few_short_and_printable() {
        let long = format!("\0\x07a{}", "é".repeat(500));
        let options = [
            option(NSID, b"theirs"),
            option(EXTENDED_ERROR, b"\0"),
            option(EXTENDED_ERROR, b"\0\x06bad\x1b \xff\0"),
            option(EXTENDED_ERROR, long.as_bytes()),
            option(EXTENDED_ERROR, b"\0\x08"),
            option(EXTENDED_ERROR, b"\0\x09one too many"),
        ];
        let errors = ExtendedErrors::read(&options.concat());
        let read: Vec<_> = errors
            .iter()
            .map(|error| (error.code, error.text))
            .collect();
        let cut = format!("a{}", "é".repeat(99));
        assert_eq!(read, [(6, "bad \u{fffd}"), (7, &cut), (8, "")]);
    }
}
