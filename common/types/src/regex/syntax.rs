//! Reads PostgreSQL's "advanced" regular expressions, and writes them in the engine's syntax.

use super::{Options, invalid};
use crate::Result;

const MAX_NESTING: usize = 60;
const MAX_REPEAT: u32 = 255;
const BAD_ESCAPE: &str = "invalid escape \\ sequence";
const BAD_BRACKETS: &str = "brackets [] not balanced";
const BAD_OPERAND: &str = "quantifier operand invalid";

pub(super) struct Tree {
    branches: Branches,
    ignore_case: bool,
    /// The first match that a backtracking search finds may not be the longest.
    pub has_choices: bool,
    /// It has back references or lookaround.
    pub needs_backtracking: bool,
}

type Branches = Vec<Vec<Piece>>;

struct Piece {
    atom: Atom,
    repeat: Option<Repeat>,
}

enum Atom {
    /// Already in the engine's syntax.
    Plain(String),
    /// Matches no text, and cannot be repeated.
    Constraint(String),
    Group {
        opening: &'static str,
        branches: Branches,
    },
}

#[derive(Clone, Copy)]
struct Repeat {
    least: u32,
    most: Option<u32>,
    /// `None` for `{n}`, which prefers what its atom prefers.
    lazy: Option<bool>,
}

enum Escape {
    Character(char),
    /// The inside of a bracket expression.
    Class(String),
    Other(Atom),
}

impl Tree {
    pub fn parse(pattern: &str, options: Options, ascii: bool) -> Result<Tree> {
        let mut parser = Parser {
            rest: pattern,
            options,
            ascii,
            closed: Vec::new(),
            in_lookaround: false,
            has_choices: false,
            needs_backtracking: false,
        };
        parser.prefixes()?;
        let branches = match parser.options.literal {
            true => vec![vec![Piece { atom: Atom::Plain(parser.rest.chars().map(literal).collect()), repeat: None }]],
            false => parser.branches(0)?,
        };
        let Parser { options, has_choices, needs_backtracking, .. } = parser;
        Ok(Tree { branches, ignore_case: options.ignore_case, has_choices, needs_backtracking })
    }

    pub fn prefers_shortest(&self) -> bool {
        laziness(&self.branches) == Some(true)
    }

    /// `lazy` overrides the preference of every quantifier.
    pub fn write(&self, lazy: Option<bool>) -> String {
        let mut source = String::from(if self.ignore_case { "(?i)" } else { "" });
        write_branches(&self.branches, lazy, &mut source);
        source
    }
}

/// The preference of the first quantifier that has one. A choice between branches is greedy.
fn laziness(branches: &Branches) -> Option<bool> {
    let [only] = &branches[..] else { return Some(false) };
    only.iter().find_map(|piece| match (&piece.atom, piece.repeat.and_then(|repeat| repeat.lazy)) {
        (Atom::Group { opening: "(" | "(?:", branches }, None) => laziness(branches),
        (_, lazy) => lazy,
    })
}

fn write_branches(branches: &Branches, forced: Option<bool>, out: &mut String) {
    for (index, branch) in branches.iter().enumerate() {
        out.push_str(if index > 0 { "|" } else { "" });
        for Piece { atom, repeat } in branch {
            // `{1,1}` and `{1,1}?` repeat nothing: they impose their preference on what they follow.
            let once = repeat.filter(|repeat| (repeat.least, repeat.most) == (1, Some(1)));
            let start = out.len();
            match atom {
                Atom::Plain(source) | Atom::Constraint(source) => out.push_str(source),
                Atom::Group { opening, branches } => {
                    out.push_str(opening);
                    write_branches(branches, forced.or(once.and_then(|once| once.lazy)), out);
                    out.push(')');
                }
            }
            if let Some(Repeat { least, most, lazy }) = repeat.filter(|_| once.is_none() && out[start..] != *"(?:)") {
                let lazy = if forced.or(lazy) == Some(true) { "?" } else { "" };
                *out += &format!("{{{least},{}}}{lazy}", most.map_or(String::new(), |most| most.to_string()));
            }
        }
    }
}

fn literal(c: char) -> String {
    if c.is_alphanumeric() { c.into() } else { format!("\\x{{{:x}}}", u32::from(c)) }
}

struct Parser<'a> {
    rest: &'a str,
    options: Options,
    ascii: bool,
    /// For each capturing group so far, whether it has ended.
    closed: Vec<bool>,
    in_lookaround: bool,
    needs_backtracking: bool,
    has_choices: bool,
}

