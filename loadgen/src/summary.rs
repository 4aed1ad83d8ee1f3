//! What a person is told, with the verdict first. The terminal and the page show the same one.

use std::fmt::{self, Display, Formatter};

use crate::outcome::Outcome;

pub struct Summary {
    pub outcome: Outcome,
    /// What the outcome means, and why it is so.
    pub verdict: Vec<String>,
    pub warnings: Vec<String>,
    pub tables: Vec<Table>,
}

pub struct Table {
    pub title: String,
    /// Of the figures that follow each row's label. With none, a row is a label and a text.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// Sentences that follow it.
    pub notes: Vec<String>,
}

impl Table {
    pub fn of_facts(title: &str, facts: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self::of_figures(
            title,
            &[],
            facts.into_iter().map(|(label, text)| vec![label.into(), text]),
        )
    }

    pub fn of_figures(
        title: &str,
        headings: &[&'static str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            title: title.into(),
            headings: headings.into(),
            rows: rows.into_iter().collect(),
            notes: Vec::new(),
        }
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:?}", self.outcome)?;
        self.verdict.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "  warning: {warning}"))?;
        self.tables.iter().try_for_each(|table| write!(out, "\n{table}"))
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let headings: Vec<_> = self.headings.iter().map(|&it| String::from(it)).collect();
        let rows = || [&headings].into_iter().filter(|it| !it.is_empty()).chain(&self.rows);
        let width =
            |column: usize| rows().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        writeln!(out, "{}", self.title)?;
        for row in rows() {
            for (column, cell) in row.iter().enumerate() {
                let width = width(column).unwrap_or(0);
                match column {
                    0 => write!(out, "  {cell:<width$}")?,
                    _ if headings.is_empty() => write!(out, "   {cell}")?,
                    _ => write!(out, "   {cell:>width$}")?,
                }
            }
            writeln!(out)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "  {note}"))
    }
}
