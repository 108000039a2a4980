//! Packets over a socket, for client and server connections alike.
//!
//! | File | Job |
//! |---|---|
//! | `fault` | Why a connection ended, and whose fault that was |
//! | `stream` | TCP, a Unix socket, or TLS over either |
//! | `read_buffer` | Bytes that were read and not yet passed on |
//! | `packet_stream` | A stream with its read buffer and sequence id |

mod fault;
mod packet_stream;
mod read_buffer;
mod stream;

pub use fault::{Fault, Party};
pub use packet_stream::PacketStream;
pub use stream::Stream;
