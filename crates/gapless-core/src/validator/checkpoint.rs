//! Saving and restoring a validator.

use super::Validator;

/// The first byte of a checkpoint. The rest is MessagePack, with each struct's fields in order.
const FORMAT: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("the validator's state has format {0}, and this release reads format {FORMAT}")]
    Format(u8),
    #[error("the validator's state is damaged: {0}")]
    Damaged(#[from] rmp_serde::decode::Error),
}

impl Validator {
    pub fn checkpoint(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT];
        rmp_serde::encode::write(&mut bytes, self).expect("writing to memory cannot fail");
        bytes
    }

    pub fn restore(bytes: &[u8]) -> Result<Self, CheckpointError> {
        match bytes.split_first() {
            Some((&FORMAT, state)) => Ok(rmp_serde::from_slice(state)?),
            other => Err(CheckpointError::Format(
                other.map_or(0, |(&format, _)| format),
            )),
        }
    }
}
