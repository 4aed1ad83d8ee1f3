//! Distributions of delay that can be sent between processes and merged without loss.

use std::ops::AddAssign;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Microseconds, to three significant digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn record(&mut self, delay: Duration) {
        self.record_micros(delay.as_micros() as u64, 1);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn summary(&self) -> Percentiles {
        let at = |quantile| match self.0.is_empty() {
            true => 0.0,
            false => self.0.value_at_quantile(quantile) as f64 / 1000.0,
        };
        let count = self.count();
        Percentiles {
            count,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        }
    }

    /// Milliseconds by the number of nines in the percentile, as far as the count can tell.
    pub fn curve(&self) -> Vec<(f64, f64)> {
        let nines = (0..).map(|step| f64::from(step) / 20.0);
        let known = nines.take_while(|&nines| 10f64.powf(nines) <= self.count() as f64);
        let at = |nines: f64| self.0.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64 / 1000.0;
        known.map(|nines| (nines, at(nines))).collect()
    }

    fn record_micros(&mut self, micros: u64, count: u64) {
        self.0.record_n(micros.min(MICROS_MAX), count).expect("the histogram grows as needed");
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("up to five digits are supported"))
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        self.0 += &other.0;
    }
}

/// As pairs of value and count, so that an idle worker's report is a few bytes.
impl Serialize for Latencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let buckets = self.0.iter_recorded();
        serializer.collect_seq(buckets.map(|it| (it.value_iterated_to(), it.count_at_value())))
    }
}

impl<'de> Deserialize<'de> for Latencies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut latencies = Self::default();
        for (micros, count) in Vec::deserialize(deserializer)? {
            latencies.record_micros(micros, count);
        }
        Ok(latencies)
    }
}

/// In milliseconds, and all zero when `count` is.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Percentiles {
    pub count: u64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// The text of an HdrHistogram interval log.
pub struct HistogramLog(Vec<u8>);

impl HistogramLog {
    pub fn starting_now() -> Self {
        let mut text = Vec::new();
        IntervalLogWriterBuilder::new()
            .add_comment("Values are microseconds. Untagged intervals are of personal events.")
            .with_start_time(SystemTime::now())
            .begin_log_with(&mut text, &mut V2DeflateSerializer::new())
            .expect("a vector takes every write");
        Self(text)
    }

    pub fn append(&mut self, tag: Option<&str>, from: Duration, to: Duration, of: &Latencies) {
        if of.count() == 0 {
            return;
        }
        IntervalLogWriterBuilder::new()
            .with_max_value_divisor(1000.0)
            .begin_log_with(&mut self.0, &mut V2DeflateSerializer::new())
            .expect("a vector takes every write")
            .write_histogram(&of.0, from, to - from, tag.and_then(Tag::new))
            .expect("counts are below 2^63");
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// Twelve days, which is longer than any run.
const MICROS_MAX: u64 = 1 << 40;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_crossed_a_pipe_merge_into_the_whole() {
        let (mut whole, mut merged) = (Latencies::default(), Latencies::default());
        for delays in [1..500, 500..3000] {
            let mut part = Latencies::default();
            for delay in delays.map(Duration::from_millis) {
                part.record(delay);
                whole.record(delay);
            }
            merged += &serde_json::from_str(&serde_json::to_string(&part).unwrap()).unwrap();
        }
        assert!(merged.0 == whole.0);
        assert!((merged.summary().p99 - 2970.0).abs() < 3.0);
    }
}
