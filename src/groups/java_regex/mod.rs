//! A selector's regex, read as Java reads it, since that is what a Trino file means.
//!
//! The text is rewritten for the `regex` crate with every flag applied and every set spelt out, so
//! that nothing is left for the two to read differently. What the crate cannot do is refused, and
//! what it does nearly gets a warning. Its own spellings, which Java rejects, are accepted too.
//!
//! | File | Job |
//! |---|---|
//! | `input` | The characters, after `\Q…\E` and under the flags in force |
//! | `classes` | Named sets: `\w`, `\p{Alnum}`, and the other case of a letter |
//! | `atoms` | What matches one character: escapes and `[…]` |
//! | `translate` | Groups, anchors and repetition |

mod atoms;
mod classes;
mod input;
mod translate;

pub use translate::compile;
