//! Formulas, in the dialects of perf, Intel and Arm at once.

mod lexer;
mod parser;

pub use parser::parse;

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Number(f64),
    /// An event in perf's syntax, or another metric.
    Name(String),
    /// A fact about the machine, such as `#smt_on`. In lower case.
    Constant(String),
    Apply(Operator, Box<[Expr; 2]>),
    /// The condition, the value if it holds, and the value otherwise.
    Choose(Box<[Expr; 3]>),
    Ask(Question, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// perf's `d_ratio`, which is 0 where the divisor is.
    Ratio,
    Remainder,
    Min,
    Max,
    Less,
    Greater,
    AtMost,
    AtLeast,
    And,
    Or,
    Xor,
}

/// The functions whose argument is not a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    HasEvent,
    /// How many PMUs the event is summed over.
    SourceCount,
    /// The CPU time that the event's count stands for.
    Seconds,
    CpuIs,
}

impl Operator {
    /// A division by zero gives NaN, which only a factor of 0 makes harmless: no events, so no cost.
    pub(crate) fn apply(self, left: f64, right: f64) -> f64 {
        let truth = |holds: bool| f64::from(u8::from(holds));
        match self {
            Self::Multiply if left == 0.0 || right == 0.0 => 0.0,
            _ if left.is_nan() || right.is_nan() => f64::NAN,
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide if right == 0.0 => f64::NAN,
            Self::Ratio if right == 0.0 => 0.0,
            Self::Divide | Self::Ratio => left / right,
            Self::Remainder => left % right,
            Self::Min => left.min(right),
            Self::Max => left.max(right),
            Self::Less => truth(left < right),
            Self::Greater => truth(left > right),
            Self::AtMost => truth(left <= right),
            Self::AtLeast => truth(left >= right),
            Self::And => truth(left != 0.0 && right != 0.0),
            Self::Or => truth(left != 0.0 || right != 0.0),
            Self::Xor => truth((left != 0.0) != (right != 0.0)),
        }
    }
}

impl Expr {
    pub(crate) fn apply(operator: Operator, left: Self, right: Self) -> Self {
        Self::Apply(operator, Box::new([left, right]))
    }

    /// The count of `event` on one of the units that it is summed over.
    pub(crate) fn per_unit(event: String) -> Self {
        Self::apply(Operator::Divide, Self::Name(event.clone()), Self::Ask(Question::SourceCount, event))
    }

    /// Replaces each name for which `meaning` has something.
    pub(crate) fn substitute(&mut self, meaning: &impl Fn(&str) -> Option<Self>) {
        match self {
            Self::Name(name) => *self = meaning(name).unwrap_or(Self::Name(name.clone())),
            Self::Ask(_, name) => {
                if let Some(Self::Name(event)) = meaning(name) {
                    *name = event;
                }
            }
            Self::Apply(_, parts) => parts.iter_mut().for_each(|part| part.substitute(meaning)),
            Self::Choose(parts) => parts.iter_mut().for_each(|part| part.substitute(meaning)),
            Self::Number(_) | Self::Constant(_) => {}
        }
    }

    /// The value of a threshold, over the values of metrics. Either side of `|` or `&` may settle it alone.
    pub fn judge(&self, value_of: &impl Fn(&str) -> Option<f64>) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => value_of(name),
            Self::Apply(operator, parts) => {
                match (operator, parts[0].judge(value_of), parts[1].judge(value_of)) {
                    (_, Some(left), Some(right)) => Some(operator.apply(left, right)),
                    (Operator::Or, left, right) => left.or(right).filter(|known| *known != 0.0),
                    (Operator::And, left, right) => left.or(right).filter(|known| *known == 0.0),
                    _ => None,
                }
            }
            Self::Choose(parts) => {
                parts[if parts[0].judge(value_of)? != 0.0 { 1 } else { 2 }].judge(value_of)
            }
            Self::Constant(_) | Self::Ask(..) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_bind_as_in_perf() {
        let value_of = |name: &str| {
            [("a", 2.0), ("b-c", 3.0), ("cpu/x,cmask=1/u", 5.0)]
                .iter()
                .find(|known| known.0 == name)
                .map(|known| known.1)
        };
        let check =
            |text: &str, expected| assert_eq!(parse(text).unwrap().judge(&value_of), expected, "{text}");
        check("1 + a * 3 - 4 / a - 1", Some(4.0));
        check(r"b\-c - -a", Some(5.0));
        check(r"cpu@x\,cmask\=1@u * 1e1 + .5", Some(50.5));
        check("1 if a > = 3 else 7 if a < 3 else 9", Some(7.0));
        check("1 | 1 ^ 1", Some(1.0));
        check("d_ratio(a, 0) + max(a, min(0x10, 20))", Some(16.0));
        check("0 * (a / 0)", Some(0.0));
        check("a > 1 || unknown > 1", Some(1.0));
        check("a > 1 && unknown > 1", None);
    }

    #[test]
    fn bad_formulas_say_why() {
        let deep = "(".repeat(5000) + "1" + &")".repeat(5000);
        let long = "1+".repeat(50_000) + "1";
        let tall = "(".repeat(100) + "1" + &("+1".repeat(99) + ")").repeat(100);
        for text in
            ["", "1 +", "(a", "a b", "foo(1)", "min(1)", "1 if a", "cpu@x", "a $ b", &deep, &long, &tall]
        {
            assert!(parse(text).is_err(), "{text:.20}");
        }
    }
}
