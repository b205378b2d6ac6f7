//! Cuts a formula into tokens.

use crate::files::integer;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// With its text, since a CPU's id can look like one.
    Number(f64, String),
    Name(String),
    Constant(String),
    Symbol(char),
}

pub(super) fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut rest, mut tokens) = (text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            '0'..='9' | '.' => number(rest)?,
            '#' => {
                name(&rest[1..]).map(|(name, length)| (Token::Constant(name.to_lowercase()), length + 1))?
            }
            'a'..='z' | 'A'..='Z' | '_' | '\\' => {
                name(rest).map(|(name, length)| (Token::Name(name), length))?
            }
            '&' | '|' => (Token::Symbol(first), 1 + usize::from(rest[1..].starts_with(first))),
            _ if "+-*/%<>=^(),[]".contains(first) => (Token::Symbol(first), 1),
            _ => return Err(format!("`{first}` has no meaning in a formula")),
        };
        tokens.push(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn number(text: &str) -> Result<(Token, usize), String> {
    let is_hex = text.starts_with("0x");
    let mut previous = ' ';
    let ends = |letter: char| {
        let is_exponent_sign = "+-".contains(letter) && "eE".contains(previous) && !is_hex;
        previous = letter;
        !(letter.is_ascii_alphanumeric() || letter == '.' || is_exponent_sign)
    };
    let digits = &text[..text.find(ends).unwrap_or(text.len())];
    let value = if is_hex { integer(digits).map(|value| value as f64) } else { digits.parse().ok() };
    Ok((Token::Number(value.ok_or(format!("`{digits}` is not a number"))?, digits.into()), digits.len()))
}

/// perf writes `@` for the slashes of an event, and a backslash before anything that would be an operator.
fn name(text: &str) -> Result<(String, usize), String> {
    let (mut name, mut in_terms, mut letters) = (String::new(), false, text.char_indices());
    let length = loop {
        match letters.next() {
            Some((_, '\\')) => name.extend(letters.next().map(|(_, escaped)| escaped)),
            Some((_, '@')) => {
                in_terms = !in_terms;
                name.push('/');
            }
            Some((_, letter)) if in_terms || letter.is_ascii_alphanumeric() || "_.:".contains(letter) => {
                name.push(letter)
            }
            Some((at, _)) => break at,
            None => break text.len(),
        }
    };
    if in_terms { Err("an event's terms lack their closing `@`".into()) } else { Ok((name, length)) }
}
