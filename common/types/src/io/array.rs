//! Arrays as text: `{1,2}`, `{{a,"b c"},{NULL,d}}`, `[0:1]={1,2}`.

use super::{append, input, is_space, null, output};
use crate::oid::{INT2VECTOR, INVALID, OIDVECTOR};
use crate::{Array, Dimension, Env, Error, Oid, Result, Type, TypeInfo, Value, builtin_type};

fn delimiter(element: Oid) -> char {
    builtin_type(element).map_or(',', TypeInfo::delimiter)
}

pub(super) fn parse(text: &str, element: Type, env: &dyn Env) -> Result<Array> {
    let mut parser =
        Parser { text, rest: text, element, env, lengths: Vec::new(), element_depth: None, elements: Vec::new() };
    let declared = parser.declared_dimensions()?;
    if !parser.eat('{') {
        return Err(parser.malformed("Array value must start with \"{\" or dimension information."));
    }
    parser.level(0)?;
    if !parser.rest.chars().all(is_space) {
        return Err(parser.malformed("Junk after closing right brace."));
    }
    let found: Vec<_> = parser.lengths.iter().flatten().map(|&length| Dimension { lower: 1, length }).collect();
    if declared.is_empty() {
        Array::new(found, parser.elements)
    } else if declared.iter().map(|dimension| dimension.length).eq(found.iter().map(|dimension| dimension.length)) {
        Array::new(declared, parser.elements)
    } else {
        Err(parser.malformed("Specified array dimensions do not match array contents."))
    }
}

/// `int2vector` and `oidvector`: numbers with spaces between them.
pub(super) fn parse_vector(text: &str, element: Oid, env: &dyn Env) -> Result<Array> {
    let elements = text.split_ascii_whitespace().map(|word| input(word, Type::of(element), env));
    Ok(Array::starting_at(0, elements.collect::<Result<_>>()?))
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    element: Type,
    env: &'a dyn Env,
    /// The length of each dimension, once one list at that depth has ended.
    lengths: Vec<Option<i32>>,
    element_depth: Option<usize>,
    elements: Vec<Value>,
}

impl Parser<'_> {
    fn malformed(&self, detail: impl std::fmt::Display) -> Error {
        err!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{}\"", self.text).detail(detail)
    }

    fn ragged(&self) -> Error {
        self.malformed("Multidimensional arrays must have sub-arrays with matching dimensions.")
    }

    fn unexpected(&self) -> Error {
        match self.rest.chars().next() {
            Some(c) => self.malformed(format_args!("Unexpected \"{c}\" character.")),
            None => self.malformed("Unexpected end of input."),
        }
    }

    fn eat(&mut self, c: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    fn declared_dimensions(&mut self) -> Result<Vec<Dimension>> {
        let mut dimensions = Vec::new();
        while self.eat('[') {
            Array::check_dimension_count(dimensions.len() + 1)?;
            let (bounds, rest) =
                self.rest.split_once(']').ok_or_else(|| self.malformed("Missing \"]\" after array dimensions."))?;
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            let bound = |digits: &str| match digits.parse::<i128>().map(i32::try_from) {
                Ok(Ok(bound)) => Ok(i64::from(bound)),
                Ok(Err(_)) => bail!(PROGRAM_LIMIT_EXCEEDED, "array bound is out of integer range"),
                Err(_) => Err(self.malformed("Missing array dimension value.")),
            };
            let (lower, upper) = (bound(lower)?, bound(upper)?);
            if upper < lower {
                bail!(ARRAY_SUBSCRIPT_ERROR, "upper bound cannot be less than lower bound");
            }
            dimensions.push(Dimension::between(lower, upper)?);
            Array::count(&dimensions)?;
            self.rest = rest;
        }
        if !dimensions.is_empty() && !self.eat('=') {
            return Err(self.malformed("Missing \"=\" after array dimensions."));
        }
        Ok(dimensions)
    }

    /// The items after an opening brace.
    fn level(&mut self, depth: usize) -> Result<()> {
        Array::check_dimension_count(depth + 1)?;
        self.lengths.resize(self.lengths.len().max(depth + 1), None);
        let mut count = 0;
        while !self.eat('}') {
            if count > 0 && !self.eat(delimiter(self.element.oid)) {
                return Err(self.unexpected());
            } else if self.eat('{') {
                self.level(depth + 1)?;
            } else {
                self.element()?;
                self.element_depth.get_or_insert(depth);
                if depth + 1 != self.lengths.len() {
                    return Err(self.ragged());
                }
            }
            count += 1;
        }
        let too_deep = self.element_depth.is_some_and(|element_depth| depth > element_depth);
        if too_deep || *self.lengths[depth].get_or_insert(count) != count { Err(self.ragged()) } else { Ok(()) }
    }

    fn element(&mut self) -> Result<()> {
        let quoted = self.eat('"');
        // Trailing white space is dropped unless it is quoted or escaped.
        let (mut text, mut kept, mut literal) = (String::new(), 0, quoted);
        let (mut chars, delimiter) = (self.rest.chars(), delimiter(self.element.oid));
        loop {
            self.rest = chars.as_str();
            match chars.next().ok_or_else(|| self.unexpected())? {
                '\\' => {
                    text.extend(chars.next());
                    (kept, literal) = (text.len(), true);
                }
                '"' if quoted => break self.rest = chars.as_str(),
                c if !quoted && kept > 0 && [delimiter, '}'].contains(&c) => break,
                c if !quoted && ['"', '{', delimiter, '}'].contains(&c) => return Err(self.unexpected()),
                c => {
                    text.push(c);
                    if quoted || !is_space(c) {
                        kept = text.len();
                    }
                }
            }
        }
        if self.elements.len() == Array::MAX_ELEMENTS {
            return Err(Array::too_large());
        }
        let is_null = !literal && text[..kept].eq_ignore_ascii_case("null");
        self.elements.push(if is_null {
            null(self.element, self.env)
        } else {
            input(&text[..kept], self.element, self.env)
        }?);
        Ok(())
    }
}

pub(super) fn write(array: &Array, oid: Oid, env: &dyn Env, out: &mut String) {
    let element = env.element_type(oid).unwrap_or(INVALID);
    if matches!(oid, INT2VECTOR | OIDVECTOR) {
        let words: Vec<_> = array.elements.iter().map(|value| super::output_string(value, element, env)).collect();
        return out.push_str(&words.join(" "));
    }
    if array.dimensions.iter().any(|dimension| dimension.lower != 1) {
        for dimension in &array.dimensions {
            append(format_args!("[{}:{}]", dimension.lower, dimension.upper()), out);
        }
        out.push('=');
    }
    write_level(&array.elements, &array.dimensions, element, env, out);
}

fn write_level(elements: &[Value], dimensions: &[Dimension], element: Oid, env: &dyn Env, out: &mut String) {
    out.push('{');
    if let [outer, inner @ ..] = dimensions {
        for (index, item) in elements.chunks(elements.len() / outer.length as usize).enumerate() {
            if index > 0 {
                out.push(delimiter(element));
            }
            match item {
                _ if !inner.is_empty() => write_level(item, inner, element, env, out),
                [Value::Null] => out.push_str("NULL"),
                _ => write_element(&item[0], element, env, out),
            }
        }
    }
    out.push('}');
}

fn write_element(value: &Value, oid: Oid, env: &dyn Env, out: &mut String) {
    let start = out.len();
    output(value, oid, env, out);
    let text = &out[start..];
    if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(|c| "{},\"\\".contains(c) || is_space(c)) {
        crate::quote::push_array_element(&out.split_off(start), out);
    }
}
