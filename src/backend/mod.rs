//! Dialling the server, and the control connection.
