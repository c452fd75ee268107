//! PostGIS's `geometry` and `geography` as SQL types: their input, and modifiers such as `(Point, 4326)`.
//!
//! Both hold a [`Shape`]. That of a `geography` is on WGS 84, with its coordinates in range.

use tarn_geometry::{Coord, Figure, HIGHER_DIMENSIONS, Kind, MAX_DEPTH, MAX_SRID, Shape, WGS84, globe};

use crate::{Env, Error, Json, Oid, Result, Value, oid};

pub const EXTENSION: &str = "postgis";

/// The word for any kind, in a modifier.
const ANY_KIND: &str = "Geometry";

impl From<tarn_geometry::Error> for Error {
    fn from(error: tarn_geometry::Error) -> Error {
        match error {
            tarn_geometry::Error::Invalid(_) => err!(INVALID_PARAMETER_VALUE, "{error}"),
            tarn_geometry::Error::Unsupported(_) => err!(FEATURE_NOT_SUPPORTED, "{error}"),
        }
    }
}

/// WKB in hexadecimal, WKT or GeoJSON.
pub(crate) fn parse(text: &str) -> Result<Shape> {
    match crate::io::trim(text) {
        json if json.starts_with('{') => from_geojson(&Json::parse(json)?, 0),
        digits if digits.starts_with('0') => {
            Ok(Shape::from_ewkb(&hex::decode(digits).map_err(|_| invalid("the WKB is not hexadecimal"))?)?)
        }
        text => Ok(Shape::from_ewkt(text)?),
    }
}

fn invalid(reason: &'static str) -> Error {
    tarn_geometry::Error::Invalid(reason).into()
}

/// A shape as a value of either type.
pub(crate) fn typed(shape: Shape, ty: Oid, env: &dyn Env) -> Result<Value> {
    if ty != oid::GEOGRAPHY {
        return Ok(shape.into());
    }
    check_on_globe(shape.srid)?;
    let figure = shape.figure.map_points(&globe::wrap)?;
    if figure != shape.figure {
        env.notify(err!(
            SUCCESSFUL_COMPLETION,
            "Coordinate values were coerced into range [-180 -90, 180 90] for GEOGRAPHY"
        ));
    }
    Ok(Shape { srid: WGS84, figure }.into())
}

fn check_on_globe(srid: i32) -> Result<()> {
    if matches!(srid, 0 | WGS84) { Ok(()) } else { Err(Error::unsupported(format_args!("geography with SRID {srid}"))) }
}

pub(crate) fn srid(number: i64) -> Result<i32> {
    if number <= MAX_SRID.into() { Ok(number.max(0) as i32) } else { Err(invalid("the SRID is too large")) }
}

/// It has the SRID that its `crs` names, if it has one.
pub(crate) fn from_geojson(object: &Json, default_srid: i32) -> Result<Shape> {
    let srid = match object.get("crs").and_then(|crs| crs.get("properties")?.get("name")) {
        Some(Json::String(name)) if name.ends_with("CRS84") => WGS84,
        Some(Json::String(name)) if let Some(Ok(number)) = name.rsplit(':').next().map(str::parse) => srid(number)?,
        Some(_) => return Err(invalid("the GeoJSON names an unknown reference system")),
        None => default_srid,
    };
    Ok(Shape { srid, figure: figure_of(object, 0)? })
}

fn figure_of(object: &Json, depth: usize) -> Result<Figure> {
    let is_named =
        |kind: &Kind| matches!(object.get("type"), Some(Json::String(name)) if name.eq_ignore_ascii_case(&kind.name()));
    let member = |name| object.get(name).ok_or_else(|| invalid("the GeoJSON has no coordinates"));
    match Kind::ALL.into_iter().find(is_named) {
        Some(_) if depth > MAX_DEPTH => Err(invalid("collections are nested too deeply")),
        Some(kind @ Kind::GeometryCollection) => {
            Ok(Figure::collection(kind, each(member("geometries")?, |inner| figure_of(inner, depth + 1))?)?)
        }
        Some(kind) => from_coordinates(kind, member("coordinates")?),
        None => Err(invalid("the GeoJSON's type is not that of a geometry")),
    }
}

