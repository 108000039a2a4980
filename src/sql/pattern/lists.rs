//! Folds `IN` lists and `VALUES` rows while a pattern is written, so that it never grows long.
//!
//! An item is dropped when it repeats an earlier one. Items that differ stay, since a row with a
//! subquery or a `SLEEP` is other work than a row of literals.

use std::ops::Range;

/// An item is compared with this many earlier ones, which keeps the work linear.
pub const REMEMBERED_ITEMS: usize = 16;

#[derive(Debug, Default)]
pub struct Lists {
    /// Innermost last.
    open: Vec<List>,
    /// The items of all open lists, as ranges of the pattern.
    items: Vec<Range<usize>>,
}

#[derive(Debug)]
struct List {
    /// The depth of parentheses at which its commas stand.
    depth: usize,
    /// `VALUES` rows have no parenthesis of their own around them.
    is_rows: bool,
    first_item: usize,
    item_start: usize,
}

impl Lists {
    pub fn clear(&mut self) {
        self.open.clear();
        self.items.clear();
    }

    pub fn shrink(&mut self) {
        self.clear();
        self.open.shrink_to(REMEMBERED_ITEMS);
        self.items.shrink_to(4 * REMEMBERED_ITEMS);
    }

    pub fn begin(&mut self, depth: usize, is_rows: bool, item_start: usize) {
        self.open.push(List {
            depth,
            is_rows,
            first_item: self.items.len(),
            item_start,
        });
    }

    pub fn is_at(&self, depth: usize) -> bool {
        self.open.last().is_some_and(|list| list.depth == depth)
    }

    pub fn has_rows_at(&self, depth: usize) -> bool {
        self.open
            .last()
            .is_some_and(|list| list.depth == depth && list.is_rows)
    }

    /// Ends the item that `out` ends with, and returns its text there or in its earlier twin.
    pub fn end_item<'o>(&mut self, out: &'o mut Vec<u8>) -> &'o [u8] {
        let Some(list) = self.open.last_mut() else {
            return &[];
        };
        let item = list.item_start.min(out.len())..out.len();
        let earlier = &self.items[list.first_item..];
        let twin = earlier
            .iter()
            .find(|&kept| out.get(kept.clone()) == Some(&out[item.clone()]));
        let kept = match twin {
            Some(twin) => {
                out.truncate(item.start.saturating_sub(", ".len()));
                twin.clone()
            }
            None if earlier.len() < REMEMBERED_ITEMS => {
                self.items.push(item.clone());
                item
            }
            None => item,
        };
        list.item_start = out.len() + ", ".len();
        out.get(kept).unwrap_or_default()
    }

    /// Leaves the innermost list as it stands.
    pub fn end(&mut self) {
        if let Some(list) = self.open.pop() {
            self.items.truncate(list.first_item);
        }
    }
}

/// How many `?` stand in an item such as `(?, ?, ?)`, if it holds nothing else.
pub fn plain_row_width(item: &[u8]) -> Option<usize> {
    let rest = item.strip_prefix(b"(?")?.strip_suffix(b")")?;
    rest.chunks(3)
        .all(|chunk| chunk == b", ?")
        .then_some(1 + rest.len() / 3)
}
