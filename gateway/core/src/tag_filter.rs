//! A subscriber's choice among a channel's publications, by their tags.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use compact_str::CompactString;

use crate::Error;

/// A tree whose leaves each test one tag.
#[derive(Clone)]
pub struct TagFilter {
    test: Test,
    key: CompactString,
    /// One operand, or the sorted list of `in` and `nin`.
    values: Box<[CompactString]>,
    children: Box<[TagFilter]>,
}

/// A node of a filter as a client writes it. Which fields it needs depends on `op` and `cmp`.
#[derive(Default)]
pub struct FilterNode {
    pub op: String,
    pub key: String,
    pub cmp: String,
    pub val: String,
    pub vals: Vec<String>,
    pub nodes: Vec<FilterNode>,
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    And,
    Or,
    Not,
    Equals,
    Differs,
    StartsWith,
    EndsWith,
    Contains,
    IsListed,
    IsNotListed,
    Exists,
    IsMissing,
    Above,
    AtLeast,
    Below,
    AtMost,
}

impl TagFilter {
    pub fn new(root: FilterNode) -> Result<Self, Error> {
        Self::read(root, 1, &mut 0).map_err(|cause| Error::invalid(format!("tf: {cause}")))
    }

    pub fn matches(&self, tags: &BTreeMap<String, String>) -> bool {
        let (tag, operand) = (tags.get(self.key.as_str()), self.values.first());
        let holds =
            |test: fn(&str, &str) -> bool| tag.zip(operand).is_some_and(|(a, b)| test(a, b));
        let order = || compare_numbers(tag?, operand?);
        let is_listed = || {
            let tag = tag.map_or("", String::as_str);
            self.values.binary_search_by(|value| value.as_str().cmp(tag)).is_ok()
        };
        match self.test {
            Test::And => self.children.iter().all(|child| child.matches(tags)),
            Test::Or => self.children.iter().any(|child| child.matches(tags)),
            Test::Not => !self.children[0].matches(tags),
            Test::Equals => holds(|tag, operand| tag == operand),
            Test::Differs => !holds(|tag, operand| tag == operand),
            Test::StartsWith => holds(|tag, operand| tag.starts_with(operand)),
            Test::EndsWith => holds(|tag, operand| tag.ends_with(operand)),
            Test::Contains => holds(|tag, operand| tag.contains(operand)),
            Test::IsListed => is_listed(),
            Test::IsNotListed => !is_listed(),
            Test::Exists => tag.is_some(),
            Test::IsMissing => tag.is_none(),
            Test::Above => order().is_some_and(Ordering::is_gt),
            Test::AtLeast => order().is_some_and(Ordering::is_ge),
            Test::Below => order().is_some_and(Ordering::is_lt),
            Test::AtMost => order().is_some_and(Ordering::is_le),
        }
    }

    /// An upper estimate of the memory that it takes.
    pub fn footprint(&self) -> usize {
        let values: usize = self.values.iter().map(|it| size_of_val(it) + it.len()).sum();
        size_of::<Self>()
            + self.key.len()
            + values
            + self.children.iter().map(Self::footprint).sum::<usize>()
    }

    /// `count` is the number of nodes read so far.
    fn read(node: FilterNode, depth: usize, count: &mut usize) -> Result<Self, String> {
        *count += 1;
        if depth > DEPTH_MAX || *count > NODES_MAX {
            return Err(format!("it has over {DEPTH_MAX} levels, or over {NODES_MAX} nodes"));
        }
        let FilterNode { op, key, cmp, val, mut vals, nodes } = node;
        let (name, tests) =
            if op.is_empty() { (&cmp, &COMPARISONS[..]) } else { (&op, &OPERATORS[..]) };
        let found = tests.iter().find(|(known, _)| known == name);
        let &(name, test) = found.ok_or("an op or a cmp is unknown, or both are missing")?;
        let (is_complete, needs) = match test {
            Test::And | Test::Or => (!nodes.is_empty(), "at least one of nodes"),
            Test::Not => (nodes.len() == 1, "exactly one of nodes"),
            Test::Exists | Test::IsMissing => (val.is_empty() && vals.is_empty(), "no val or vals"),
            Test::IsListed | Test::IsNotListed => {
                (!key.is_empty() && val.is_empty() && !vals.is_empty(), "key and vals, and no val")
            }
            _ => {
                (!key.is_empty() && !val.is_empty() && vals.is_empty(), "key and val, and no vals")
            }
        };
        if !is_complete {
            return Err(format!("{name} needs {needs}"));
        }
        vals.sort_unstable();
        let values =
            vals.into_iter().chain(Some(val).filter(|val| !val.is_empty())).map(Into::into);
        let children = nodes.into_iter().filter(|_| !op.is_empty());
        let children = children.map(|child| Self::read(child, depth + 1, count));
        Ok(Self {
            test,
            key: key.into(),
            values: values.collect(),
            children: children.collect::<Result<_, _>>()?,
        })
    }
}