impl Parser<'_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Up to `most` digits, if there are at least `least`.
    fn number(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        (length >= least).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    fn prefixes(&mut self) -> Result<()> {
        self.options.literal = self.options.literal || self.eat("***=");
        if self.options.literal {
            return Ok(());
        }
        self.eat("***:");
        if self.rest.strip_prefix("(?").is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
            self.eat("(?");
            while !self.eat(")") {
                if !self.next().map_or(Ok(false), |letter| self.options.set(letter))? {
                    return Err(invalid("invalid embedded option"));
                }
            }
        }
        Ok(())
    }

    fn skip_comments(&mut self) {
        loop {
            if self.options.expanded {
                self.rest = self.rest.trim_start();
            }
            let end = if self.options.expanded && self.eat("#") {
                '\n'
            } else if self.eat("(?#") {
                ')'
            } else {
                return;
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    /// Up to and including the parenthesis that closes the group at this depth.
    fn branches(&mut self, depth: usize) -> Result<Branches> {
        if depth > MAX_NESTING {
            return Err(invalid("regular expression is too complex"));
        }
        let (mut branches, mut branch) = (Vec::new(), Vec::new());
        loop {
            self.skip_comments();
            match self.next() {
                end @ (None | Some(')')) if end.is_some() != (depth > 0) => {
                    return Err(invalid("parentheses () not balanced"));
                }
                None | Some(')') => break,
                Some('|') => {
                    self.has_choices = true;
                    branches.push(std::mem::take(&mut branch));
                }
                Some(first) => {
                    let atom = self.atom(first, depth)?;
                    let repeatable = matches!(atom, Atom::Plain(_) | Atom::Group { opening: "(" | "(?:", .. });
                    let repeat = if repeatable { self.repeat(matches!(atom, Atom::Group { .. }))? } else { None };
                    branch.push(Piece { atom, repeat });
                }
            }
        }
        branches.push(branch);
        Ok(branches)
    }

    fn atom(&mut self, first: char, depth: usize) -> Result<Atom> {
        let constraint = |source: &str| Atom::Constraint(source.to_owned());
        Ok(match first {
            '*' | '+' | '?' => return Err(invalid(BAD_OPERAND)),
            '{' if self.rest.starts_with(|c: char| c.is_ascii_digit()) => return Err(invalid(BAD_OPERAND)),
            '^' => constraint(if self.options.anchor_lines { "(?m:^)" } else { "\\A" }),
            '$' => constraint(if self.options.anchor_lines { "(?m:$)" } else { "\\z" }),
            '.' => Atom::Plain(if self.options.stop_at_newline { "." } else { "(?s:.)" }.to_owned()),
            '[' if self.eat("[:<:]]") => constraint("\\<"),
            '[' if self.eat("[:>:]]") => constraint("\\>"),
            '[' => Atom::Plain(self.brackets()?),
            '(' => self.group(depth)?,
            '\\' => match self.escape()? {
                Escape::Character(c) => Atom::Plain(literal(c)),
                Escape::Class(class) => Atom::Plain(format!("[{class}]")),
                Escape::Other(atom) => atom,
            },
            other => Atom::Plain(literal(other)),
        })
    }

    fn group(&mut self, depth: usize) -> Result<Atom> {
        let marked = ["(?:", "(?=", "(?!", "(?<=", "(?<!"].into_iter().find(|opening| self.eat(&opening[1..]));
        let opening = marked.unwrap_or(if self.in_lookaround { "(?:" } else { "(" });
        let (index, outer) = (self.closed.len(), self.in_lookaround);
        self.closed.extend((opening == "(").then_some(false));
        self.in_lookaround |= !matches!(opening, "(" | "(?:");
        self.needs_backtracking |= self.in_lookaround;
        let branches = self.branches(depth + 1)?;
        self.in_lookaround = outer;
        if opening == "(" {
            self.closed[index] = true;
        }
        Ok(Atom::Group { opening, branches })
    }

    fn repeat(&mut self, of_group: bool) -> Result<Option<Repeat>> {
        self.skip_comments();
        let (least, most, has_preference) = match self.rest.as_bytes() {
            [b'{', b'0'..=b'9', ..] => {
                self.next();
                let least = self.number(10, 1, usize::MAX).unwrap_or(0);
                let ranged = self.eat(",");
                let most = if ranged { self.number(10, 1, usize::MAX) } else { Some(least) };
                if self.rest.is_empty() {
                    return Err(invalid("braces {} not balanced"));
                } else if !self.rest.starts_with('}') || !(least..=MAX_REPEAT).contains(&most.unwrap_or(least)) {
                    return Err(invalid("invalid repetition count(s)"));
                }
                (least, most, ranged)
            }
            [b'*', ..] => (0, None, true),
            [b'+', ..] => (1, None, true),
            [b'?', ..] => (0, Some(1), true),
            _ => return Ok(None),
        };
        self.next();
        let lazy = self.eat("?");
        self.has_choices |= lazy || (of_group && Some(least) != most);
        Ok(Some(Repeat { least, most, lazy: has_preference.then_some(lazy) }))
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Result<Escape> {
        let constraint = |source: &str| Ok(Escape::Other(Atom::Constraint(source.to_owned())));
        let start = self.rest;
        let code = match self.next().ok_or_else(|| invalid(BAD_ESCAPE))? {
            letter @ ('d' | 's' | 'w' | 'D' | 'S' | 'W') => {
                let name = ["digit", "space", "word"]["dsw".find(letter.to_ascii_lowercase()).unwrap_or(0)];
                let class = self.class(name)?;
                return Ok(Escape::Class(if letter.is_lowercase() { class } else { format!("[^{class}]") }));
            }
            'A' => return constraint("\\A"),
            'Z' => return constraint("\\z"),
            'm' => return constraint("\\<"),
            'M' => return constraint("\\>"),
            'y' => return constraint("\\b"),
            'Y' => return constraint("\\B"),
            letter if let Some(index) = "abtnvfr".find(letter) => Some(7 + index as u32),
            'B' => Some('\\'.into()),
            'e' => Some(27),
            'c' => self.next().map(|c| u32::from(c) & 0x1f),
            'u' => self.number(16, 4, 4),
            'U' => self.number(16, 8, 8),
            'x' => self.number(16, 1, usize::MAX),
            first @ '0'..='9' => {
                self.rest = start;
                let number = self.number(10, 1, usize::MAX).unwrap_or(0) as usize;
                if first != '0' && (number < 10 || number <= self.closed.len()) {
                    if self.in_lookaround || self.closed.get(number - 1) != Some(&true) {
                        return Err(invalid("invalid backreference number"));
                    }
                    self.needs_backtracking = true;
                    return Ok(Escape::Other(Atom::Plain(format!("(?:\\{number})"))));
                }
                self.rest = start;
                self.number(8, 1, if first > '3' { 2 } else { 3 })
            }
            other => (!other.is_ascii_alphanumeric()).then_some(other.into()),
        };
        code.and_then(char::from_u32).map(Escape::Character).ok_or_else(|| invalid(BAD_ESCAPE))
    }

    fn class(&self, name: &str) -> Result<String> {
        let beyond_ascii = match name {
            "alpha" | "alnum" | "word" => "\\p{Alphabetic}",
            "lower" => "\\p{Lowercase}",
            "upper" => "\\p{Uppercase}",
            "space" => "\\p{White_Space}",
            "punct" => "\\p{P}\\p{S}",
            "cntrl" => "\\p{Cc}",
            "graph" => "[^\\p{C}\\p{White_Space}]",
            "print" => "\\P{C}",
            "digit" | "xdigit" | "blank" | "ascii" => "",
            _ => return Err(invalid("invalid character class")),
        };
        Ok(format!("[:{name}:]{}", if self.ascii { "" } else { beyond_ascii }))
    }

    fn brackets(&mut self) -> Result<String> {
        let negated = self.eat("^");
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            let first = self.bracket_item()?;
            let ranged = !self.rest.starts_with("-]") && self.eat("-");
            items += &match (first, ranged.then(|| self.bracket_item()).transpose()?) {
                (Escape::Character(c), None) => literal(c),
                (Escape::Class(class), None) => class,
                (Escape::Character(low), Some(Escape::Character(high)))
                    if low <= high && (!self.rest.starts_with('-') || self.rest.starts_with("-]")) =>
                {
                    format!("{}-{}", literal(low), literal(high))
                }
                (Escape::Other(_), _) => return Err(invalid(BAD_ESCAPE)),
                _ => return Err(invalid("invalid character range")),
            };
        }
        Ok(match negated {
            true => format!("[^{items}{}]", if self.options.stop_at_newline { "\\n" } else { "" }),
            false => format!("[{items}]"),
        })
    }

    fn bracket_item(&mut self) -> Result<Escape> {
        for (opening, closing) in [("[:", ":]"), ("[.", ".]"), ("[=", "=]")] {
            if self.eat(opening) {
                let (name, rest) = self.rest.split_once(closing).ok_or_else(|| invalid(BAD_BRACKETS))?;
                self.rest = rest;
                return match opening {
                    "[:" => self.class(name).map(Escape::Class),
                    _ => name.parse().map(Escape::Character).map_err(|_| invalid("invalid collating element")),
                };
            }
        }
        match self.next().ok_or_else(|| invalid(BAD_BRACKETS))? {
            '\\' => self.escape(),
            other => Ok(Escape::Character(other)),
        }
    }
}
