//! Shapes in two dimensions, with PostGIS's meanings: on a [`plane`], or on the [`globe`] in degrees.

pub mod globe;
pub mod plane;
mod text;
mod wkb;

pub use geo::Coord;
use geo::{LineString, Polygon};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Longitude and latitude on WGS 84.
pub const WGS84: i32 = 4326;
pub const MAX_SRID: i32 = 999_999;
/// Collections nest no deeper, so walking one by recursion is safe.
pub const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid geometry: {0}")]
    Invalid(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

pub const HIGHER_DIMENSIONS: Error = Error::Unsupported("geometry with Z or M coordinates");
const TOO_DEEP: Error = Error::Invalid("collections are nested too deeply");

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// With its number in WKB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Point = 1,
    LineString,
    Polygon,
    MultiPoint,
    MultiLineString,
    MultiPolygon,
    GeometryCollection,
}

impl Kind {
    pub const ALL: [Kind; 7] = {
        use Kind::*;
        [Point, LineString, Polygon, MultiPoint, MultiLineString, MultiPolygon, GeometryCollection]
    };

    pub fn numbered(number: u32) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| *kind as u32 == number)
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// The narrowest collection that can hold it.
    pub fn multiple(self) -> Kind {
        Kind::numbered(self as u32 + 3).unwrap_or(Kind::GeometryCollection)
    }
}

/// Its coordinates are finite. A line has two points or more, and a ring is closed and has four, unless it is empty.
#[derive(Clone, Debug, PartialEq)]
pub enum Figure {
    Point(Option<Coord>),
    Line(LineString),
    Polygon(Polygon),
    Collection(Kind, Vec<Figure>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// The spatial reference system. Zero is unknown.
    pub srid: i32,
    pub figure: Figure,
}

fn check_finite(points: &[Coord]) -> Result<()> {
    let are_finite = points.iter().all(|point| point.x.is_finite() && point.y.is_finite());
    are_finite.then_some(()).ok_or(Error::Invalid("a coordinate is not a finite number"))
}

impl Figure {
    pub fn point(point: Coord) -> Result<Figure> {
        check_finite(&[point]).map(|()| Figure::Point(Some(point)))
    }

    pub fn line(points: Vec<Coord>) -> Result<Figure> {
        check_finite(&points)?;
        (points.len() != 1).then_some(Figure::Line(LineString(points))).ok_or(Error::Invalid("a line needs two points"))
    }

    /// The first ring is the outer one.
    pub fn polygon(rings: Vec<Vec<Coord>>) -> Result<Figure> {
        for ring in &rings {
            check_finite(ring)?;
            if ring.len() < 4 || ring.first() != ring.last() {
                return Err(Error::Invalid("a ring needs four points, and must end where it begins"));
            }
        }
        let mut rings = rings.into_iter().map(LineString);
        Ok(Figure::Polygon(Polygon::new(rings.next().unwrap_or(LineString(Vec::new())), rings.collect())))
    }

    pub fn rectangle([min, max]: [Coord; 2]) -> Result<Figure> {
        Figure::polygon(vec![vec![min, (min.x, max.y).into(), max, (max.x, min.y).into(), min]])
    }

    pub fn collection(kind: Kind, members: Vec<Figure>) -> Result<Figure> {
        if kind != Kind::GeometryCollection && members.iter().any(|member| member.kind().multiple() != kind) {
            return Err(Error::Invalid("a collection has a member of another type"));
        }
        let collection = Figure::Collection(kind, members);
        (collection.depth() <= MAX_DEPTH).then_some(collection).ok_or(TOO_DEEP)
    }

    fn depth(&self) -> usize {
        self.members().map_or(0, |members| 1 + members.iter().map(Figure::depth).max().unwrap_or(0))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Figure::Point(_) => Kind::Point,
            Figure::Line(_) => Kind::LineString,
            Figure::Polygon(_) => Kind::Polygon,
            Figure::Collection(kind, _) => *kind,
        }
    }

    pub fn members(&self) -> Option<&[Figure]> {
        if let Figure::Collection(_, members) = self { Some(members) } else { None }
    }

    /// The points, lines and polygons in it that are not empty.
    pub fn parts(&self) -> Vec<&Figure> {
        match self.members() {
            Some(members) => members.iter().flat_map(Figure::parts).collect(),
            None => self.paths().next().map(|_| self).into_iter().collect(),
        }
    }

    /// The point, the line or the rings of what is not a collection.
    pub fn paths(&self) -> impl Iterator<Item = &[Coord]> {
        let (first, holes) = match self {
            Figure::Point(point) => (point.as_slice(), &[][..]),
            Figure::Line(line) => (&line.0[..], &[][..]),
            Figure::Polygon(polygon) => (&polygon.exterior().0[..], polygon.interiors()),
            Figure::Collection(..) => (&[][..], &[][..]),
        };
        [first].into_iter().filter(|path| !path.is_empty()).chain(holes.iter().map(|ring| &ring.0[..]))
    }

    pub fn points(&self) -> impl Iterator<Item = Coord> {
        self.parts().into_iter().flat_map(Figure::paths).flatten().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.members().map_or_else(|| self.paths().next().is_none(), |members| members.iter().all(Figure::is_empty))
    }

    /// 0 for points, 1 for lines and 2 for areas.
    pub fn dimension(&self) -> u32 {
        match self {
            Figure::Collection(Kind::GeometryCollection, members) => {
                members.iter().map(Figure::dimension).max().unwrap_or(0)
            }
            other => (other.kind() as u32 - 1) % 3,
        }
    }

    pub fn map_points(&self, change: &impl Fn(Coord) -> Coord) -> Result<Figure> {
        let mut paths = self.paths().map(|path| path.iter().copied().map(change).collect::<Vec<_>>());
        match self {
            Figure::Point(point) => point.map(change).map_or(Ok(Figure::Point(None)), Figure::point),
            Figure::Line(_) => Figure::line(paths.next().unwrap_or_default()),
            Figure::Polygon(_) => Figure::polygon(paths.collect()),
            Figure::Collection(kind, members) => Ok(Figure::Collection(
                *kind,
                members.iter().map(|member| member.map_points(change)).collect::<Result<_>>()?,
            )),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let members = self.members().into_iter().flatten().map(Figure::heap_bytes);
        size_of::<Figure>() + self.paths().map(size_of_val).chain(members).sum::<usize>()
    }
}

impl Serialize for Shape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_ewkb().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shape::from_ewkb(&Vec::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
