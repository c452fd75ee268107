//! Seeded values of each type, which favour the extremes and often collide.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::datetime::{DAY, checked_date, checked_timestamp};
use crate::oid::*;
use crate::{
    Array, Bits, Bound, Dimension, Inet, Interval, Json, Numeric, Oid, PlainEnv, Range, TimeTz, Type, TypeKind, Value,
};

pub const TYPES: &[Oid] = &[
    BOOL,
    INT2,
    INT4,
    INT8,
    OID,
    CHAR,
    MONEY,
    FLOAT4,
    FLOAT8,
    NUMERIC,
    TEXT,
    VARCHAR,
    BPCHAR,
    CITEXT,
    BYTEA,
    DATE,
    TIME,
    TIMETZ,
    TIMESTAMP,
    TIMESTAMPTZ,
    INTERVAL,
    UUID,
    JSON,
    JSONB,
    JSONPATH,
    TSVECTOR,
    TSQUERY,
    VECTOR,
    HALFVEC,
    GEOMETRY,
    GEOGRAPHY,
    INET,
    CIDR,
    MACADDR,
    MACADDR8,
    BIT,
    VARBIT,
    INT4RANGE,
    NUMRANGE,
    TSRANGE,
    INT4MULTIRANGE,
    NUMMULTIRANGE,
];

const WORDS: &[&str] = &[
    "", " ", "a", "A", "é", "𝄞", "NULL", "\"", "\\", ",", "{", ")", "%", "_", "1", "-", ".", "day", "year", "UTC",
    "hex", "g", "YYYY", "MM", "DDD", "Mon", "HH", "TZH", "J", "FM", "9", "0", "S", "V", "RN", "(a|b)*", "[^a]", "%s",
    "$",
];
const SHAPES: &[&str] = &[
    "POINT EMPTY",
    "POLYGON EMPTY",
    "POINT(1 2)",
    "POINT(-180 90)",
    "SRID=4326;POINT(0.5 0.5)",
    "LINESTRING(0 0,0 0)",
    "LINESTRING(0 0,1 1,2 0)",
    "POLYGON((0 0,4 0,4 4,0 4,0 0),(1 1,2 1,2 2,1 1))",
    "POLYGON((0 0,1 1,1 0,0 1,0 0))",
    "MULTIPOINT(1 2,3 4)",
    "MULTIPOLYGON(((0 0,1 0,1 1,0 0)),((5 5,6 5,6 6,5 5)))",
    "GEOMETRYCOLLECTION(POINT EMPTY,LINESTRING(0 0,0 1),MULTIPOINT(1 1))",
];
const PATHS: &[&str] = &[
    "$",
    "$.a",
    "strict $.*",
    "$[*]",
    "$[0, last - 1 to last]",
    "$.**{1 to 2}",
    "-$[*].abs()",
    "($ + 1) * 2",
    "$.size() > 1",
    "$ ? (@.a == 1 || !(@ starts with \"a\"))",
    "$.keyvalue().key",
    "$.datetime().type()",
    "$ ? (exists (@.a)).double()",
    "($ like_regex \"^a\" flag \"i\") is unknown",
    "$.decimal(4, 1).string()",
];
const LEXEMES: &[&str] = &["a", "a:1", "a:2A,16383", "ab:1,3B", "é:2", "b", "'it''s \\\\':7C"];
const TERMS: &[&str] = &["a", "b", "!a", "a:*", "ab:AB", "'é '", "(a <2> b)", "!(b | a)"];

pub struct Sampler(StdRng);

impl Sampler {
    pub fn seeded(seed: u64) -> Sampler {
        Sampler(StdRng::seed_from_u64(seed))
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn several<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }

