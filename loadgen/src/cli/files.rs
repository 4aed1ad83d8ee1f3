//! The flags that ask for a report in a file.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct ReportFiles {
    /// Write the report as JSON
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub json: Option<PathBuf>,
    /// Write the report as one self-contained page, with plots
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub html: Option<PathBuf>,
}
