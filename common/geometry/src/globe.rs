//! Measures on the Earth, in metres. An edge is the shorter arc of a great circle, and a ring lies within a hemisphere.
//!
//! As in PostGIS, the nearest points of two figures are found on a sphere, and only then measured on the spheroid.

use std::ops::{Add, Mul, Sub};

use geo::{Distance, Geodesic, GeodesicArea, LineString, Point, Polygon};

use crate::{Coord, Error, Figure, Kind, Result, plane};

/// The mean radius of WGS 84.
pub const RADIUS: f64 = 6_371_008.771_415_059;
/// No distance on the spheroid is a smaller share of that on the sphere.
pub const LEAST_SPHEROID_SHARE: f64 = 0.99;
const EQUATOR_RADIUS: f64 = 6_378_137.0;
/// In radians, about a hundredth of a micrometre.
const TOUCHING: f64 = 2e-15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Model {
    Sphere,
    Spheroid,
}

/// From the centre of a sphere of radius 1.
#[derive(Clone, Copy)]
struct Vector([f64; 3]);

impl Add for Vector {
    type Output = Vector;

    fn add(self, other: Vector) -> Vector {
        Vector([0, 1, 2].map(|axis| self.0[axis] + other.0[axis]))
    }
}

impl Sub for Vector {
    type Output = Vector;

    fn sub(self, other: Vector) -> Vector {
        self + other * -1.0
    }
}

impl Mul<f64> for Vector {
    type Output = Vector;

    fn mul(self, factor: f64) -> Vector {
        Vector(self.0.map(|value| value * factor))
    }
}

impl Vector {
    fn of(point: &Coord) -> Vector {
        let ((sin_x, cos_x), (sin_y, cos_y)) = (point.x.to_radians().sin_cos(), point.y.to_radians().sin_cos());
        Vector([cos_y * cos_x, cos_y * sin_x, sin_y])
    }

    fn point(self) -> Coord {
        let [x, y, z] = self.0;
        (y.atan2(x).to_degrees(), z.atan2(x.hypot(y)).to_degrees()).into()
    }

    fn dot(self, other: Vector) -> f64 {
        (0..3).map(|axis| self.0[axis] * other.0[axis]).sum()
    }

