//! End-to-end tests through the binary. None needs a server.
