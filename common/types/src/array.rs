//! Arrays of any dimension, with subscripts and slices.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Value};

/// The elements lie flat, the last subscript varying fastest. An array without elements has no dimensions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Array {
    pub dimensions: Vec<Dimension>,
    pub elements: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimension {
    pub lower: i32,
    pub length: i32,
}

impl Dimension {
    pub fn upper(self) -> i32 {
        self.lower + (self.length - 1)
    }

    pub(crate) fn between(lower: i64, upper: i64) -> Result<Dimension> {
        match (i32::try_from(lower), i32::try_from(upper - lower + 1)) {
            (Ok(lower), Ok(length)) => Ok(Dimension { lower, length }),
            _ => Err(Array::too_large()),
        }
    }
}

/// The bounds of a slice in one dimension. `None` stands for the array's own bound.
pub type SliceBounds = (Option<i32>, Option<i32>);

impl Array {
    pub const MAX_DIMENSIONS: usize = 6;
    /// As many elements as fit in the largest value.
    pub const MAX_ELEMENTS: usize = crate::MAX_VALUE_BYTES / size_of::<Value>();

    /// Refuses an array of this size before it is allocated.
    pub(crate) fn check_size(bytes: usize) -> Result<()> {
        if bytes > crate::MAX_VALUE_BYTES { Err(Self::too_large()) } else { crate::error::check_size(bytes) }
    }

    pub fn from_vec(elements: Vec<Value>) -> Array {
        Array::starting_at(1, elements)
    }

    /// One dimension. `int2vector` and `oidvector` start at 0.
    pub fn starting_at(lower: i32, elements: Vec<Value>) -> Array {
        let dimensions =
            if elements.is_empty() { vec![] } else { vec![Dimension { lower, length: elements.len() as i32 }] };
        Array { dimensions, elements }
    }

    /// Checks the dimensions, which must describe exactly these elements.
    pub fn new(dimensions: Vec<Dimension>, elements: Vec<Value>) -> Result<Array> {
        assert_eq!(Array::count(&dimensions)?, elements.len());
        Ok(if elements.is_empty() { Array::default() } else { Array { dimensions, elements } })
    }

    /// How many elements these dimensions hold, if an array can have them.
    pub(crate) fn count(dimensions: &[Dimension]) -> Result<usize> {
        Array::check_dimension_count(dimensions.len())?;
        let mut count = usize::from(!dimensions.is_empty());
        for dimension in dimensions {
            count *= usize::try_from(dimension.length).map_err(|_| Array::too_large())?;
            if count > Array::MAX_ELEMENTS {
                return Err(Array::too_large());
            }
            if dimension.lower.checked_add(dimension.length).is_none() {
                bail!(PROGRAM_LIMIT_EXCEEDED, "array lower bound is too large: {}", dimension.lower);
            }
        }
        Ok(count)
    }

