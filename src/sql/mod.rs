//! Bytes of SQL to statements, pattern, class, kind, tables and hints.
