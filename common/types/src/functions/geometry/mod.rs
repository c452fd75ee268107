//! The functions of PostGIS. Those here make shapes, print them and take them apart.
//!
//! Where PostGIS takes `text` in place of a `geometry`, so that a bare literal is not ambiguous, so does Tarn.

mod measures;

use std::sync::Arc;

use tarn_geometry::{Coord, Figure, Kind, Shape, WGS84, globe, plane};

use crate::CastContext::{Assignment, Explicit, Implicit};
use crate::geometry::{self, EXTENSION, srid, typed};
use crate::{Accumulator, Body, Call, Error, Json, Registry, Result, Value, oid};

const BOTH: &[&str] = &["geometry", "geography"];
const WEB_MERCATOR: i32 = 3857;
const WKT_DECIMALS: i64 = 15;
/// The options of `ST_AsGeoJSON`.
const SHORT_CRS: i64 = 2;
const SHORT_CRS_UNLESS_WGS84: i64 = 8;

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    readers(registry);
    writers(registry);
    constructors(registry);
    accessors(registry);
    measures::declare(registry);
    registry.since(first).extension(EXTENSION);
}

fn shape(value: &Value) -> Result<Arc<Shape>> {
    if let Value::Geometry(shape) = value { Ok(shape.clone()) } else { geometry::parse(value.as_str()).map(Arc::new) }
}

fn figure(value: &Value) -> &Figure {
    &value.as_shape().figure
}

/// A figure in the reference system of an argument.
fn like(argument: &Value, figure: Figure) -> Value {
    Shape { srid: argument.as_shape().srid, figure }.into()
}

fn common_srid<'s>(shapes: impl IntoIterator<Item = &'s Shape>) -> Result<i32> {
    let mut srids = shapes.into_iter().map(|shape| shape.srid);
    let first = srids.next().unwrap_or(0);
    match srids.find(|srid| *srid != first) {
        Some(other) => bail!(INVALID_PARAMETER_VALUE, "Operation on mixed SRID geometries: {first} and {other}"),
        None => Ok(first),
    }
}

fn readers(registry: &mut Registry) {
    /// An argument after the first is the SRID.
    fn read(call: &Call, args: &[Value]) -> Result<Value> {
        let mut shape = match &args[0] {
            Value::Bytea(bytes) => Shape::from_ewkb(bytes)?,
            other => Arc::unwrap_or_clone(shape(other)?),
        };
        shape.srid = args.get(1).map_or(Ok(shape.srid), |number| srid(number.as_int()))?;
        typed(shape, call.result.oid, call.env)
    }
    for (names, from) in [(&["st_geomfromtext", "st_geometryfromtext"][..], "text"), (&["st_geomfromwkb"], "bytea")] {
        registry.define_for(names, &format!("$({from}) -> geometry; $({from}, int4) -> geometry"), read);
    }
    registry.define("st_geomfromewkt(text) -> geometry; st_geomfromewkb(bytea) -> geometry", read);
    registry.define_for(
        &["st_geogfromtext(text)", "st_geographyfromtext(text)", "st_geogfromwkb(bytea)"],
        "$ -> geography",
        read,
    );
    registry.define_for(BOTH, "st_setsrid($, int4) -> $", read);
    for (from, to, context) in [
        ("text", "geometry", Implicit),
        ("bytea", "geometry", Implicit),
        ("bytea", "geography", Implicit),
        ("geometry", "geography", Implicit),
        ("geography", "geometry", Explicit),
    ] {
        registry.cast_with(from, to, context, Body::Scalar(read));
    }
    registry.define_for(&["text", "json", "jsonb"], "st_geomfromgeojson($) -> geometry", |_, args| {
        let document = if let Value::Jsonb(document) = &args[0] { document } else { &Json::parse(args[0].as_str())? };
        geometry::from_geojson(document, WGS84).map(Value::from)
    });
}

