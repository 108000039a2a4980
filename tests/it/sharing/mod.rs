//! A session that moves between server connections cannot tell, and shares nothing with another.

mod random;
mod state;
mod twin;
