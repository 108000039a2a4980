//! The `wlm` statements.
