//! Well-known binary, with PostGIS's extension for the SRID. It is also the stored form.
//!
//! A count in it is never trusted with an allocation, and the nesting is bounded, which the libraries do not promise.

use crate::{Coord, Error, Figure, HIGHER_DIMENSIONS, Kind, MAX_DEPTH, MAX_SRID, Result, Shape, TOO_DEEP};

const HAS_SRID: u32 = 1 << 29;
const HAS_Z_OR_M: u32 = 3 << 30;
/// ISO's way to say the same.
const TYPES_WITH_Z_OR_M: std::ops::Range<u32> = 1000..4000;

impl Shape {
    pub fn from_ewkb(bytes: &[u8]) -> Result<Shape> {
        let mut reader = Reader { bytes, is_big_endian: false };
        let shape = reader.shape(0)?;
        reader.bytes.is_empty().then_some(shape).ok_or(Error::Invalid("there is more after the end of the WKB"))
    }

    pub fn to_ewkb(&self) -> Vec<u8> {
        self.figure.to_wkb(self.srid, false)
    }
}

impl Figure {
    /// With an SRID of zero, it is plain WKB.
    pub fn to_wkb(&self, srid: i32, is_big_endian: bool) -> Vec<u8> {
        let mut writer = Writer { bytes: Vec::new(), is_big_endian };
        writer.figure(self, srid);
        writer.bytes
    }
}

struct Reader<'b> {
    bytes: &'b [u8],
    is_big_endian: bool,
}

impl Reader<'_> {
    /// In little-endian order.
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.bytes.split_first_chunk().ok_or(Error::Invalid("the WKB ends too soon"))?;
        self.bytes = rest;
        Ok(reversed_if(self.is_big_endian, *taken))
    }

    fn point(&mut self) -> Result<Coord> {
        Ok(Coord { x: f64::from_le_bytes(self.take()?), y: f64::from_le_bytes(self.take()?) })
    }

    fn several<T>(&mut self, one: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..u32::from_le_bytes(self.take()?)).map(|_| one(self)).collect()
    }

    fn shape(&mut self, depth: usize) -> Result<Shape> {
        self.is_big_endian = match self.take()? {
            [order @ (0 | 1)] => order == 0,
            _ => return Err(Error::Invalid("the WKB has no byte order")),
        };
        let code = u32::from_le_bytes(self.take()?);
        let srid = if code & HAS_SRID == 0 { 0 } else { i32::from_le_bytes(self.take()?).max(0) };
        let figure = match Kind::numbered(code & !HAS_SRID) {
            _ if srid > MAX_SRID => return Err(Error::Invalid("the SRID is too large")),
            _ if depth > MAX_DEPTH => return Err(TOO_DEEP),
            Some(Kind::Point) => match self.point()? {
                point if point.x.is_nan() && point.y.is_nan() => Figure::Point(None),
                point => Figure::point(point)?,
            },
            Some(Kind::LineString) => Figure::line(self.several(Self::point)?)?,
            Some(Kind::Polygon) => Figure::polygon(self.several(|reader| reader.several(Self::point))?)?,
            Some(kind) => Figure::collection(kind, self.several(|reader| Ok(reader.shape(depth + 1)?.figure))?)?,
            None if code & HAS_Z_OR_M != 0 || TYPES_WITH_Z_OR_M.contains(&(code & !HAS_SRID)) => {
                return Err(HIGHER_DIMENSIONS);
            }
            None => return Err(Error::Unsupported("this type of geometry")),
        };
        Ok(Shape { srid, figure })
    }
}

fn reversed_if<const N: usize>(reverses: bool, mut bytes: [u8; N]) -> [u8; N] {
    if reverses {
        bytes.reverse();
    }
    bytes
}

struct Writer {
    bytes: Vec<u8>,
    is_big_endian: bool,
}

impl Writer {
    fn number(&mut self, number: usize) {
        self.bytes.extend(reversed_if(self.is_big_endian, (number as u32).to_le_bytes()));
    }

    fn points(&mut self, points: &[Coord]) {
        let numbers = points.iter().flat_map(|point| [point.x, point.y]);
        self.bytes.extend(numbers.flat_map(|number| reversed_if(self.is_big_endian, number.to_le_bytes())));
    }

    fn path(&mut self, points: &[Coord]) {
        self.number(points.len());
        self.points(points);
    }

    fn figure(&mut self, figure: &Figure, srid: i32) {
        self.bytes.push((!self.is_big_endian).into());
        self.number((figure.kind() as u32 | if srid == 0 { 0 } else { HAS_SRID }) as usize);
        if srid != 0 {
            self.number(srid as usize);
        }
        match figure {
            Figure::Point(point) => self.points(&[point.unwrap_or((f64::NAN, f64::NAN).into())]),
            Figure::Line(line) => self.path(&line.0),
            Figure::Polygon(_) => {
                self.number(figure.paths().count());
                figure.paths().for_each(|ring| self.path(ring));
            }
            Figure::Collection(_, members) => {
                self.number(members.len());
                members.iter().for_each(|member| self.figure(member, 0));
            }
        }
    }
}
