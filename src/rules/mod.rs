//! Rules and their compiled matcher.
