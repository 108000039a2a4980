//! Bounded history per pattern, and all that is known of one statement.
