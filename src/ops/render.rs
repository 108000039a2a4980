//! A reply of the console as text.

use std::iter;

use crate::backend::ResultSet;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Layout {
    /// Aligned columns
    Table,
    /// One line for each column, as after \G
    Vertical,
    /// A header and rows, separated by tabs, with \t, \n and \\ escaped
    Tsv,
    /// The values as they are and no header, to save `wlm export`
    Raw,
}

pub(super) fn render(result: &ResultSet, layout: Layout) -> String {
    let show = |cell: &Option<String>| match (cell, layout) {
        (None, _) => "NULL".into(),
        (Some(text), Layout::Raw) => text.clone(),
        (Some(text), Layout::Tsv) => visible(&text.replace('\\', "\\\\")),
        (Some(text), _) => visible(text),
    };
    let rows: Vec<Vec<_>> = result
        .rows
        .iter()
        .map(|row| row.iter().map(show).collect())
        .collect();
    let tabbed = |row: &Vec<String>| row.join("\t");
    let lines: Vec<_> = match layout {
        _ if result.columns.is_empty() => Vec::new(),
        Layout::Table => table(&result.columns, &rows),
        Layout::Vertical => vertical(&result.columns, &rows),
        Layout::Tsv => iter::once(&result.columns)
            .chain(&rows)
            .map(tabbed)
            .collect(),
        Layout::Raw => rows.iter().map(tabbed).collect(),
    };
    lines.into_iter().map(|line| line + "\n").collect()
}

fn table(columns: &[String], rows: &[Vec<String>]) -> Vec<String> {
    // One huge statement must not pad every other row to its length.
    const WIDEST: usize = 120;
    let mut widths = vec![0; columns.len()];
    for row in iter::once(columns).chain(rows.iter().map(Vec::as_slice)) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, WIDEST);
        }
    }
    let line = |row: &[String]| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|"
    };
    let rule = widths
        .iter()
        .map(|width| format!("+{}", "-".repeat(width + 2)));
    let rule = rule.collect::<String>() + "+";
    let head = [rule.clone(), line(columns), rule.clone()];
    head.into_iter()
        .chain(rows.iter().map(|row| line(row)))
        .chain([rule])
        .collect()
}

fn vertical(columns: &[String], rows: &[Vec<String>]) -> Vec<String> {
    let width = columns.iter().map(String::len).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        lines.push(format!("{:*^62}", format!(" {}. row ", index + 1)));
        let cells = columns.iter().zip(row);
        lines.extend(cells.map(|(name, cell)| format!("{name:>width$}: {cell}")));
    }
    lines
}

/// Clients choose some of this text, and must not get to drive the operator's terminal with it.
fn visible(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c.is_control() {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_raw_layout_lets_control_characters_through() {
        let result = ResultSet {
            columns: vec!["id".into(), "sql".into()],
            rows: vec![vec![None, Some("a\\\t\x1b".into())]],
            ..ResultSet::default()
        };
        assert_eq!(render(&result, Layout::Raw), "NULL\ta\\\t\x1b\n");
        assert_eq!(
            render(&result, Layout::Tsv),
            "id\tsql\nNULL\ta\\\\\\t\\u{1b}\n"
        );
        assert!(render(&result, Layout::Vertical).ends_with("*\n id: NULL\nsql: a\\\\t\\u{1b}\n"));
        let table = render(&result, Layout::Table);
        assert_eq!(table.lines().nth(1), Some("| id   | sql        |"));
        assert_eq!(table.lines().nth(3), Some(r"| NULL | a\\t\u{1b} |"));
    }
}
