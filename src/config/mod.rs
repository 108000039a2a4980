//! Flags, environment and file to typed settings.
