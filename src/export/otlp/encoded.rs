//! A trace's bytes while it waits. Behind a backlog they are compressed, since they may wait for hours.

use std::io::Read;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};

#[derive(Clone, Debug)]
pub enum Encoded {
    Plain(Bytes),
    Deflated { bytes: Bytes, length: usize },
}

impl Encoded {
    pub fn deflated(plain: &[u8]) -> Self {
        Self::Deflated { bytes: read_all(DeflateEncoder::new(plain, Compression::default())), length: plain.len() }
    }

    /// As it is sent.
    pub fn length(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Deflated { length, .. } => *length,
        }
    }

    pub fn plain(&self) -> Bytes {
        match self {
            Self::Plain(bytes) => bytes.clone(),
            Self::Deflated { bytes, .. } => read_all(DeflateDecoder::new(&bytes[..])),
        }
    }
}

fn read_all(mut coder: impl Read) -> Bytes {
    let mut output = Vec::new();
    coder.read_to_end(&mut output).expect("both ends are in memory, and only `deflated` makes the input to inflate");
    Bytes::copy_from_slice(&output)
}

#[test]
fn it_is_smaller_and_comes_back_whole() {
    let plain = b"podspan.source".repeat(100);
    let encoded = Encoded::deflated(&plain);
    assert!(matches!(&encoded, Encoded::Deflated { bytes, .. } if bytes.len() < 100));
    assert_eq!((encoded.length(), encoded.plain()), (1400, plain.into()));
}
