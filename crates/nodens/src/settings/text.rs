//! Reading a file that a person has written.

use std::fs::File;
use std::io::{self, Read as _};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Large block lists in the form of a hosts file have a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?)
        .take(MAX_BYTES + 1)
        .read_to_string(&mut text)?;
    if text.len() as u64 > MAX_BYTES {
        Err(io::Error::other("it is over the limit of 32 MiB"))
    } else {
        Ok(text)
    }
}
