//! End-to-end tests through the binary. None needs a server.

mod check;
mod dense;
mod fuzz;
mod properties;
mod run;
mod support;

mod formats;