    /// By way of the difference, which keeps the precision of vectors that are nearly equal.
    fn cross(self, other: Vector) -> Vector {
        let (a, b) = (self.0, (other - self).0);
        Vector([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
    }

    fn unit(self) -> Vector {
        self * self.dot(self).sqrt().recip()
    }

    fn angle(self, other: Vector) -> f64 {
        let normal = self.cross(other);
        normal.dot(normal).sqrt().atan2(self.dot(other))
    }

    /// The point of an edge that is nearest to this one.
    fn nearest_on(self, [from, to]: [Vector; 2]) -> Vector {
        let normal = from.cross(to).unit();
        let foot = (self - normal * self.dot(normal)).unit();
        match from.cross(foot).dot(normal) > 0.0 && foot.cross(to).dot(normal) > 0.0 {
            true => foot,
            false if self.angle(from) <= self.angle(to) => from,
            false => to,
        }
    }
}

fn edges_cross([a, b]: [Vector; 2], [c, d]: [Vector; 2]) -> bool {
    let (first, second) = (a.cross(b), c.cross(d));
    let sides = [first.dot(d - a), -first.dot(c - a), second.dot(a - c), -second.dot(b - c)];
    sides.iter().all(|side| *side > 0.0) || sides.iter().all(|side| *side < 0.0)
}

/// The middle of some points, and the cosine of the angle from it to the furthest.
fn cap(points: &[Vector]) -> (Vector, f64) {
    let middle = corners(points).map(Vector).into_iter().fold(Vector([0.0; 3]), Add::add).unit();
    let mean = points.iter().fold(Vector([0.0; 3]), |sum, point| sum + *point).unit();
    let cosine = |centre: Vector| points.iter().map(|point| point.dot(centre).max(-1.0)).fold(1.0, f64::min);
    if cosine(middle) > cosine(mean) { (middle, cosine(middle)) } else { (mean, cosine(mean)) }
}

fn corners(points: &[Vector]) -> [[f64; 3]; 2] {
    let edge =
        |pick: fn(f64, f64) -> f64| [0, 1, 2].map(|axis| points.iter().map(|at| at.0[axis]).fold(f64::NAN, pick));
    [edge(f64::min), edge(f64::max)]
}

/// One of [`Figure::parts`], ready to be measured against others.
pub struct Part {
    paths: Vec<Vec<Vector>>,
    /// For a polygon, the middle of a hemisphere that holds it.
    middle: Option<Vector>,
}

impl Part {
    pub fn new(part: &Figure) -> Result<Part> {
        let paths: Vec<Vec<_>> = part.paths().map(|path| path.iter().map(Vector::of).collect()).collect();
        if paths.iter().flat_map(|path| path.array_windows()).any(|[from, to]| from.dot(*to) < TOUCHING - 1.0) {
            return Err(Error::Invalid("an edge joins opposite points of the globe"));
        }
        match (part.kind() == Kind::Polygon).then(|| cap(&paths[0])) {
            Some((_, ..=0.0)) => Err(Error::Unsupported("a geography polygon that does not lie within a hemisphere")),
            cap => Ok(Part { paths, middle: cap.map(|cap| cap.0) }),
        }
    }

    /// A point is an edge of no length.
    fn edges(&self) -> impl Iterator<Item = [Vector; 2]> {
        let lone = self.paths.iter().filter(|path| path.len() == 1).map(|path| [path[0]; 2]);
        self.paths.iter().flat_map(|path| path.array_windows().copied()).chain(lone)
    }

    /// Seen from the centre of the Earth, the edges are straight lines on a plane that touches the middle.
    fn encloses(&self, point: Vector) -> bool {
        let Some(middle) = self.middle.filter(|middle| middle.dot(point) > 0.0) else { return false };
        let across = middle.cross(Vector(if middle.0[2].abs() < 0.5 { [0.0, 0.0, 1.0] } else { [1.0, 0.0, 0.0] }));
        let flat = |at: Vector| [across, middle.cross(across)].map(|axis| at.dot(axis) / at.dot(middle));
        let [x, y] = flat(point);
        let crosses =
            |[a, b]: &[[f64; 2]; 2]| (a[1] > y) != (b[1] > y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]);
        self.edges().map(|edge| edge.map(flat)).filter(crosses).count() % 2 == 1
    }

    /// `pace` is called between steps, and may end the work.
    pub fn distance<E>(&self, other: &Part, model: Model, pace: &dyn Fn() -> Result<(), E>) -> Result<f64, E> {
        if self.encloses(other.paths[0][0]) || other.encloses(self.paths[0][0]) {
            return Ok(0.0);
        }
        let mut nearest = (f64::INFINITY, [self.paths[0][0]; 2]);
        for (own, theirs) in self.edges().flat_map(|own| other.edges().map(move |theirs| (own, theirs))) {
            pace()?;
            for [a, b] in own
                .map(|end| [end, end.nearest_on(theirs)])
                .into_iter()
                .chain(theirs.map(|end| [end.nearest_on(own), end]))
            {
                if a.angle(b) < nearest.0 {
                    nearest = (a.angle(b), [a, b]);
                }
            }
            if nearest.0 < TOUCHING || edges_cross(own, theirs) {
                return Ok(0.0);
            }
        }
        Ok(between(nearest.1.map(Vector::point), model))
    }
}

pub fn between([from, to]: [Coord; 2], model: Model) -> f64 {
    match model {
        Model::Sphere => RADIUS * Vector::of(&from).angle(Vector::of(&to)),
        Model::Spheroid => Geodesic.distance(Point(from), Point(to)),
    }
}

/// Of its lines, or with `Kind::Polygon` of its rings.
pub fn length(figure: &Figure, of: Kind, model: Model) -> f64 {
    plane::edges(figure, of).fold(0.0, |sum, edge| sum + between(edge, model))
}

pub fn area(figure: &Figure, model: Model) -> f64 {
    let ring_area = |ring: &[Coord]| match model {
        Model::Spheroid => Polygon::new(LineString(ring.to_vec()), Vec::new()).geodesic_area_signed().abs(),
        Model::Sphere => {
            let first = Vector::of(&ring[0]);
            let excess = |[b, c]: [Vector; 2]| {
                2.0 * first.cross(b).dot(c - first).atan2(1.0 + first.dot(b) + b.dot(c) + c.dot(first))
            };
            ring.array_windows().map(|edge| excess(edge.each_ref().map(Vector::of))).sum::<f64>().abs()
                * RADIUS
                * RADIUS
        }
    };
    let polygons = figure.parts().into_iter().filter(|part| part.kind() == Kind::Polygon);
    polygons.fold(0.0, |sum, polygon| sum + polygon.paths().map(ring_area).reduce(Sub::sub).unwrap_or(0.0))
}

/// The corners of a box in space that holds the figure, with the Earth's radius as the unit.
pub fn bounds(figure: &Figure) -> Option<[[f64; 3]; 2]> {
    let mut extremes = Vec::new();
    for part in figure.parts() {
        let points: Vec<Vector> = part.paths().flatten().map(Vector::of).collect();
        // The surface between the points rises above them by no more than this.
        let bulge = Some(cap(&points).1).filter(|cosine| *cosine > 0.0).map_or(2.0, |cosine| 1.0 - cosine) + 1e-12;
        let [min, max] = corners(&points);
        extremes.extend([Vector(min.map(|edge| edge - bulge)), Vector(max.map(|edge| edge + bulge))]);
    }
    (!extremes.is_empty()).then(|| corners(&extremes))
}

/// Brings a longitude within 180 degrees, and reflects a latitude that has passed a pole.
pub fn wrap(point: Coord) -> Coord {
    let around =
        |degrees: f64| if degrees.abs() <= 180.0 { degrees } else { (degrees + 180.0).rem_euclid(360.0) - 180.0 };
    let y = around(point.y);
    (around(point.x), if y.abs() > 90.0 { 180.0_f64.copysign(y) - y } else { y }).into()
}

/// To the projection of web maps, which has no place for a pole.
pub fn to_mercator(point: Coord) -> Coord {
    let y = if point.y.abs() < 90.0 { point.y.to_radians().tan().asinh() } else { f64::INFINITY };
    (EQUATOR_RADIUS * wrap(point).x.to_radians(), EQUATOR_RADIUS * y).into()
}

pub fn from_mercator(point: Coord) -> Coord {
    wrap(((point.x / EQUATOR_RADIUS).to_degrees(), (point.y / EQUATOR_RADIUS).sinh().atan().to_degrees()).into())
}
