//! Distances, sizes and relations: of a `geometry` in its own units, and of a `geography` in metres.

use std::sync::Arc;

use tarn_geometry::globe::{self, Model, Part};
use tarn_geometry::plane::{self, Relation};
use tarn_geometry::{Coord, Figure, Kind, Shape};

use super::{common_srid, figure, shape};
use crate::registry::Scalar;
use crate::{Call, Error, Registry, Result, Value};

const PLANAR: &[&str] = &["geometry", "text"];

pub(super) fn declare(registry: &mut Registry) {
    on_the_plane(registry);
    relations(registry);
    on_the_globe(registry);
}

fn pair(args: &[Value]) -> Result<[Arc<Shape>; 2]> {
    let shapes = [shape(&args[0])?, shape(&args[1])?];
    common_srid(shapes.iter().map(|shape| &**shape)).map(|_| shapes)
}

/// The least that `measure` gives for a part of each. `None` if either has none.
fn least<P>(call: &Call, [a, b]: [Vec<P>; 2], measure: impl Fn(&P, &P) -> Result<f64>) -> Result<Option<f64>> {
    let mut least = None::<f64>;
    for (a, b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
        call.env.check_interrupts()?;
        if *least.insert(measure(a, b)?.min(least.unwrap_or(f64::INFINITY))) == 0.0 {
            break;
        }
    }
    Ok(least)
}

fn planar_distance(call: &Call, args: &[Value]) -> Result<Option<f64>> {
    least(call, pair(args)?.each_ref().map(|shape| shape.figure.parts()), |a, b| Ok(plane::part_distance(a, b)))
}

fn intersects(call: &Call, args: &[Value]) -> Result<bool> {
    let apart = |a: &&Figure, b: &&Figure| Ok(u8::from(!plane::parts_intersect(a, b)).into());
    Ok(least(call, pair(args)?.each_ref().map(|shape| shape.figure.parts()), apart)? == Some(0.0))
}

fn is_within(distance: Option<f64>, tolerance: &Value) -> Result<Value> {
    if tolerance.as_float() < 0.0 {
        bail!(INVALID_PARAMETER_VALUE, "Tolerance cannot be less than zero");
    }
    Ok(distance.is_some_and(|distance| distance <= tolerance.as_float()).into())
}

fn on_the_plane(registry: &mut Registry) {
    let distance: Scalar = |call, args| planar_distance(call, args).map(Value::from);
    registry.define_for(PLANAR, "st_distance($, $) -> float8", distance);
    registry.define("geometry <-> geometry -> float8", distance);
    registry.define_for(PLANAR, "st_dwithin($, $, float8) -> bool", |call, args| {
        is_within(planar_distance(call, args)?, &args[2])
    });
    registry.define_for(PLANAR, "st_intersects($, $) -> bool", |call, args| intersects(call, args).map(Value::from));
    registry.define("st_disjoint(geometry, geometry) -> bool", |call, args| Ok((!intersects(call, args)?).into()));
    registry.define_for(PLANAR, "st_area($) -> float8", |_, args| Ok(plane::area(&shape(&args[0])?.figure).into()));
    registry.define_for(PLANAR, "st_length($) -> float8", |_, args| {
        Ok(plane::length(&shape(&args[0])?.figure, Kind::LineString).into())
    });
    registry.define("st_perimeter(geometry) -> float8", |_, args| {
        Ok(plane::length(figure(&args[0]), Kind::Polygon).into())
    });
    registry
        .define("geometry && geometry -> bool", |_, args| boxes(args, |a, b| below(a[0], b[1]) && below(b[0], a[1])));
    registry
        .define("geometry ~ geometry -> bool", |_, args| boxes(args, |a, b| below(a[0], b[0]) && below(b[1], a[1])));
    registry
        .define("geometry @ geometry -> bool", |_, args| boxes(args, |a, b| below(b[0], a[0]) && below(a[1], b[1])));
}

fn below(a: Coord, b: Coord) -> bool {
    a.x <= b.x && a.y <= b.y
}

fn boxes(args: &[Value], test: fn([Coord; 2], [Coord; 2]) -> bool) -> Result<Value> {
    Ok(plane::bounds(figure(&args[0])).zip(plane::bounds(figure(&args[1]))).is_some_and(|(a, b)| test(a, b)).into())
}

