//! Measures and relations on a plane.

use geo::coordinate_position::CoordPos;
use geo::relate::IntersectionMatrix;
use geo::{
    Area, Centroid, CoordinatePosition, Distance, Euclidean, Geometry, GeometryCollection, Intersects, Length,
    MultiLineString, MultiPoint, MultiPolygon, Point, Relate, Validation,
};

use crate::{Coord, Error, Figure, Kind, Result};

/// Evaluates an expression with a name bound to the library's form of a part.
macro_rules! with_part {
    ($part:expr, |$name:ident| $body:expr) => {
        match $part {
            Figure::Point(point) => {
                let $name = &Point(point.expect("a part is not empty"));
                $body
            }
            Figure::Line($name) => $body,
            Figure::Polygon($name) => $body,
            Figure::Collection(..) => unreachable!("a part is no collection"),
        }
    };
}

/// With parts of one dimension together, which is how their relations are defined.
fn whole(figure: &Figure) -> Geometry {
    let (mut points, mut lines, mut polygons) = (Vec::new(), Vec::new(), Vec::new());
    for part in figure.parts() {
        match part {
            Figure::Point(point) => points.extend(point.map(Point)),
            Figure::Line(line) => lines.push(line.clone()),
            Figure::Polygon(polygon) => polygons.push(polygon.clone()),
            Figure::Collection(..) => {}
        }
    }
    let groups = [
        (!points.is_empty()).then(|| MultiPoint(points).into()),
        (!lines.is_empty()).then(|| MultiLineString(lines).into()),
        (!polygons.is_empty()).then(|| MultiPolygon(polygons).into()),
    ];
    match <[Geometry; 1]>::try_from(groups.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(groups) => Geometry::GeometryCollection(GeometryCollection(groups)),
    }
}

/// The lowest and the highest corner.
pub fn bounds(figure: &Figure) -> Option<[Coord; 2]> {
    let widen = |[min, max]: [Coord; 2], [at, _]: [Coord; 2]| {
        [(min.x.min(at.x), min.y.min(at.y)).into(), (max.x.max(at.x), max.y.max(at.y)).into()]
    };
    figure.points().map(|point| [point; 2]).reduce(widen)
}

pub fn area(figure: &Figure) -> f64 {
    figure.parts().into_iter().fold(0.0, |sum, part| sum + with_part!(part, |part| part.unsigned_area()))
}

/// Of its lines, or with `Kind::Polygon` of its rings.
pub fn length(figure: &Figure, of: Kind) -> f64 {
    edges(figure, of).fold(0.0, |sum, [from, to]| sum + Euclidean.length(&geo::Line::new(from, to)))
}

pub(crate) fn edges(figure: &Figure, of: Kind) -> impl Iterator<Item = [Coord; 2]> {
    let paths = figure.parts().into_iter().filter(move |part| part.kind() == of).flat_map(Figure::paths);
    paths.flat_map(|path| path.array_windows().copied())
}

pub fn centroid(figure: &Figure) -> Option<Coord> {
    whole(figure).centroid().map(|point| point.0)
}

pub fn is_valid(figure: &Figure) -> bool {
    match figure {
        Figure::Collection(Kind::GeometryCollection, members) => members.iter().all(is_valid),
        _ => whole(figure).is_valid(),
    }
}

/// Between two of [`Figure::parts`].
pub fn part_distance(a: &Figure, b: &Figure) -> f64 {
    with_part!(a, |a| with_part!(b, |b| Euclidean.distance(a, b)))
}

pub fn parts_intersect(a: &Figure, b: &Figure) -> bool {
    with_part!(a, |a| with_part!(b, |b| a.intersects(b)))
}

/// Whether a point is inside a polygon, or else on its edge. `None` if they are of other types.
pub fn holds_point(area: &Figure, point: &Figure, counts_edge: bool) -> Option<bool> {
    let (Kind::Polygon | Kind::MultiPolygon, Figure::Point(Some(point))) = (area.kind(), point) else { return None };
    let mut positions = area.parts().into_iter().map(|part| with_part!(part, |part| part.coordinate_position(point)));
    Some(positions.any(|position| position == CoordPos::Inside || counts_edge && position == CoordPos::OnBoundary))
}

/// How the interiors, boundaries and exteriors of two figures meet.
pub struct Relation(IntersectionMatrix);

impl Relation {
    /// The library takes the members of a collection to be apart, which those of a mixed one need not be.
    pub fn new(a: &Figure, b: &Figure) -> Result<Relation> {
        if [a, b].iter().any(|figure| figure.kind() == Kind::GeometryCollection && figure.parts().len() > 1) {
            return Err(Error::Unsupported("this relation of a geometry collection"));
        }
        Ok(Relation(whole(a).relate(&whole(b))))
    }

    /// A pattern of the DE-9IM model, such as `T*F**FFF*`.
    pub fn matches(&self, pattern: &str) -> Result<bool> {
        self.0.matches(pattern).map_err(|_| Error::Invalid("a pattern has nine of T, F, *, 0, 1 and 2"))
    }

    pub fn text(&self) -> String {
        let places = [CoordPos::Inside, CoordPos::OnBoundary, CoordPos::Outside];
        let pairs = places.into_iter().flat_map(|a| places.map(|b| self.0.get(a, b)));
        pairs.map(|dimensions| ['F', '0', '1', '2'][dimensions as usize]).collect()
    }
}

impl std::ops::Deref for Relation {
    type Target = IntersectionMatrix;

    fn deref(&self) -> &IntersectionMatrix {
        &self.0
    }
}
