//! Well-known text, and GeoJSON as it is written. Both come out as PostGIS prints them.

use wkt::Wkt;
use wkt::types::{self, Dimension};

use crate::{Coord, Error, Figure, HIGHER_DIMENSIONS, Kind, MAX_DEPTH, MAX_SRID, Result, Shape, TOO_DEEP};

impl Shape {
    /// WKT, which may begin with `SRID=4326;`.
    pub fn from_ewkt(text: &str) -> Result<Shape> {
        let (srid, text) = match text.split_once(';') {
            Some((head, rest)) => {
                let number = head.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("srid"));
                let srid = number.and_then(|(_, number)| number.trim().parse().ok()).filter(|srid| *srid <= MAX_SRID);
                (srid.ok_or(Error::Invalid("expected SRID=number before the semicolon"))?, rest.trim())
            }
            None => (0, text.trim()),
        };
        check_parentheses(text)?;
        let is_long = |point: &str| point.split_whitespace().filter(|word| word.parse::<f64>().is_ok()).count() > 2;
        let refusal =
            |cause| if text.split(['(', ',', ')']).any(is_long) { HIGHER_DIMENSIONS } else { Error::Invalid(cause) };
        Ok(Shape { srid: srid.max(0), figure: convert(&text.parse().map_err(refusal)?)? })
    }
}

/// The parser recurses without a limit, and ignores whatever follows a whole shape.
fn check_parentheses(text: &str) -> Result<()> {
    let (mut depth, trailing) = (0_usize, Error::Invalid("there is more after the end of the WKT"));
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'(' if depth > MAX_DEPTH + 2 => return Err(TOO_DEEP),
            b'(' => depth += 1,
            b')' if depth <= 1 && at + 1 < text.len() => return Err(trailing),
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let head = text.split('(').next().unwrap_or_default().to_ascii_uppercase();
    if head.contains("EMPTY") && head.find("EMPTY") != text.len().checked_sub("EMPTY".len()) {
        Err(trailing)
    } else {
        Ok(())
    }
}

fn convert(wkt: &Wkt<f64>) -> Result<Figure> {
    let coord = |coord: &types::Coord| {
        coord.z.or(coord.m).map_or(Ok(Coord { x: coord.x, y: coord.y }), |_| Err(HIGHER_DIMENSIONS))
    };
    let path = |line: &types::LineString| line.coords().iter().map(coord).collect::<Result<Vec<_>>>();
    let point =
        |point: &types::Point| point.coord().map_or(Ok(Figure::Point(None)), |only| Figure::point(coord(only)?));
    let line = |line: &types::LineString| Figure::line(path(line)?);
    let polygon = |polygon: &types::Polygon| Figure::polygon(polygon.rings().iter().map(path).collect::<Result<_>>()?);
    let (kind, members): (_, Result<_>) = match wkt {
        _ if wkt.dimension() != Dimension::XY => return Err(HIGHER_DIMENSIONS),
        Wkt::Point(only) => return point(only),
        Wkt::LineString(only) => return line(only),
        Wkt::Polygon(only) => return polygon(only),
        Wkt::MultiPoint(all) => (Kind::MultiPoint, all.points().iter().map(point).collect()),
        Wkt::MultiLineString(all) => (Kind::MultiLineString, all.line_strings().iter().map(line).collect()),
        Wkt::MultiPolygon(all) => (Kind::MultiPolygon, all.polygons().iter().map(polygon).collect()),
        Wkt::GeometryCollection(all) => (Kind::GeometryCollection, all.geometries().iter().map(convert).collect()),
    };
    Figure::collection(kind, members?)
}

/// The shortest text that reads back, unless that has more than so many decimals.
fn number(value: f64, decimals: usize) -> String {
    let is_plain = value == 0.0 || value.abs() > 1e-8 && value.abs() < 1e15;
    let [shortest, rounded] = match is_plain {
        true => [format!("{value}"), format!("{value:.decimals$}")],
        false => [format!("{value:e}"), format!("{value:.decimals$e}")],
    };
    let text = if shortest.len() <= rounded.len() { shortest } else { rounded };
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, ""));
    match if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits } {
        "-0" => "0".to_owned(),
        digits if is_plain => digits.to_owned(),
        digits => format!("{digits}e{}{exponent}", if exponent.starts_with('-') { "" } else { "+" }),
    }
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

impl Figure {
    /// The extended form has no parentheses around the points of a multipoint.
    pub fn to_wkt(&self, decimals: usize, is_extended: bool) -> String {
        let body = self.wkt_body(decimals, is_extended);
        format!("{}{}{body}", self.kind().name().to_uppercase(), if body.starts_with('(') { "" } else { " " })
    }

    fn wkt_body(&self, decimals: usize, is_extended: bool) -> String {
        let point = |point: &Coord| format!("{} {}", number(point.x, decimals), number(point.y, decimals));
        let paths = self.paths().map(|path| joined(path.iter().map(point)));
        let inside = match self {
            Figure::Point(_) | Figure::Line(_) => joined(paths),
            Figure::Polygon(_) => joined(paths.map(|ring| format!("({ring})"))),
            Figure::Collection(kind, members) => joined(members.iter().map(|member| match (kind, member) {
                (Kind::GeometryCollection, _) => member.to_wkt(decimals, is_extended),
                (_, Figure::Point(Some(only))) if is_extended => point(only),
                _ => member.wkt_body(decimals, is_extended),
            })),
        };
        if inside.is_empty() { "EMPTY".to_owned() } else { format!("({inside})") }
    }

    /// `members` are more members of the object, each with its comma.
    pub fn to_geojson(&self, decimals: usize, members: &str) -> String {
        let contents = match self {
            Figure::Collection(Kind::GeometryCollection, all) => {
                format!("\"geometries\":[{}]", joined(all.iter().map(|member| member.to_geojson(decimals, ""))))
            }
            _ => format!("\"coordinates\":{}", self.coordinates(decimals)),
        };
        format!("{{\"type\":\"{}\",{members}{contents}}}", self.kind().name())
    }

    fn coordinates(&self, decimals: usize) -> String {
        let pair = |point: &Coord| format!("{},{}", number(point.x, decimals), number(point.y, decimals));
        let paths = self.paths().map(|path| joined(path.iter().map(|point| format!("[{}]", pair(point)))));
        let inside = match self {
            Figure::Point(point) => joined(point.iter().map(pair)),
            Figure::Line(_) => joined(paths),
            Figure::Polygon(_) => joined(paths.map(|ring| format!("[{ring}]"))),
            Figure::Collection(_, members) => joined(members.iter().map(|member| member.coordinates(decimals))),
        };
        format!("[{inside}]")
    }
}
