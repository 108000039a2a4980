//! Settings from what people type.
