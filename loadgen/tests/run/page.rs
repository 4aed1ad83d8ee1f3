//! The HTML report.

use crate::harness::Loadgen;
use crate::mock::{Faults, Mock};

#[test]
fn the_page_has_the_summary_and_every_plot_and_refers_to_nothing() {
    let (mock, file) = (Mock::start(Faults::default()), tempfile::NamedTempFile::new().unwrap());
    let flags = format!("{} --html {}", mock.flags(), file.path().display());
    Loadgen::run(&(flags + " --connections 3 --rate 50 --duration 1s")).expect(0, &[]);
    let page = std::fs::read_to_string(file.path()).unwrap();
    assert!(page.contains("50 published, 50 delivered"));
    assert!(page.contains("<td>3 connections for 1s, 50 events/s of 120 bytes by the API</td>"));
    assert!(!page.contains(crate::harness::API_KEY) && !page.contains("<pre"));
    assert_eq!(page.matches("<svg").count(), 6);
    for unwanted in ["src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}
