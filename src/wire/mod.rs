//! MySQL packets, without I/O.