fn writers(registry: &mut Registry) {
    fn decimals(args: &[Value], default: i64) -> usize {
        args.get(1).map_or(default, Value::as_int).clamp(0, 30) as usize
    }
    fn binary(args: &[Value], srid: i32) -> Result<Value> {
        Ok(figure(&args[0])
            .to_wkb(srid, args.get(1).is_some_and(|order| order.as_str().eq_ignore_ascii_case("xdr")))
            .into())
    }
    fn geojson(call: &Call, args: &[Value]) -> Result<Value> {
        let Shape { srid, figure } = &*shape(&args[0])?;
        let names_system = match args.get(2).map_or(SHORT_CRS_UNLESS_WGS84, Value::as_int) {
            0 => false,
            SHORT_CRS => *srid != 0,
            SHORT_CRS_UNLESS_WGS84 if call.result.oid != oid::TEXT => *srid != 0,
            SHORT_CRS_UNLESS_WGS84 => !matches!(*srid, 0 | WGS84),
            other => return Err(Error::unsupported(format_args!("option {other} of ST_AsGeoJSON"))),
        };
        let system = names_system.then(|| format!(r#""crs":{{"type":"name","properties":{{"name":"EPSG:{srid}"}}}},"#));
        let text = figure.to_geojson(decimals(args, WKT_DECIMALS), &system.unwrap_or_default());
        if call.result.oid == oid::JSONB { Json::parse(&text).map(Value::from) } else { Ok(text.into()) }
    }
    let overloads = ["geometry", "geography", "text", "geometry, int4", "geography, int4"];
    registry.define_for(&overloads, "st_astext($) -> text", |_, args| {
        Ok(shape(&args[0])?.figure.to_wkt(decimals(args, WKT_DECIMALS), false).into())
    });
    registry.define_for(&overloads, "st_asewkt($) -> text", |_, args| {
        let Shape { srid, figure } = &*shape(&args[0])?;
        let text = figure.to_wkt(decimals(args, WKT_DECIMALS), true);
        Ok(if *srid == 0 { text } else { format!("SRID={srid};{text}") }.into())
    });
    let with_options = "st_asgeojson(geom $, maxdecimaldigits int4 = 9, options int4 = 8) -> text";
    registry.define_for(&["geometry", "geography", "text"], with_options, geojson);
    registry.cast_with("geometry", "json", Explicit, Body::Scalar(geojson));
    registry.cast_with("geometry", "jsonb", Explicit, Body::Scalar(geojson));
    registry.define_for(BOTH, "st_asbinary($) -> bytea; st_asbinary($, text) -> bytea", |_, args| binary(args, 0));
    let extended = Body::Scalar(|_, args| binary(args, args[0].as_shape().srid));
    registry.declare_for(&["geometry", "geometry, text"], "st_asewkb($) -> bytea", extended);
    BOTH.iter().for_each(|from| _ = registry.cast_with(from, "bytea", Assignment, extended));
}

fn constructors(registry: &mut Registry) {
    fn corner(args: &[Value]) -> Coord {
        (args[0].as_float(), args[1].as_float()).into()
    }
    let points = ["st_point(float8, float8)", "st_point(float8, float8, srid int4)", "st_makepoint(float8, float8)"];
    registry.define_for(&points, "$ -> geometry", |_, args| {
        Ok(Shape { srid: srid(args.get(2).map_or(0, Value::as_int))?, figure: Figure::point(corner(args))? }.into())
    });
    registry.define("st_makeenvelope(float8, float8, float8, float8, int4 = 0) -> geometry", |_, args| {
        Ok(Shape { srid: srid(args[4].as_int())?, figure: Figure::rectangle([corner(args), corner(&args[2..])])? }
            .into())
    });
    registry.define("st_makepolygon(geometry) -> geometry", |_, args| match figure(&args[0]) {
        Figure::Line(ring) => Ok(like(&args[0], Figure::polygon(vec![ring.0.clone()])?)),
        _ => bail!(INVALID_PARAMETER_VALUE, "the shell of a polygon must be a line"),
    });
    for (name, body, aggregate) in [
        (
            "st_makeline",
            Body::Scalar(|_, args| gather(args, line)),
            Body::Aggregate(|_| Box::new(Gather(Vec::new(), line))),
        ),
        (
            "st_collect",
            Body::Scalar(|_, args| gather(args, collect)),
            Body::Aggregate(|_| Box::new(Gather(Vec::new(), collect))),
        ),
    ] {
        registry.declare_for(&[name], "$(geometry, geometry) -> geometry; $(geometry[]) -> geometry", body);
        registry.declare_for(&[name], "$(geometry) -> geometry", aggregate);
    }
    registry
        .define("st_multi(geometry) -> geometry", |_, args| Ok(like(&args[0], geometry::multiple(figure(&args[0])))));
    registry.define("st_envelope(geometry) -> geometry", |_, args| match plane::bounds(figure(&args[0])) {
        None => Ok(args[0].clone()),
        Some([min, max]) if min == max => Ok(like(&args[0], Figure::point(min)?)),
        Some([min, max]) if min.x == max.x || min.y == max.y => Ok(like(&args[0], Figure::line(vec![min, max])?)),
        Some(corners) => Ok(like(&args[0], Figure::rectangle(corners)?)),
    });
    registry.define("st_expand(geometry, float8) -> geometry", |_, args| {
        let Some([min, max]) = plane::bounds(figure(&args[0])) else { return Ok(args[0].clone()) };
        let margin = Coord::from([args[1].as_float(); 2]);
        Ok(like(&args[0], Figure::rectangle([min - margin, max + margin])?))
    });
    registry.define("st_centroid(geometry) -> geometry", |_, args| {
        Ok(like(&args[0], plane::centroid(figure(&args[0])).map_or(Ok(Figure::Point(None)), Figure::point)?))
    });
    registry.define("st_transform(geometry, int4) -> geometry", |_, args| {
        let (from, to) = (args[0].as_shape().srid, srid(args[1].as_int())?);
        let project = match (from, to) {
            (0, _) | (_, 0) => bail!(INVALID_PARAMETER_VALUE, "ST_Transform: a geometry has unknown (0) SRID"),
            _ if from == to => return Ok(args[0].clone()),
            (WGS84, WEB_MERCATOR) => globe::to_mercator,
            (WEB_MERCATOR, WGS84) => globe::from_mercator,
            _ => return Err(Error::unsupported(format_args!("ST_Transform from SRID {from} to {to}"))),
        };
        Ok(Shape { srid: to, figure: figure(&args[0]).map_points(&project)? }.into())
    });
}

type Join = fn(Vec<&Figure>) -> Result<Figure>;

/// Joins the arguments, or the elements of an array.
fn gather(args: &[Value], join: Join) -> Result<Value> {
    let values = if let [Value::Array(array)] = args { &array.elements } else { args };
    let shapes: Vec<&Shape> = values.iter().filter_map(Value::non_null).map(Value::as_shape).collect();
    let (srid, figures) = (common_srid(shapes.iter().copied())?, shapes.iter().map(|shape| &shape.figure).collect());
    Ok(if shapes.is_empty() { Value::Null } else { Shape { srid, figure: join(figures)? }.into() })
}

fn line(figures: Vec<&Figure>) -> Result<Figure> {
    let mut points = Vec::new();
    for part in figures.into_iter().flat_map(Figure::parts) {
        if part.kind() == Kind::Polygon {
            bail!(INVALID_PARAMETER_VALUE, "a line can be made only of points and lines");
        }
        let continues = part.kind() == Kind::LineString && part.points().next() == points.last().copied();
        points.extend(part.points().skip(continues.into()));
    }
    Ok(Figure::line(points)?)
}

fn collect(figures: Vec<&Figure>) -> Result<Figure> {
    let is_uniform = figures.iter().all(|figure| figure.kind() == figures[0].kind());
    let kind = if is_uniform { figures[0].kind().multiple() } else { Kind::GeometryCollection };
    Ok(Figure::collection(kind, figures.into_iter().cloned().collect())?)
}

struct Gather(Vec<Value>, Join);

impl Accumulator for Gather {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        self.0.push(args[0].clone());
        crate::error::check_size(self.heap_bytes())
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        gather(&self.0, self.1)
    }

    /// Takes the first to be typical.
    fn heap_bytes(&self) -> usize {
        self.0.len() * (size_of::<Value>() + self.0.first().map_or(0, Value::heap_bytes))
    }
}

fn accessors(registry: &mut Registry) {
    fn point(value: &Value) -> Result<Option<Coord>> {
        if let Figure::Point(point) = figure(value) {
            Ok(*point)
        } else {
            bail!(INVALID_PARAMETER_VALUE, "the argument must be a point")
        }
    }
    fn edge(args: &[Value], pick: fn([Coord; 2]) -> f64) -> Result<Value> {
        Ok(plane::bounds(figure(&args[0])).map(pick).into())
    }
    fn vertex(value: &Value, number: i64) -> Result<Value> {
        let Figure::Line(line) = figure(value) else { return Ok(Value::Null) };
        let position = usize::try_from(if number < 0 { line.0.len() as i64 + number } else { number - 1 });
        Ok(position
            .ok()
            .and_then(|position| line.0.get(position))
            .map(|at| like(value, Figure::Point(Some(*at))))
            .into())
    }
    fn members(value: &Value) -> &[Figure] {
        let whole = figure(value);
        if whole.is_empty() { &[] } else { whole.members().unwrap_or(std::slice::from_ref(whole)) }
    }
    registry.define_for(BOTH, "st_srid($) -> int4", |_, args| Ok(args[0].as_shape().srid.into()));
    registry.define("st_x(geometry) -> float8", |_, args| Ok(point(&args[0])?.map(|point| point.x).into()));
    registry.define("st_y(geometry) -> float8", |_, args| Ok(point(&args[0])?.map(|point| point.y).into()));
    registry.define("st_xmin(geometry) -> float8", |_, args| edge(args, |[min, _]| min.x));
    registry.define("st_ymin(geometry) -> float8", |_, args| edge(args, |[min, _]| min.y));
    registry.define("st_xmax(geometry) -> float8", |_, args| edge(args, |[_, max]| max.x));
    registry.define("st_ymax(geometry) -> float8", |_, args| edge(args, |[_, max]| max.y));
    registry.define_for(BOTH, "geometrytype($) -> text", |_, args| {
        Ok(figure(&args[0]).kind().name().to_uppercase().into())
    });
    registry.define("st_geometrytype(geometry) -> text", |_, args| {
        Ok(format!("ST_{}", figure(&args[0]).kind().name()).into())
    });
    registry.define("st_isempty(geometry) -> bool", |_, args| Ok(figure(&args[0]).is_empty().into()));
    registry.define("st_isvalid(geometry) -> bool", |_, args| Ok(plane::is_valid(figure(&args[0])).into()));
    registry.define("st_dimension(geometry) -> int4", |_, args| Ok(figure(&args[0]).dimension().into()));
    registry.define("st_npoints(geometry) -> int4", |_, args| Ok(figure(&args[0]).points().count().into()));
    registry.define("st_startpoint(geometry) -> geometry", |_, args| {
        Ok(figure(&args[0]).points().next().map(|first| like(&args[0], Figure::Point(Some(first)))).into())
    });
    registry.define("st_endpoint(geometry) -> geometry", |_, args| vertex(&args[0], -1));
    registry.define("st_pointn(geometry, int4) -> geometry", |_, args| vertex(&args[0], args[1].as_int()));
    registry.define("st_numgeometries(geometry) -> int4", |_, args| Ok(members(&args[0]).len().into()));
    registry.define("st_geometryn(geometry, int4) -> geometry", |_, args| {
        let member = usize::try_from(args[1].as_int() - 1).ok().and_then(|position| members(&args[0]).get(position));
        Ok(member.map(|member| like(&args[0], member.clone())).into())
    });
}
