//! gzip: one member on writing, any number on reading.

use std::io::Read;

use flate2::{Compress, Crc, FlushCompress, Status, bufread::MultiGzDecoder};

use super::{Compression, CompressionError, Output};

/// Deflate, no flags, no time, unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

fn failed(cause: impl std::fmt::Display) -> CompressionError {
    CompressionError::codec(Compression::Gzip, cause)
}

/// Frames a raw deflate stream itself, because flate2's gzip writer cannot keep its state between streams.
pub(super) struct Encoder(Compress);

impl Encoder {
    pub(super) fn new(level: i32) -> Self {
        Self(Compress::new(flate2::Compression::new(level as u32), false))
    }

    pub(super) fn compress(&mut self, input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
        self.0.reset();
        output.put(&HEADER)?;
        loop {
            let rest = &input[self.0.total_in() as usize..];
            let written = self.0.total_out();
            let status = self.0.compress(rest, output.more_room(), FlushCompress::Finish).map_err(failed)?;
            output.advance((self.0.total_out() - written) as usize)?;
            if status == Status::StreamEnd {
                break;
            }
        }
        let mut crc = Crc::new();
        crc.update(input);
        output.put(&crc.sum().to_le_bytes())?;
        output.put(&crc.amount().to_le_bytes())
    }
}

pub(super) fn decompress(input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
    let mut decoder = MultiGzDecoder::new(input);
    loop {
        match decoder.read(output.more_room()).map_err(failed)? {
            0 => return Ok(()),
            count => output.advance(count)?,
        }
    }
}
