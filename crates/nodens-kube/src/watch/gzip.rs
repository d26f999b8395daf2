//! A compressed list, unpacked a little at a time, so that it is never in memory as a whole.

use std::io::{self, Write as _};

use bytes::{Buf as _, Bytes};
use flate2::write::GzDecoder;

pub(crate) struct Gunzip {
    decoder: GzDecoder<Vec<u8>>,
    /// What has arrived, and is still packed.
    pub packed: Bytes,
}

impl Gunzip {
    pub(crate) fn new() -> Self {
        Self {
            decoder: GzDecoder::new(Vec::new()),
            packed: Bytes::new(),
        }
    }

    /// Unpacks no more than the decoder's own buffer holds.
    pub(crate) fn step(&mut self) -> io::Result<Bytes> {
        match self.decoder.write(&self.packed)? {
            0 => {
                return Err(io::Error::other(
                    "there is more after the end of the gzip stream",
                ));
            }
            taken => self.packed.advance(taken),
        }
        Ok(std::mem::take(self.decoder.get_mut()).into())
    }

    /// The last of the data. It is an error if the stream was cut short.
    pub(crate) fn finish(self) -> io::Result<Bytes> {
        self.decoder.finish().map(Bytes::from)
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn unpack(packed: &[u8], piece: usize) -> io::Result<Vec<u8>> {
        let mut gunzip = Gunzip::new();
        let mut plain = Vec::new();
        for piece in packed.chunks(piece) {
            gunzip.packed = Bytes::copy_from_slice(piece);
            while !gunzip.packed.is_empty() {
                let part = gunzip.step()?;
                assert!(part.len() <= 128 << 10, "{}", part.len());
                plain.extend(part);
            }
        }
        plain.extend(gunzip.finish()?);
        Ok(plain)
    }

    #[test]
    fn it_comes_out_whole_in_small_parts_or_is_an_error() {
        let plain = b"endpoint".repeat(100_000);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&plain).unwrap();
        let packed = encoder.finish().unwrap();
        for piece in [1, 7, packed.len()] {
            assert!(unpack(&packed, piece).unwrap() == plain);
        }
        assert!(unpack(&packed[..packed.len() - 1], 100).is_err());
        assert!(unpack(&[&packed[..], b"more"].concat(), 100).is_err());
    }
}
