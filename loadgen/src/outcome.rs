//! How a command ended.

use std::process::ExitCode;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    /// What was missed may be the generator's doing, and not the gateways'.
    Inconclusive,
    /// The set-up is wrong, so nothing was learnt about the gateways.
    Aborted,
    Interrupted,
}

impl Outcome {
    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Aborted => 2,
            Self::Inconclusive => 3,
            Self::Interrupted => 130,
        })
    }
}