fn each<T>(list: &Json, read: impl Fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    if let Json::Array(items) = list {
        items.iter().map(read).collect()
    } else {
        Err(invalid("the GeoJSON lacks an array"))
    }
}

fn from_coordinates(kind: Kind, coordinates: &Json) -> Result<Figure> {
    let number = |json: &Json| match json {
        Json::Number(number) => crate::io::number::parse_float(&number.to_string(), "double precision"),
        _ => Err(invalid("a coordinate is not a number")),
    };
    let point = |json: &Json| match each(json, number)?[..] {
        [x, y] => Ok(Coord { x, y }),
        [] | [_] => Err(invalid("a position needs two coordinates")),
        _ => Err(HIGHER_DIMENSIONS.into()),
    };
    Ok(match kind {
        Kind::Point if coordinates.is_empty_array() => Figure::Point(None),
        Kind::Point => Figure::point(point(coordinates)?)?,
        Kind::LineString => Figure::line(each(coordinates, point)?)?,
        Kind::Polygon => Figure::polygon(each(coordinates, |ring| each(ring, point))?)?,
        _ => {
            let single = Kind::numbered(kind as u32 - 3).expect("it is a collection");
            Figure::collection(kind, each(coordinates, |member| from_coordinates(single, member))?)?
        }
    })
}

/// The number of a modifier's first word.
pub(crate) fn kind_number(word: &str) -> Result<i32> {
    let names = || [ANY_KIND.to_owned()].into_iter().chain(Kind::ALL.map(Kind::name));
    let find = |word: &str| names().position(|name| name.eq_ignore_ascii_case(word));
    match find(word) {
        Some(number) => Ok(number as i32),
        None if find(word.trim_end_matches(['z', 'Z', 'm', 'M'])).is_some() => Err(HIGHER_DIMENSIONS.into()),
        None => bail!(INVALID_PARAMETER_VALUE, "Invalid geometry type modifier: {word}"),
    }
}

pub(crate) fn modifier(ty: Oid, kind: i32, number: i32) -> Result<i32> {
    let srid = if ty == oid::GEOGRAPHY { check_on_globe(number.max(0)).map(|()| WGS84) } else { srid(number.into()) };
    Ok(srid? << 8 | kind << 2)
}

fn kind_and_srid(modifier: i32) -> (Option<Kind>, i32) {
    (Kind::numbered(modifier as u32 >> 2 & 63), modifier >> 8)
}

pub(crate) fn format_modifier(modifier: i32) -> String {
    match kind_and_srid(modifier) {
        (None, 0) => String::new(),
        (Some(kind), 0) => format!("({})", kind.name()),
        (kind, srid) => format!("({},{srid})", kind.map_or(ANY_KIND.to_owned(), Kind::name)),
    }
}

/// A shape without an SRID takes the column's, and a single one becomes a collection if the column is for those.
pub(crate) fn fit(shape: &Shape, modifier: i32) -> Result<Shape> {
    let (kind, srid) = kind_and_srid(modifier);
    if srid != 0 && shape.srid != 0 && srid != shape.srid {
        bail!(INVALID_PARAMETER_VALUE, "Geometry SRID ({}) does not match column SRID ({srid})", shape.srid);
    }
    let figure = match (shape.figure.kind(), kind) {
        (own, Some(wanted)) if own != wanted && own.multiple() != wanted => {
            bail!(INVALID_PARAMETER_VALUE, "Geometry type ({own:?}) does not match column type ({wanted:?})")
        }
        (own, Some(wanted)) if own != wanted => multiple(&shape.figure),
        _ => shape.figure.clone(),
    };
    Ok(Shape { srid: srid.max(shape.srid), figure })
}

pub(crate) fn multiple(figure: &Figure) -> Figure {
    match figure {
        Figure::Collection(..) => figure.clone(),
        single => Figure::Collection(single.kind().multiple(), single.parts().into_iter().cloned().collect()),
    }
}