impl From<&TagFilter> for FilterNode {
    fn from(filter: &TagFilter) -> Self {
        let name = |tests: &[(&str, Test)]| {
            tests.iter().find(|(_, test)| *test == filter.test).map_or("", |it| it.0).to_owned()
        };
        let values = filter.values.iter().map(CompactString::to_string);
        let (val, vals) = match filter.test {
            Test::IsListed | Test::IsNotListed => (String::new(), values.collect()),
            _ => (values.collect(), Vec::new()),
        };
        let (key, nodes) =
            (filter.key.to_string(), filter.children.iter().map(Into::into).collect());
        Self { op: name(&OPERATORS), key, cmp: name(&COMPARISONS), val, vals, nodes }
    }
}

/// Compares exact decimals of any length. `None` unless both are such numbers.
fn compare_numbers(one: &str, other: &str) -> Option<Ordering> {
    let ((is_negative, size), (other_is_negative, other_size)) = (decimal(one)?, decimal(other)?);
    Some(match (is_negative, other_is_negative) {
        (false, false) => size.cmp(&other_size),
        (true, true) => other_size.cmp(&size),
        _ => other_is_negative.cmp(&is_negative),
    })
}

/// Whether a number is below zero, and its digits in a form that sorts by size.
fn decimal(text: &str) -> Option<(bool, (usize, &str, &str))> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) || fraction.len() > FRACTION_DIGITS_MAX {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let is_zero = whole.is_empty() && fraction.is_empty();
    Some((text.starts_with('-') && !is_zero, (whole.len(), whole, fraction)))
}

const OPERATORS: [(&str, Test); 3] = [("and", Test::And), ("or", Test::Or), ("not", Test::Not)];
const COMPARISONS: [(&str, Test); 13] = [
    ("eq", Test::Equals),
    ("neq", Test::Differs),
    ("sw", Test::StartsWith),
    ("ew", Test::EndsWith),
    ("ct", Test::Contains),
    ("in", Test::IsListed),
    ("nin", Test::IsNotListed),
    ("ex", Test::Exists),
    ("nex", Test::IsMissing),
    ("gt", Test::Above),
    ("gte", Test::AtLeast),
    ("lt", Test::Below),
    ("lte", Test::AtMost),
];
/// A reactor goes through the nodes for each event and each subscriber.
const NODES_MAX: usize = 128;
const DEPTH_MAX: usize = 16;
/// As in Centrifugo.
const FRACTION_DIGITS_MAX: usize = 19;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_compared_exactly() {
        let large = "9".repeat(45);
        let ascending =
            [&format!("-{large}"), "-10", "-9.5", "-0.01", "0", "0.09", "0.1", "2", "10", &large];
        for (index, one) in ascending.iter().enumerate() {
            for (other_index, other) in ascending.iter().enumerate() {
                assert_eq!(
                    compare_numbers(one, other),
                    Some(index.cmp(&other_index)),
                    "{one} {other}"
                );
            }
        }
        for (one, other) in [("+5", "5"), ("5.0", "05"), ("-0", "0.0")] {
            assert_eq!(compare_numbers(one, other), Some(Ordering::Equal));
        }
        for text in ["", "1e3", ".5", "5.", " 5", "+-5", "0.00000000000000000001"] {
            assert_eq!(compare_numbers(text, "1"), None, "{text}");
        }
    }
}
