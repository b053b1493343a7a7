//! The format RowBinary, in which no text needs escaping.

use prost::encoding::{decode_varint, encode_varint};

use crate::Error;

#[derive(Default)]
pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn number<const N: usize>(&mut self, little_endian: [u8; N]) -> &mut Self {
        self.0.extend(little_endian);
        self
    }

    pub fn count(&mut self, count: usize) -> &mut Self {
        encode_varint(count as u64, &mut self.0);
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.count(text.len()).0.extend(text.as_bytes());
        self
    }

    pub fn texts<'a>(&mut self, texts: impl ExactSizeIterator<Item = &'a str>) -> &mut Self {
        self.count(texts.len());
        texts.fold(self, Self::text)
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

fn malformed() -> Error {
    Error::Damaged("the server's answer is not what ClickHouse gives for plumb's tables".to_owned())
}

impl<'a> Reader<'a> {
    pub fn number(&mut self) -> Result<u64, Error> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*bytes))
    }

    fn count(&mut self) -> Result<usize, Error> {
        let count = decode_varint(&mut self.0).ok().and_then(|count| count.try_into().ok());
        count.filter(|count| *count <= self.0.len()).ok_or_else(malformed)
    }

    /// A string, or an array of bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let count = self.count()?;
        self.0.split_off(..count).ok_or_else(malformed)
    }

    pub fn text(&mut self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn list<T>(&mut self, mut make: impl FnMut(&'a [u8]) -> T) -> Result<Vec<T>, Error> {
        (0..self.count()?).map(|_| self.bytes().map(&mut make)).collect()
    }
}
