//! End-to-end tests through the binary. None needs a server.

mod check;
mod dense;
mod properties;
mod support;

mod formats;
