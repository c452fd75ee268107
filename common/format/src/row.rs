//! The stored form of a row: untyped cells, each tagged with its column id.
//!
//! A row is a version byte, then for each cell two varints and its bytes: the column id, and 0 for NULL or else the
//! length plus one. A column that is absent, as opposed to NULL, was added after the row was written. So adding or
//! dropping a column rewrites nothing, and a row can be taken apart without knowing any type.

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RowError {
    #[error("row has format version {0}, which this release cannot read")]
    UnknownVersion(u8),
    #[error("row is damaged")]
    Damaged,
}

/// Appends one row to a buffer.
pub struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
}

impl<'a> RowWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(VERSION);
        RowWriter { out }
    }

    /// Adds a cell that is already encoded. `None` is NULL.
    pub fn push(&mut self, column: u16, cell: Option<&[u8]>) {
        put_varint(self.out, column.into());
        put_varint(self.out, cell.map_or(0, |cell| cell.len() + 1));
        self.out.extend_from_slice(cell.unwrap_or_default());
    }

    /// Adds the cell that `encode` appends, without copying it unless it is long.
    #[inline]
    pub fn push_with(&mut self, column: u16, encode: impl FnOnce(&mut Vec<u8>)) {
        put_varint(self.out, column.into());
        let header = self.out.len();
        self.out.push(0);
        encode(self.out);
        let length_plus_one = self.out.len() - header;
        if length_plus_one < 0x80 {
            self.out[header] = length_plus_one as u8;
        } else {
            let mut varint = Vec::with_capacity(5);
            put_varint(&mut varint, length_plus_one);
            self.out.splice(header..=header, varint);
        }
    }
}

/// Yields each column id with its cell, or `None` for NULL, in the order they were written.
#[derive(Clone)]
pub struct RowReader<'a> {
    rest: &'a [u8],
}

impl<'a> RowReader<'a> {
    #[inline]
    pub fn new(row: &'a [u8]) -> Result<Self, RowError> {
        match row {
            [VERSION, rest @ ..] => Ok(RowReader { rest }),
            [version, ..] => Err(RowError::UnknownVersion(*version)),
            [] => Err(RowError::Damaged),
        }
    }

    #[inline]
    fn cell(&mut self) -> Option<(u16, Option<&'a [u8]>)> {
        let column = u16::try_from(self.varint()?).ok()?;
        match self.varint()?.checked_sub(1) {
            Some(length) => Some((column, Some(self.rest.split_off(..length)?))),
            None => Some((column, None)),
        }
    }

    #[inline]
    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = *self.rest.split_off_first()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

impl<'a> Iterator for RowReader<'a> {
    type Item = Result<(u16, Option<&'a [u8]>), RowError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(self.cell().ok_or_else(|| {
            self.rest = &[];
            RowError::Damaged
        }))
    }
}

#[inline]
fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_back_and_null_differs_from_empty() {
        let long = vec![7; 20_000];
        let cells = [
            (1, Some(&b""[..])),
            (2, None),
            (300, Some(&long[..126])),
            (301, Some(&long[..127])),
            (u16::MAX, Some(&long[..])),
        ];
        let (mut copied, mut in_place) = (Vec::new(), Vec::new());
        let (mut copying, mut encoding) = (RowWriter::new(&mut copied), RowWriter::new(&mut in_place));
        for (column, cell) in cells {
            copying.push(column, cell);
            match cell {
                Some(cell) => encoding.push_with(column, |out| out.extend_from_slice(cell)),
                None => encoding.push(column, None),
            }
        }
        assert_eq!(copied, in_place);
        assert_eq!(RowReader::new(&copied).unwrap().collect::<Result<Vec<_>, _>>().unwrap(), cells);
    }

    #[test]
    fn damage_and_unknown_versions_are_reported() {
        assert_eq!(RowReader::new(&[9]).err(), Some(RowError::UnknownVersion(9)));
        assert_eq!(RowReader::new(&[VERSION, 1, 5, 0]).unwrap().collect::<Vec<_>>(), [Err(RowError::Damaged)]);
    }
}