    pub(crate) fn check_dimension_count(count: usize) -> Result<()> {
        if count > Array::MAX_DIMENSIONS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "number of array dimensions ({count}) exceeds the maximum allowed (6)");
        }
        Ok(())
    }

    pub(crate) fn too_large() -> Error {
        err!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({})", Array::MAX_ELEMENTS)
    }

    /// `ARRAY[a, b]` where the items are arrays or NULL.
    pub fn stack(items: &[Value]) -> Result<Array> {
        let dimensions_of = |item: &Value| item.non_null().map_or(vec![], |item| item.as_array().dimensions.clone());
        let mut dimensions = items.first().map(dimensions_of).unwrap_or_default();
        if items.iter().any(|item| dimensions_of(item) != dimensions) {
            bail!(
                ARRAY_SUBSCRIPT_ERROR,
                "multidimensional arrays must have array expressions with matching dimensions"
            );
        }
        if dimensions.is_empty() {
            return Ok(Array::default());
        }
        dimensions.insert(0, Dimension::between(1, items.len() as i64)?);
        Array::count(&dimensions)?;
        Array::new(dimensions, items.iter().flat_map(|item| item.as_array().elements.iter().cloned()).collect())
    }

    /// An array of the same shape, with each element, NULLs included, mapped.
    pub fn try_map(&self, map: impl FnMut(&Value) -> Result<Value>) -> Result<Array> {
        Ok(Array {
            dimensions: self.dimensions.clone(),
            elements: self.elements.iter().map(map).collect::<Result<_>>()?,
        })
    }

    /// `array[i][j]`, or `None` outside the array.
    pub fn get(&self, subscripts: &[i32]) -> Option<&Value> {
        self.elements.get(self.offset(subscripts)?)
    }

    fn offset(&self, subscripts: &[i32]) -> Option<usize> {
        if subscripts.len() != self.dimensions.len() {
            return None;
        }
        self.dimensions.iter().zip(subscripts).try_fold(0, |offset, (dimension, &subscript)| {
            let inside = (dimension.lower..=dimension.upper()).contains(&subscript);
            inside.then(|| offset * dimension.length as usize + (subscript - dimension.lower) as usize)
        })
    }

    /// The offsets of the elements inside a region, in order.
    fn offsets(&self, region: &[Dimension]) -> Vec<usize> {
        self.dimensions.iter().zip(region).fold(vec![0], |outer, (whole, part)| {
            let first = (part.lower - whole.lower) as usize;
            let row =
                |offset: usize| (first..first + part.length as usize).map(move |i| offset * whole.length as usize + i);
            outer.into_iter().flat_map(row).collect()
        })
    }

    /// `array[a:b][c:d]`: the part inside the bounds, counted from 1.
    pub fn slice(&self, bounds: &[SliceBounds]) -> Array {
        if bounds.len() > self.dimensions.len() || self.elements.is_empty() {
            return Array::default();
        }
        let mut region = self.dimensions.clone();
        for (dimension, &(lower, upper)) in region.iter_mut().zip(bounds) {
            let lower = lower.unwrap_or(i32::MIN).max(dimension.lower);
            let upper = upper.unwrap_or(i32::MAX).min(dimension.upper());
            if lower > upper {
                return Array::default();
            }
            *dimension = Dimension { lower, length: upper - lower + 1 };
        }
        let elements = self.offsets(&region).into_iter().map(|offset| self.elements[offset].clone()).collect();
        Array { dimensions: region.into_iter().map(|part| Dimension { lower: 1, ..part }).collect(), elements }
    }

    /// `array[i][j] = value`. An array of one dimension grows to reach the subscript.
    pub fn set(&mut self, subscripts: &[i32], value: Value) -> Result<()> {
        let region: Vec<_> = subscripts.iter().map(|&lower| Dimension { lower, length: 1 }).collect();
        if !self.elements.is_empty() && region.len() != self.dimensions.len() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
        }
        self.assign(region, &[value])
    }

    /// `array[a:b][c:d] = source`.
    pub fn set_slice(&mut self, bounds: &[SliceBounds], source: &Array) -> Result<()> {
        let empty = self.elements.is_empty();
        if !empty && bounds.len() > self.dimensions.len() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
        }
        let mut region = Vec::new();
        for (index, &(lower, upper)) in bounds.iter().enumerate() {
            let own = self.dimensions.get(index);
            let (Some(lower), Some(upper)) = (lower.or(own.map(|own| own.lower)), upper.or(own.map(|own| own.upper())))
            else {
                bail!(ARRAY_SUBSCRIPT_ERROR, "array slice subscript must provide both boundaries");
            };
            if lower > upper && !empty {
                bail!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound");
            }
            region.push(Dimension::between(lower.into(), upper.into())?);
        }
        region.extend(self.dimensions.iter().skip(bounds.len()));
        self.assign(region, &source.elements)
    }

    fn assign(&mut self, region: Vec<Dimension>, source: &[Value]) -> Result<()> {
        let Some(source) = source.get(..Array::count(&region)?) else {
            bail!(ARRAY_SUBSCRIPT_ERROR, "source array too small");
        };
        if self.elements.is_empty() {
            *self = Array::new(region, source.to_vec())?;
            return Ok(());
        }
        if let ([own], [part]) = (&mut self.dimensions[..], &region[..]) {
            let grown = Dimension::between(own.lower.min(part.lower).into(), own.upper().max(part.upper()).into())?;
            let count = Array::count(&[grown])?;
            self.elements.splice(..0, std::iter::repeat_n(Value::Null, (own.lower - grown.lower) as usize));
            self.elements.resize(count, Value::Null);
            *own = grown;
        }
        if self.dimensions.iter().zip(&region).any(|(own, part)| part.lower < own.lower || part.upper() > own.upper()) {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array subscript out of range");
        }
        for (offset, value) in self.offsets(&region).into_iter().zip(source) {
            self.elements[offset] = value.clone();
        }
        Ok(())
    }

    /// What breaks a tie between arrays with equal elements.
    pub(crate) fn shape(&self) -> impl Iterator<Item = i32> {
        let lengths = self.dimensions.iter().map(|dimension| dimension.length);
        let lowers = self.dimensions.iter().map(|dimension| dimension.lower);
        std::iter::once(self.dimensions.len() as i32).chain(lengths).chain(lowers)
    }
}

impl Ord for Array {
    fn cmp(&self, other: &Array) -> Ordering {
        self.elements.cmp(&other.elements).then_with(|| self.shape().cmp(other.shape()))
    }
}

ordered_by_cmp!(Array);