    /// Of any magnitude that fits so many bits.
    fn integer(&mut self, bits: usize) -> i64 {
        let any = self.0.random::<i64>() >> (64 - bits + self.below(bits));
        let small = self.below(5) as i64 - 2;
        self.pick(&[any, any, any, small, small, i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)])
    }

    fn float(&mut self) -> f64 {
        let any = self.integer(40) as f64 * 10_f64.powi(self.below(60) as i32 - 30);
        let small = self.integer(4) as f64 / 2.0;
        self.pick(&[any, any, any, small, small, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 5e-324])
    }

    fn finite_numeric(&mut self) -> Numeric {
        let factor = self.pick(&[1, 1, 10, 1000, i64::MAX]);
        Numeric::scaled_wide(i128::from(self.integer(64)) * i128::from(factor), self.pick(&[0, 0, 1, 3, 25]))
    }

    fn text(&mut self) -> String {
        self.several(3, |sampler| sampler.pick(WORDS)).concat()
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.integer(8) as u8).collect()
    }

    fn json(&mut self, depth: usize) -> Json {
        match self.below(if depth == 0 { 4 } else { 7 }) {
            0 => Json::Null,
            1 => Json::Bool(self.0.random()),
            2 => Json::Number(self.finite_numeric()),
            3 => Json::String(self.text().into()),
            4 => Json::array(self.several(3, |sampler| sampler.json(depth - 1))).unwrap(),
            _ => Json::object(self.several(3, |sampler| (sampler.pick(&WORDS[..5]).into(), sampler.json(depth - 1))))
                .unwrap(),
        }
    }

    /// `None` for a type that has no samples.
    pub fn value(&mut self, ty: Oid) -> Option<Value> {
        let time = |sampler: &mut Self| sampler.integer(40).rem_euclid(DAY + 1);
        Some(match ty {
            BOOL => Value::Bool(self.0.random()),
            INT2 => self.integer(16).into(),
            INT4 => self.integer(32).into(),
            INT8 | MONEY => self.integer(64).into(),
            OID => (self.integer(32) as u32).into(),
            CHAR => (self.integer(8) & 0xff).into(),
            FLOAT4 => (self.float() as f32).into(),
            FLOAT8 => self.float().into(),
            NUMERIC if self.below(8) == 0 => {
                [Numeric::NAN, Numeric::infinity(true), Numeric::infinity(false)][self.below(3)].clone().into()
            }
            NUMERIC => self.finite_numeric().into(),
            TEXT | VARCHAR | BPCHAR | CITEXT | NAME => Value::string(ty, self.text()),
            BYTEA => self.several(4, |sampler| sampler.integer(8) as u8).into(),
            DATE => Value::Date(checked_date(self.integer(32)).unwrap_or(self.pick(&[i32::MIN, i32::MAX]))),
            TIME => Value::Time(time(self)),
            TIMETZ => TimeTz { micros: time(self), offset_seconds: self.integer(16) as i32 }.into(),
            TIMESTAMP | TIMESTAMPTZ => {
                Value::Timestamp(checked_timestamp(self.integer(64).into()).unwrap_or(self.pick(&[i64::MIN, i64::MAX])))
            }
            INTERVAL if self.below(10) == 0 => Interval::infinity(self.0.random()).into(),
            INTERVAL => {
                Interval { months: self.integer(31) as i32, days: self.integer(31) as i32, micros: self.integer(63) }
                    .into()
            }
            UUID => Value::Uuid(self.bytes(16).try_into().unwrap()),
            JSON => self.json(2).to_string().into(),
            JSONB => self.json(2).into(),
            JSONPATH => crate::input(self.pick(PATHS), Type::of(ty), &PlainEnv::default()).unwrap(),
            TSVECTOR => {
                let text = self.several(3, |sampler| sampler.pick(LEXEMES)).join(" ");
                crate::input(&text, Type::of(ty), &PlainEnv::default()).unwrap()
            }
            TSQUERY => {
                let text = self.several(3, |sampler| sampler.pick(TERMS)).join(self.pick(&["&", "|", "<->", "<2>"]));
                crate::input(&text, Type::of(ty), &PlainEnv::default()).unwrap()
            }
            VECTOR | HALFVEC => {
                let mut elements = self.several(2, |sampler| sampler.integer(16) as f32 / 7.0);
                elements.push(self.pick(&[0.0, -0.0, 1.0, -1e-7]));
                crate::vector::new(elements, ty).unwrap()
            }
            GEOMETRY | GEOGRAPHY => crate::input(self.pick(SHAPES), Type::of(ty), &PlainEnv::default()).unwrap(),
            INET | CIDR => {
                let length = self.pick(&[4, 16]);
                let address = Inet::new(&self.bytes(length), self.below(length * 8 + 1) as u8)?;
                if ty == CIDR { address.network() } else { address }.into()
            }
            MACADDR => self.bytes(6).into(),
            MACADDR8 => self.bytes(8).into(),
            BIT | VARBIT => self.several(18, |sampler| sampler.below(4) == 0).into_iter().collect::<Bits>().into(),
            _ => return self.derived(ty),
        })
    }

    fn nullable(&mut self, ty: Oid) -> Option<Value> {
        if self.below(6) == 0 { Some(Value::Null) } else { self.value(ty) }
    }

    fn derived(&mut self, ty: Oid) -> Option<Value> {
        let info = crate::builtin_type(ty)?;
        Some(match info.kind {
            TypeKind::Array if info.array == INVALID => {
                let dimensions = self.several(2, |sampler| Dimension {
                    lower: sampler.pick(&[1, 1, -3]),
                    length: sampler.pick(&[1, 2]),
                });
                let elements = (0..Array::count(&dimensions).unwrap())
                    .map(|_| self.nullable(info.element))
                    .collect::<Option<_>>()?;
                Array::new(dimensions, elements).unwrap().into()
            }
            TypeKind::Range { subtype } => {
                let (lower, upper) = (
                    Bound::lower(self.nullable(subtype)?, self.0.random()),
                    Bound::upper(self.nullable(subtype)?, self.0.random()),
                );
                Range::new(lower, upper, ty).unwrap_or(Range::EMPTY).into()
            }
            _ => {
                let range = crate::range_of_multirange(ty)?;
                let ranges = self.several(4, |sampler| sampler.value(range)?.as_range().bounds.clone());
                crate::range::multirange_of(ranges.into_iter().flatten().collect())
            }
        })
    }

    /// Cuts the bytes short, or changes, drops or adds one.
    pub fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let (at, new) = (self.below(bytes.len() + 1), self.pick(b"\x00\x01\x7f\xff 09-+.,:/e\"\\{}[]()"));
        match self.below(4) {
            0 => bytes.truncate(at),
            1 if at < bytes.len() => bytes[at] = new,
            2 if at < bytes.len() => drop(bytes.remove(at)),
            _ => bytes.insert(at, new),
        }
        bytes
    }
}
