//! From tokens to a tree, by precedence climbing.

use std::iter::Peekable;

use super::lexer::{self, Token};
use super::{Expr, Operator, Question};

/// Keeps everything that walks a formula within the stack.
const DEEPEST: usize = 200;
/// An operator also pushes down all that came before it, so the tree can be deeper than the parser ever was.
const TALLEST: usize = 600;
const TOO_DEEP: &str = "it is too long or too deeply nested; split it into several metrics";

pub fn parse(text: &str) -> Result<Expr, String> {
    let mut parser = Parser { tokens: lexer::tokens(text)?.into_iter().peekable(), height: 0 };
    let expr = parser.choice(0)?;
    match parser.tokens.next() {
        None => Ok(expr),
        token => Err(unexpected(token, "an operator")),
    }
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    /// The depth of the lowest operand of the current operation.
    height: usize,
}

impl Parser {
    fn takes(&mut self, symbol: char) -> bool {
        self.tokens.next_if_eq(&Token::Symbol(symbol)).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.takes(symbol) { Ok(()) } else { Err(unexpected(self.tokens.next(), &format!("`{symbol}`"))) }
    }

    fn takes_word(&mut self, word: &str) -> bool {
        self.tokens.next_if(|token| matches!(token, Token::Name(name) if name == word)).is_some()
    }

    fn choice(&mut self, depth: usize) -> Result<Expr, String> {
        let value = self.operation(0, depth)?;
        if !self.takes_word("if") {
            return Ok(value);
        }
        let condition = self.operation(0, depth + 1)?;
        if !self.takes_word("else") {
            return Err(unexpected(self.tokens.next(), "`else`"));
        }
        Ok(Expr::Choose(Box::new([condition, value, self.choice(depth + 1)?])))
    }

    fn operation(&mut self, weakest: u8, mut depth: usize) -> Result<Expr, String> {
        let outer_height = std::mem::replace(&mut self.height, depth);
        let mut left = self.operand(depth)?;
        while let Some(Token::Symbol(symbol)) = self.tokens.peek()
            && let Some((operator, strength)) = binary(*symbol).filter(|(_, strength)| *strength >= weakest)
        {
            self.tokens.next();
            let operator = match operator {
                Operator::Less if self.takes('=') => Operator::AtMost,
                Operator::Greater if self.takes('=') => Operator::AtLeast,
                _ => operator,
            };
            (depth, self.height) = (depth + 1, self.height + 1);
            if self.height > TALLEST {
                return Err(TOO_DEEP.into());
            }
            left = Expr::apply(operator, left, self.operation(strength + 1, depth)?);
        }
        self.height = self.height.max(outer_height);
        Ok(left)
    }

    fn operand(&mut self, depth: usize) -> Result<Expr, String> {
        if depth > DEEPEST {
            return Err(TOO_DEEP.into());
        }
        self.height = self.height.max(depth);
        match self.tokens.next() {
            Some(Token::Number(value, _)) => Ok(Expr::Number(value)),
            Some(Token::Constant(name)) => Ok(Expr::Constant(name)),
            Some(Token::Symbol('-')) => {
                Ok(Expr::apply(Operator::Subtract, Expr::Number(0.0), self.operand(depth + 1)?))
            }
            Some(Token::Symbol('(')) => {
                self.choice(depth + 1).and_then(|inner| self.expect(')').map(|()| inner))
            }
            Some(Token::Name(name)) if self.takes('(') => self.call(&name, depth + 1),
            Some(Token::Name(name)) if self.takes('[') => {
                self.operand(depth + 1)?;
                self.expect(']').map(|()| Expr::per_unit(name))
            }
            Some(Token::Name(name)) => Ok(Expr::Name(name)),
            token => Err(unexpected(token, "a number, an event or a metric")),
        }
    }

    fn call(&mut self, function: &str, depth: usize) -> Result<Expr, String> {
        let call = match function {
            "min" => self.pair(Operator::Min, depth),
            "max" => self.pair(Operator::Max, depth),
            "d_ratio" => self.pair(Operator::Ratio, depth),
            "has_event" => self.question(Question::HasEvent),
            "source_count" => self.question(Question::SourceCount),
            "seconds" => self.question(Question::Seconds),
            "strcmp_cpuid_str" => self.question(Question::CpuIs),
            _ => Err(format!("there is no function `{function}`; there are min, max, d_ratio and has_event")),
        }?;
        self.expect(')').map(|()| call)
    }

    fn pair(&mut self, operator: Operator, depth: usize) -> Result<Expr, String> {
        let left = self.choice(depth)?;
        self.expect(',')?;
        Ok(Expr::apply(operator, left, self.choice(depth)?))
    }

    fn question(&mut self, question: Question) -> Result<Expr, String> {
        match self.tokens.next() {
            Some(Token::Name(subject) | Token::Number(_, subject)) => Ok(Expr::Ask(question, subject)),
            token => Err(unexpected(token, "a name")),
        }
    }
}

/// With how strongly it binds.
fn binary(symbol: char) -> Option<(Operator, u8)> {
    Some(match symbol {
        '|' => (Operator::Or, 0),
        '^' => (Operator::Xor, 1),
        '&' => (Operator::And, 2),
        '<' => (Operator::Less, 3),
        '>' => (Operator::Greater, 3),
        '+' => (Operator::Add, 4),
        '-' => (Operator::Subtract, 4),
        '*' => (Operator::Multiply, 5),
        '/' => (Operator::Divide, 5),
        '%' => (Operator::Remainder, 5),
        _ => return None,
    })
}

fn unexpected(token: Option<Token>, wanted: &str) -> String {
    match token {
        Some(Token::Number(_, text) | Token::Name(text) | Token::Constant(text)) => {
            format!("expected {wanted} before `{text}`")
        }
        Some(Token::Symbol(symbol)) => format!("expected {wanted} before `{symbol}`"),
        None => format!("expected {wanted} at the end"),
    }
}
