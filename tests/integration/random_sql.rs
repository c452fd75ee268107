//! Random tables, changes and queries, for comparing the two executors.
//!
//! A query's answer must not depend on the order in which rows are read. So floats are multiples of a quarter, whose
//! sums are exact, a limit follows a total order, and a query can fail in at most one way.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const COLUMNS: &str = "id int NOT NULL, k int, big bigint, price numeric(12,2), huge numeric(38,4), free numeric, \
    f float8, r real, t text, c char(3), d date, ts timestamptz, b bool, u uuid, j jsonb, e mood, span interval";
/// Of a row number `n`. Each is NULL now and then.
const VALUES: [&str; 16] = [
    "(random() * 40)::int - 5",
    "(random() * 2000)::bigint * 1000003 - 1e9",
    "round((random() * 300 - 20)::numeric, 2)",
    "round((random() * 50)::numeric, 1) * 1e21",
    "trim_scale(round((random() * 9)::numeric, 2))",
    "round(random() * 80 - 8) / 4",
    "round(random() * 20) / 4",
    "(ARRAY['', 'a', 'ab', 'Ab', 'b ', 'é', 'a long string with b in it', 'row ' || n % 3000])[1 + n * 7 % 8]",
    "(ARRAY['a', 'ab', 'abc', ''])[1 + n % 4]",
    "date '1999-12-01' + (random() * 900)::int",
    "timestamptz '2024-03-30 00:00+00' + (random() * 4000)::int * interval '1 minute'",
    "random() < 0.3",
    "md5((n % 50)::text)::uuid",
    "jsonb_build_object('n', n % 5, 's', 'v' || n % 3)",
    "(ARRAY['sad', 'fine', 'glad'])[1 + n % 3]::mood",
    "n % 9 * interval '7 minutes'",
];
/// The first is large enough to be read by several threads.
const TABLES: [(&str, u32); 3] = [("large", 21_000), ("small", 300), ("parted", 400)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Numeric,
    Float,
    Text,
    Date,
    Moment,
    Truth,
    Other,
}

use Kind::*;

const KINDS: [Kind; 8] = [Integer, Numeric, Float, Text, Date, Moment, Truth, Other];

