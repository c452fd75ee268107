//! Reads a number by a template. Each pattern takes about one character, and whatever is no digit is passed over.

use std::iter::Peekable;
use std::str::Chars;

use super::number::ROMAN_RANGE;
use super::{Node, NumberTemplate, ROMAN_DIGITS, roman};
use crate::{Error, Numeric, Result, Type, apply_typmod, oid, parse_typmod};

struct Reader<'a> {
    template: &'a NumberTemplate,
    chars: Peekable<Chars<'a>>,
    sign: Option<char>,
    digits: String,
    /// How many digits were read after the point, once it was.
    fraction: Option<usize>,
}

impl NumberTemplate {
    pub fn read(&self, text: &str) -> Result<Numeric> {
        if self.has(&["EEEE"]) {
            return Err(Error::unsupported("\"EEEE\" for input"));
        }
        let mut reader = Reader {
            template: self,
            chars: text.chars().peekable(),
            sign: None,
            digits: String::new(),
            fraction: None,
        };
        for node in &self.nodes {
            let name = if let Node::Pattern(pattern) = node { pattern.name } else { "" };
            match name {
                _ if reader.chars.peek().is_none() => break,
                "" => drop(reader.chars.next()),
                "RN" => return read_roman(reader.chars),
                "9" | "0" | "." | "D" => reader.place(name),
                "," | "G" if !self.has(&["FM"]) => drop(reader.chars.next_if_eq(&',')),
                "L" => reader.skip_decoration(),
                "TH" if !self.has(&["."]) && reader.sign != Some('-') => (0..2).for_each(|_| reader.skip_decoration()),
                "MI" => reader.explicit_sign("-"),
                "PL" => reader.explicit_sign("+"),
                "SG" => reader.explicit_sign("+-"),
                _ => {}
            }
        }
        let number = Numeric::parse(&format!("{}{}", reader.sign.unwrap_or(' '), reader.digits))?;
        let scale = reader.fraction.unwrap_or(0);
        let typmod = parse_typmod(
            oid::NUMERIC,
            &[(self.whole + self.shifted + scale).min(1000) as i32, scale.min(1000) as i32],
        )?;
        let fitted = apply_typmod(number.into(), Type { oid: oid::NUMERIC, typmod }, false)?;
        match self.shifted {
            0 => Ok(fitted.as_numeric().clone()),
            shifted => fitted.as_numeric().mul(&Numeric::from(10).pow(&(-(shifted as i64)).into())?),
        }
    }
}

impl Reader<'_> {
    fn take_sign(&mut self, signs: &str) -> bool {
        let sign = self.chars.next_if(|&c| signs.contains(c)).map(|sign| if sign == '<' { '-' } else { sign });
        self.sign = sign.or(self.sign);
        sign.is_some()
    }

    fn skip_decoration(&mut self) {
        self.chars.next_if(|c| !c.is_ascii_digit() && !".,+-".contains(*c));
    }

    fn explicit_sign(&mut self, signs: &str) {
        if !self.take_sign(signs) {
            self.skip_decoration();
        }
    }

    /// The place of a digit or of the point. A blank and a sign may come first, and a sign may follow.
    fn place(&mut self, pattern: &str) {
        let template = self.template;
        let has_digits = |digits: &str| digits.contains(|c: char| c.is_ascii_digit());
        self.chars.next_if_eq(&' ');
        if self.sign.is_none() && matches!(pattern, "9" | "0") && !has_digits(&self.digits) {
            self.take_sign(if template.has(&["PR"]) { "+-<" } else { "+-" });
        }
        let next = self.chars.next();
        match next {
            Some('0'..='9') if self.fraction == Some(template.fraction) => return,
            Some('0'..='9') => self.fraction = self.fraction.map(|count| count + 1),
            Some('.') if template.has(&["."]) && self.fraction.is_none() => self.fraction = Some(0),
            Some('+' | '-') if self.sign.is_none() && has_digits(&self.digits) && template.has(&["MI", "PL", "SG"]) => {
                return self.sign = next;
            }
            _ => return,
        }
        self.digits.extend(next);
        if self.sign.is_none() && has_digits(&self.digits) && template.has(&["S"]) {
            self.take_sign("+-");
        }
    }
}

/// Only the usual spelling of each number is accepted.
fn read_roman(chars: impl Iterator<Item = char>) -> Result<Numeric> {
    let letters = chars.skip_while(|c| c.is_whitespace()).map(|c| c.to_ascii_uppercase());
    let numeral: String = letters.take_while(|&c| "MDCLXVI".contains(c)).collect();
    let (mut rest, mut number) = (numeral.as_str(), 0);
    for (value, digits) in ROMAN_DIGITS {
        while let Some(after) = rest.strip_prefix(digits) {
            (rest, number) = (after, number + value);
        }
    }
    if !ROMAN_RANGE.contains(&number) || roman(number) != numeral {
        bail!(INVALID_TEXT_REPRESENTATION, "invalid Roman numeral");
    }
    Ok(number.into())
}
