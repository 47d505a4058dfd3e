//! Bytes in many small pieces. An allocator reuses those, where it would keep each large buffer of
//! a new size resident beside the last.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::replace;

use bytes::{Buf, Bytes};
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};

use crate::budget::KB;

const PIECE_BYTES: usize = 64 * KB;

#[derive(Default)]
pub(crate) struct RopeWriter {
    full: VecDeque<Bytes>,
    last: Vec<u8>,
}

impl RopeWriter {
    pub fn take(&mut self) -> Rope {
        let Self { mut full, last } = std::mem::take(self);
        full.push_back(last.into());
        Rope(full)
    }
}

impl Write for RopeWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.last.len() == PIECE_BYTES {
            self.full.push_back(replace(&mut self.last, Vec::with_capacity(PIECE_BYTES)).into());
        }
        let bytes = &bytes[..bytes.len().min(PIECE_BYTES - self.last.len())];
        self.last.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Rope(pub VecDeque<Bytes>);

impl<T: Into<Bytes>> From<T> for Rope {
    fn from(bytes: T) -> Self {
        Self(VecDeque::from([bytes.into()]))
    }
}

impl Read for Rope {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|piece| piece.is_empty()).is_some() {}
        self.0.front_mut().map_or(Ok(0), |piece| piece.reader().read(out))
    }
}

impl Length for Rope {
    fn len(&self) -> u64 {
        self.0.iter().map(|piece| piece.len() as u64).sum()
    }
}

impl ChunkReader for Rope {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self> {
        let mut rope = self.clone();
        io::copy(&mut rope.by_ref().take(start), &mut io::sink())?;
        Ok(rope)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
