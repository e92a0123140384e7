//! Runs the Gapless validator on a live pipeline.

pub mod connect;