fn relations(registry: &mut Registry) {
    fn relation(args: &[Value]) -> Result<Relation> {
        let [a, b] = pair(args)?;
        Ok(Relation::new(&a.figure, &b.figure)?)
    }
    /// `OUTER` is the position of the argument that is to hold the other.
    fn holds<const OUTER: usize, const COUNTS_EDGE: bool>(_: &Call, args: &[Value]) -> Result<Value> {
        let shapes = pair(args)?;
        let (outer, inner) = (&shapes[OUTER].figure, &shapes[1 - OUTER].figure);
        Ok(Value::Bool(match plane::holds_point(outer, inner, COUNTS_EDGE) {
            Some(known) => known,
            None if COUNTS_EDGE => Relation::new(outer, inner)?.is_covers(),
            None => Relation::new(outer, inner)?.is_contains(),
        }))
    }
    let tests: [(&str, Scalar); 8] = [
        ("st_contains", holds::<0, false>),
        ("st_within", holds::<1, false>),
        ("st_covers", holds::<0, true>),
        ("st_coveredby", holds::<1, true>),
        ("st_touches", |_, args| Ok(relation(args)?.is_touches().into())),
        ("st_crosses", |_, args| Ok(relation(args)?.is_crosses().into())),
        ("st_overlaps", |_, args| Ok(relation(args)?.is_overlaps().into())),
        ("st_equals", |_, args| Ok(relation(args)?.is_equal_topo().into())),
    ];
    for (name, body) in tests {
        let types = if name.starts_with("st_cover") { PLANAR } else { &PLANAR[..1] };
        registry.define_for(types, &format!("{name}($, $) -> bool"), body);
    }
    registry.define("st_relate(geometry, geometry) -> text", |_, args| Ok(relation(args)?.text().into()));
    registry.define("st_relate(geometry, geometry, text) -> bool", |_, args| {
        Ok(relation(args)?.matches(args[2].as_str())?.into())
    });
}

/// By the last argument, `use_spheroid`.
fn model(args: &[Value]) -> Model {
    if args.last().is_some_and(Value::is_true) { Model::Spheroid } else { Model::Sphere }
}

fn global_distance(call: &Call, args: &[Value]) -> Result<Option<f64>> {
    let [a, b] = pair(args)?;
    if let (Figure::Point(Some(a)), Figure::Point(Some(b))) = (&a.figure, &b.figure) {
        return Ok(Some(globe::between([*a, *b], model(args))));
    }
    let parts = |shape: &Shape| shape.figure.parts().into_iter().map(Part::new).collect::<Result<Vec<_>, _>>();
    least(call, [parts(&a)?, parts(&b)?], |a, b| a.distance(b, model(args), &|| call.env.check_interrupts()))
}

fn on_the_globe(registry: &mut Registry) {
    fn covers<const OUTER: usize>(call: &Call, args: &[Value]) -> Result<Value> {
        if figure(&args[1 - OUTER]).kind() != Kind::Point {
            return Err(Error::unsupported("covering a geography other than a point"));
        }
        Ok((global_distance(call, args)? == Some(0.0)).into())
    }
    // PostGIS rounds away what is below ten nanometres.
    let rounded: Scalar =
        |call, args| Ok(global_distance(call, args)?.map(|metres| (metres * 1e8).round() / 1e8).into());
    registry.define("st_distance(geography, geography, use_spheroid bool = true) -> float8", rounded);
    registry.define("st_distancesphere(geometry, geometry) -> float8", rounded);
    registry.define("geography <-> geography -> float8", |call, args| global_distance(call, args).map(Value::from));
    registry.define(
        "st_dwithin(geography, geography, tolerance float8, use_spheroid bool = true) -> bool",
        |call, args| is_within(global_distance(call, args)?, &args[2]),
    );
    registry.define("st_intersects(geography, geography) -> bool", |call, args| {
        Ok((global_distance(call, args)? == Some(0.0)).into())
    });
    registry.define("st_covers(geography, geography) -> bool", covers::<0>);
    registry.define("st_coveredby(geography, geography) -> bool", covers::<1>);
    registry.define("geography && geography -> bool", |_, args| {
        let meet = |(a, b): ([[f64; 3]; 2], [[f64; 3]; 2])| {
            (0..3).all(|axis| a[0][axis] <= b[1][axis] && b[0][axis] <= a[1][axis])
        };
        Ok(globe::bounds(figure(&args[0])).zip(globe::bounds(figure(&args[1]))).is_some_and(meet).into())
    });
    let sizes: [(&str, Scalar); 3] = [
        ("st_area", |_, args| Ok(globe::area(figure(&args[0]), model(args)).into())),
        ("st_length", |_, args| Ok(globe::length(figure(&args[0]), Kind::LineString, model(args)).into())),
        ("st_perimeter", |_, args| Ok(globe::length(figure(&args[0]), Kind::Polygon, model(args)).into())),
    ];
    for (name, body) in sizes {
        registry.define(&format!("{name}(geography, use_spheroid bool = true) -> float8"), body);
    }
}