pub struct Generator {
    random: Xoshiro256PlusPlus,
    next_id: u32,
    /// The aliases that an expression may use.
    scope: Vec<&'static str>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Xoshiro256PlusPlus::seed_from_u64(seed), next_id: 0, scope: Vec::new() }
    }

    fn below(&mut self, limit: u32) -> u32 {
        self.random.random_range(0..limit)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    pub fn setup(&mut self) -> String {
        let mut sql = format!(
            "SELECT setseed(0.{});
            CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
            CREATE TABLE large ({COLUMNS}, PRIMARY KEY (id));
            CREATE TABLE small ({COLUMNS}) USING columnar;
            CREATE INDEX ON small (t);
            CREATE TABLE parted ({COLUMNS}) PARTITION BY LIST (b);
            CREATE TABLE parted_true PARTITION OF parted FOR VALUES IN (true);
            CREATE TABLE parted_rest PARTITION OF parted DEFAULT;",
            self.below(1000)
        );
        TABLES.iter().for_each(|(table, rows)| sql += &self.insert(table, *rows));
        sql
    }

    fn insert(&mut self, table: &str, rows: u32) -> String {
        let values = VALUES.map(|value| format!("CASE WHEN random() > 0.08 THEN {value} END")).join(", ");
        self.next_id += rows;
        format!(
            "INSERT INTO {table} SELECT n, {values} FROM generate_series({}, {}) n;",
            self.next_id - rows + 1,
            self.next_id
        )
    }

    pub fn change(&mut self) -> String {
        let (table, modulus) = (self.pick(&TABLES).0, 7 + self.below(60));
        let some = format!("WHERE id % {modulus} = {}", self.below(7));
        match self.below(14) {
            12.. => format!("SET timezone = '{}'", self.pick(&["UTC", "Europe/Berlin", "Asia/Kathmandu"])),
            0..3 => self.insert(table, modulus),
            3..5 => format!("DELETE FROM {table} {some}"),
            5..8 => format!("UPDATE {table} SET k = k + 1, t = t || 'x', price = -price, d = NULL, b = NOT b {some}"),
            8 => format!("UPDATE {table} SET d = 'infinity', ts = '-infinity', f = 'NaN' WHERE id % 97 = {modulus}"),
            9 => format!("ALTER TABLE {table} DROP COLUMN span, ADD COLUMN span interval DEFAULT '{modulus} s'"),
            10 => format!("ALTER TABLE {table} ALTER COLUMN price TYPE numeric({}, 2)", 12 + modulus % 20),
            _ => format!("TRUNCATE small; {}", self.insert("small", 200)),
        }
    }

    pub fn ending(&mut self) -> &'static str {
        self.pick(&["COMMIT", "ROLLBACK"])
    }

    /// Fills a pattern in which `#` and a letter stand for an expression of that kind.
    fn fill(&mut self, pattern: &str, depth: u32) -> String {
        let mut parts = pattern.split('#');
        let mut text = parts.next().unwrap().to_owned();
        for part in parts {
            let kind = KINDS["inftdmbo".find(&part[..1]).unwrap()];
            text += &(self.expr(kind, depth) + &part[1..]);
        }
        text
    }

    fn expr(&mut self, kind: Kind, depth: u32) -> String {
        let (columns, constants, patterns): (&[&str], &[&str], &[&str]) = match kind {
            Integer => (
                &["k", "k", "id", "big"],
                &["0", "3", "17", "(-2)", "NULL::int", "5000000000"],
                &[
                    "#i + #i",
                    "#i - #i",
                    "#i % 1000 * 7",
                    "#i % 7",
                    "#i / 3",
                    "length(#t)",
                    "abs(#i)",
                    "coalesce(#i, #i)",
                    "CASE WHEN #b THEN #i ELSE #i END",
                    "CASE #i % 3 WHEN 0 THEN 1 WHEN 1 THEN #i END",
                    "nullif(#i, 3)",
                    "greatest(#i, #i)",
                    "(SELECT max(k) FROM small)",
                    "#b::int",
                ],
            ),
            Numeric => (
                &["price", "price", "free", "huge"],
                &["1.5", "0.125", "100", "(-7.00)", "NULL::numeric"],
                &[
                    "#n + #n",
                    "#n - #i",
                    "#n * #n",
                    "#n / 7",
                    "round(#n, 1)",
                    "coalesce(#n, 0)",
                    "#i::numeric",
                    "CASE WHEN #b THEN #n ELSE 0 END",
                    "extract(year FROM #d)",
                    "extract(hour FROM #m)",
                    "extract(dow FROM #m)",
                ],
            ),
            Float => (
                &["f", "r"],
                &["0.5::float8", "2::float8"],
                &["#f + #f", "#f * 2", "#f / 4", "(#i % 9)::float8", "-#f"],
            ),
            Text => (
                &["t", "t", "c"],
                &["'a'::text", "'ab'::text", "'row 7'::text"],
                &[
                    "#t || #t",
                    "upper(#t)",
                    "substr(#t, 1, 2)",
                    "#i::text",
                    "#d::text",
                    "CASE WHEN #b THEN #t ELSE 'no' END",
                ],
            ),
            Date => (&["d"], &["date '2000-01-01'", "date '2001-02-28'"], &["#d + 30", "least(#d, #d)", "#m::date"]),
            Moment => (
                &["ts"],
                &["timestamptz '2024-03-31 02:30'", "timestamptz '2000-06-01 12:00'"],
                &[
                    "date_trunc('day', #m)",
                    "date_trunc('hour', #m)",
                    "time_bucket('7 minutes', #m)",
                    "date_trunc('month', #m::timestamp)::timestamptz",
                    "#m + interval '1 day'",
                    "#d::timestamptz",
                ],
            ),
            Truth => (
                &["b"],
                &["true", "NULL::bool"],
                &[
                    "#i < #i",
                    "#i = #i",
                    "#n >= #n",
                    "#n = #n",
                    "#n > #i",
                    "#f <= #f",
                    "#n < #f",
                    "#t = #t",
                    "#t > #t",
                    "#d <= #d",
                    "#d < #m",
                    "#m >= #m",
                    "#d > timestamp '2000-03-01 10:00'",
                    "#i BETWEEN 2 AND 20",
                    "#i IN (1, 2, 3)",
                    "#i NOT IN (1, 2, 3, 5, 8, 13)",
                    "#i IN (4, NULL)",
                    "#t IN ('a', 'b', 'c', 'ab', 'é')",
                    "#n IN (1.50, 2)",
                    "#t LIKE '%b%'",
                    "#t NOT LIKE 'a%t'",
                    "#t LIKE '_b'",
                    "#t ~ '^r.*7$'",
                    "#b AND #b",
                    "#b OR #b",
                    "NOT #b",
                    "#b IS NOT TRUE",
                    "#o IS NULL",
                    "#n IS DISTINCT FROM #n",
                    "#i > ALL ('{1,2}')",
                    "#i IN (SELECT k FROM small WHERE b)",
                    "#t NOT IN (SELECT c FROM parted WHERE c > 'a')",
                ],
            ),
            Other => (&["u", "j", "e", "span", "c", "j -> 'n'", "e > 'sad'", "u = md5('7')::uuid"], &[], &[]),
        };
        match self.below(10) {
            ..5 if depth > 0 && !patterns.is_empty() => {
                let pattern = self.pick(patterns);
                format!("({})", self.fill(pattern, depth - 1))
            }
            8.. if !constants.is_empty() => self.pick(constants).to_owned(),
            _ => format!("({}.{})", self.pick(&self.scope.clone()), self.pick(columns)),
        }
    }

    fn condition(&mut self) -> String {
        let pattern = self.pick(&["#b", "#i < 20 AND #b", "#d > '2000-05-01' OR #b", "#n > 50", "#i = 7", "#t = 'ab'"]);
        format!("({})", self.fill(pattern, 2))
    }

    /// An expression, and how to show it so that equal values look the same.
    fn key(&mut self) -> (String, String) {
        let kind = self.pick(&KINDS);
        let key = self.expr(kind, 1);
        let shown = match kind {
            Numeric => format!("trim_scale({key})"),
            Float => format!("{key} + 0"),
            _ => key.clone(),
        };
        // A bare constant would be taken for a column's position.
        if key.contains("x.") || key.contains("y.") { (key, shown) } else { self.key() }
    }

    fn aggregate(&mut self) -> String {
        let pattern = self.pick(&[
            "count(*)",
            "count(#o)",
            "count(DISTINCT #t)",
            "count(DISTINCT #n)",
            "sum(#i)",
            "sum(#n)",
            "sum(#n)",
            "avg(#i)",
            "avg(#n)",
            "sum(#f::float8) + 0",
            "avg(#f)",
            "min(#i)",
            "trim_scale(max(#n))",
            "min(#f) + 0",
            "max(#t)",
            "min(#d)",
            "max(#m)",
            "bool_or(#b)",
            "sum(DISTINCT #i)",
            "var_pop(#i)",
            "sum(#n) FILTER (WHERE #b)",
            "sum(CASE WHEN #b THEN x.price ELSE 0 END)",
            "avg(coalesce(x.price, x.huge, 1))",
            "count(*) FILTER (WHERE #b)",
            "array_agg(DISTINCT #i % 3)",
            "approx_count_distinct(#t)",
            "last(#i, #d)",
            "percentile_disc(0.5) WITHIN GROUP (ORDER BY #i)",
            "string_agg(x.t, ',' ORDER BY #d DESC, x.id)",
        ]);
        self.fill(pattern, 2)
    }

    /// A FROM clause and its conditions.
    fn rows(&mut self) -> String {
        let outer = self.pick(&["large", "small", "small", "parted", "parted"]);
        let inner = self.pick(&["small", "parted", "(SELECT * FROM small ORDER BY id DESC LIMIT 40)"]);
        let keys = [
            "x.id % 300 = y.id % 300",
            "x.big = y.big",
            "x.price = y.price",
            "x.free = y.price",
            "x.ts = y.ts",
            "x.d = y.d AND x.b = y.b",
            "x.k = y.k AND x.c = y.c AND x.e = y.e",
            "x.f = y.r AND x.u = y.u",
            "x.t = y.t AND x.k = y.k AND x.j = y.j",
        ];
        let key = self.pick(&keys);
        self.scope = vec!["y"];
        let local = self.condition();
        self.scope = vec!["x", "y"];
        let on =
            if self.below(2) == 0 { format!("{key} AND {local}") } else { format!("{key} AND {}", self.condition()) };
        let join = self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        let shape = self.below(12);
        if shape >= 4 {
            self.scope = vec!["x"];
        }
        let own = if self.below(4) == 0 { "true".to_owned() } else { self.condition() };
        match shape {
            0..3 => format!("{outer} x {join} {inner} y ON {on} WHERE {own}"),
            3 => format!(
                "{outer} x {join} {inner} y ON {on} JOIN (SELECT DISTINCT k FROM small WHERE k < 9) z ON z.k = y.k"
            ),
            4 => format!("{outer} x WHERE {own} AND EXISTS (SELECT FROM {inner} y WHERE {on})"),
            5 => format!("{outer} x WHERE {own} AND NOT EXISTS (SELECT FROM {inner} y WHERE {on})"),
            6 => format!(
                "{outer} x WHERE {own} AND x.k IN (SELECT y.k FROM {inner} y WHERE {local} GROUP BY 1 HAVING count(*) > 2)"
            ),
            7 => {
                let value = self.pick(&["avg(y.price) / 9", "count(*)", "max(y.k)"]);
                format!("{outer} x WHERE {own} AND x.k >= (SELECT {value} FROM {inner} y WHERE {key} AND y.k < 30)")
            }
            8 => format!("(SELECT * FROM {outer} UNION ALL SELECT * FROM {inner} y WHERE {local}) x WHERE {own}"),
            9 => format!(
                "{outer} x WHERE {own} AND x.k IN (SELECT k FROM parted EXCEPT SELECT k FROM {inner} y WHERE {local})"
            ),
            _ => format!("{outer} x WHERE {own}"),
        }
    }

    /// A query, and whether the order of its rows is fixed.
    pub fn query(&mut self) -> (String, bool) {
        if self.below(12) == 0 {
            self.scope = vec!["x"];
            let risk =
                self.pick(&["100 / x.k", "x.k * 100000000", "x.big::int", "x.f / x.r", "x.t::int", "x.price % x.k"]);
            return (format!("SELECT count(CASE WHEN {} THEN {risk} END) FROM small x", self.condition()), true);
        }
        let rows = self.rows();
        let (keys, shown): (Vec<_>, Vec<_>) = (0..self.below(3)).map(|_| self.key()).unzip();
        if self.below(3) > 0 {
            let outputs = [shown, (0..=self.below(3)).map(|_| self.aggregate()).collect()].concat().join(", ");
            let groups = match self.below(5) {
                _ if keys.is_empty() => "()".to_owned(),
                0 => format!("CUBE ({0}) HAVING GROUPING({0}) <> 2", keys.join(", ")),
                _ => keys.join(", "),
            };
            return (format!("SELECT {outputs} FROM {rows} GROUP BY {groups}"), false);
        }
        let values = self.fill("#i, #n, #f, #t, #b, #o", 2);
        let order =
            keys.iter().map(|key| format!("{key} {}, ", self.pick(&["ASC", "DESC", "NULLS FIRST", "DESC NULLS LAST"])));
        let order = order.collect::<String>()
            + &self.scope.iter().map(|alias| format!("{alias}.id")).collect::<Vec<_>>().join(", ");
        match self.below(3) {
            0 => (format!("SELECT x.id, {values} FROM {rows} AND x.id % 5 = 0"), false),
            _ => (format!("SELECT {values} FROM {rows} ORDER BY {order} LIMIT 50 OFFSET {}", self.below(3)), true),
        }
    }
}
