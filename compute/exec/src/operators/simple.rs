//! The operators that need little state.

use tarn_sql::catalog::Relation;
use tarn_sql::expr::{Expr, Slot};
use tarn_sql::plan::KeyTest;
use tarn_sql::query::Computed;
use tarn_types::{Result, Value};

use super::scan::probe_values;
use super::{Boxed, Operator};
use crate::context::{Context, check, check_stack};
use crate::eval::{Frame, eval, eval_into, holds, passes};

pub struct Values<'p> {
    pub slots: &'p [Slot],
    pub rows: &'p [Vec<Expr>],
    pub position: usize,
}

impl<'p> Operator<'p> for Values<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.position = 0;
        check()
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        let Some(row) = self.rows.get(self.position) else { return Ok(false) };
        self.position += 1;
        for (slot, expr) in self.slots.iter().zip(row) {
            frame[*slot] = eval(expr, cx, frame)?;
        }
        Ok(true)
    }
}

pub struct Filter<'p> {
    pub input: Boxed<'p>,
    pub condition: &'p Expr,
}

impl<'p> Operator<'p> for Filter<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        while self.input.next(cx, frame)? {
            if holds(self.condition, cx, frame)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub struct Prune<'p> {
    pub input: Boxed<'p>,
    pub partition: &'p Relation,
    /// For each column of the partition key.
    pub tests: &'p [Vec<KeyTest>],
    pub is_open: bool,
}

/// Whether a partition may hold rows that pass the tests of its key columns.
pub fn may_pass(partition: &Relation, tests: &[Vec<KeyTest>], cx: &Context, frame: &mut Frame) -> Result<bool> {
    let mut evaluated = |test: &KeyTest| Ok((test.comparison, probe_values(&test.probe, cx, frame)?.into_vec()));
    let columns = tests.iter().map(|tests| tests.iter().map(&mut evaluated).collect());
    Ok(tarn_sql::plan::WantedKeys::new(&columns.collect::<Result<Vec<_>>>()?).may_be_in(&cx.catalog, partition))
}

impl<'p> Operator<'p> for Prune<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.is_open = may_pass(self.partition, self.tests, cx, frame)?;
        if self.is_open { self.input.start(cx, frame) } else { Ok(()) }
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        Ok(self.is_open && self.input.next(cx, frame)?)
    }
}

pub struct Project<'p> {
    pub input: Boxed<'p>,
    pub items: &'p [Computed],
}

impl<'p> Operator<'p> for Project<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        check_stack()?;
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        if !self.input.next(cx, frame)? {
            return Ok(false);
        }
        for item in self.items {
            frame[item.slot] = eval(&item.expr, cx, frame)?;
        }
        Ok(true)
    }
}

pub struct NestedLoop<'p> {
    pub outer: Boxed<'p>,
    pub inner: Boxed<'p>,
    pub condition: &'p Option<Expr>,
    /// For a left join, the slots to clear when nothing matches.
    pub padding: Option<&'p Vec<Slot>>,
    /// While there is an outer row, whether anything has matched it.
    pub matched: Option<bool>,
}

impl<'p> Operator<'p> for NestedLoop<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.matched = None;
        self.outer.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        loop {
            if self.matched.is_none() {
                if !self.outer.next(cx, frame)? {
                    return Ok(false);
                }
                self.inner.start(cx, frame)?;
                self.matched = Some(false);
            }
            while self.inner.next(cx, frame)? {
                if passes(self.condition, cx, frame)? {
                    self.matched = Some(true);
                    return Ok(true);
                }
            }
            if let (Some(false), Some(slots)) = (self.matched.take(), self.padding) {
                frame.clear(slots);
                return Ok(true);
            }
        }
    }
}

pub struct Unique<'p> {
    pub input: Boxed<'p>,
    pub keys: &'p [Expr],
    pub previous: Option<Vec<Value>>,
    pub current: Vec<Value>,
}

impl<'p> Operator<'p> for Unique<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.previous = None;
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        while self.input.next(cx, frame)? {
            eval_into(self.keys, cx, frame, &mut self.current)?;
            if self.previous.as_ref() != Some(&self.current) {
                std::mem::swap(self.previous.get_or_insert_default(), &mut self.current);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub struct Limit<'p> {
    pub input: Boxed<'p>,
    pub offset: &'p Option<Expr>,
    pub limit: &'p Option<Expr>,
    pub ties: &'p [Expr],
    pub skip: i64,
    pub left: i64,
    /// With ties, the keys of the last row within the limit.
    pub last: Option<Vec<Value>>,
}

impl<'p> Operator<'p> for Limit<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let mut count = |expr: &Option<Expr>| {
            let value = expr.as_ref().map_or(Ok(Value::Null), |expr| eval(expr, cx, frame));
            value.map(|value| value.non_null().map(Value::as_int))
        };
        (self.skip, self.left, self.last) =
            (count(self.offset)?.unwrap_or(0), count(self.limit)?.unwrap_or(i64::MAX), None);
        if self.skip < 0 {
            bail!(INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET must not be negative");
        } else if self.left < 0 {
            bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT must not be negative");
        }
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        if self.left == 0 && self.last.is_none() {
            return Ok(false);
        }
        for _ in 0..=std::mem::take(&mut self.skip) {
            if !self.input.next(cx, frame)? {
                return Ok(false);
            }
        }
        self.left = (self.left - 1).max(0);
        if self.left > 0 || self.ties.is_empty() {
            return Ok(true);
        }
        let mut keys = Vec::new();
        eval_into(self.ties, cx, frame, &mut keys)?;
        Ok(*self.last.get_or_insert_with(|| keys.clone()) == keys)
    }
}

pub struct Append<'p> {
    pub inputs: Vec<Boxed<'p>>,
    pub position: usize,
}

impl<'p> Operator<'p> for Append<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.position = 0;
        self.inputs.first_mut().map_or(Ok(()), |input| input.start(cx, frame))
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        while let Some(input) = self.inputs.get_mut(self.position) {
            if input.next(cx, frame)? {
                return Ok(true);
            }
            self.position += 1;
            self.inputs.get_mut(self.position).map_or(Ok(()), |input| input.start(cx, frame))?;
        }
        Ok(false)
    }
}
