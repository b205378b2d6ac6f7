//! A formula with nothing left in it but counts, time and arithmetic.

use crate::formula::Operator;

#[derive(Clone, Debug)]
pub(super) enum Step {
    Number(f64),
    /// Both hold a position in `Study::terms`.
    Count(usize),
    Seconds(usize),
    Elapsed,
    /// Why it cannot be had.
    Missing(String),
    Apply(Operator, Box<[Step; 2]>),
    Choose(Box<[Step; 3]>),
    /// A part whose terms, listed here, are best taken from one group.
    Together(Vec<usize>, Box<Step>),
}

impl Step {
    pub fn apply(operator: Operator, left: Self, right: Self) -> Self {
        match (left, right) {
            (Self::Number(left), Self::Number(right)) => Self::Number(operator.apply(left, right)),
            (missing @ Self::Missing(_), _) | (_, missing @ Self::Missing(_)) => missing,
            (left, right) => Self::Apply(operator, Box::new([left, right])),
        }
    }

    /// Sorted, and each once.
    pub fn terms(&self) -> Vec<usize> {
        let (mut terms, mut pending) = (Vec::new(), vec![self]);
        while let Some(step) = pending.pop() {
            match step {
                Self::Count(term) | Self::Seconds(term) => terms.push(*term),
                Self::Together(inside, _) => terms.extend(inside),
                Self::Apply(_, parts) => pending.extend(&parts[..]),
                Self::Choose(parts) => pending.extend(&parts[..]),
                Self::Number(_) | Self::Elapsed | Self::Missing(_) => {}
            }
        }
        terms.sort_unstable();
        terms.dedup();
        terms
    }

    /// A formula that is too large is cut at its outermost operators, which keeps each ratio's two sides together.
    pub fn divide(&mut self, fits: &dyn Fn(&[usize]) -> bool) -> Vec<Vec<usize>> {
        let terms = self.terms();
        let parts = match self {
            _ if terms.is_empty() => return Vec::new(),
            Self::Apply(_, parts) if terms.len() > 1 && !fits(&terms) => &mut parts[..],
            Self::Choose(parts) if terms.len() > 1 && !fits(&terms) => &mut parts[..],
            _ => {
                *self = Self::Together(terms.clone(), Box::new(std::mem::replace(self, Self::Elapsed)));
                return vec![terms];
            }
        };
        parts.iter_mut().flat_map(|part| part.divide(fits)).collect()
    }
}
