//! Console socket, HTTP, dashboard and signals.
