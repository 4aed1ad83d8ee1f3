//! Line plots, as inline SVG. Both axes start at zero.

use std::fmt::{self, Display, Formatter};

pub struct Plot {
    title: &'static str,
    axis: Axis,
    lines: Vec<(&'static str, Vec<(f64, f64)>)>,
}

/// What `x` means.
pub enum Axis {
    /// With its unit.
    Linear(&'static str),
    /// A percentile by its number of nines: 2 is 99%.
    Nines,
}

impl Plot {
    pub fn new(title: &'static str, axis: Axis) -> Self {
        Self { title, axis, lines: Vec::new() }
    }

    /// A line without points is left out.
    pub fn line(mut self, name: &'static str, points: Vec<(f64, f64)>) -> Self {
        self.lines.extend((!points.is_empty()).then_some((name, points)));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

impl Display for Plot {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let points = self.lines.iter().flat_map(|(_, points)| points);
        let (x_max, y_max) = points.fold((0.0, 0.0), |max, (x, y)| (x.max(max.0), y.max(max.1)));
        let (across, unit) = match self.axis {
            Axis::Linear(unit) => (Scale::covering(x_max), unit),
            Axis::Nines => (Scale { step: 1.0, steps: x_max.ceil().max(1.0) as u32 }, "percentile"),
        };
        let up = Scale::covering(y_max);
        let x = |value| LEFT + across.share(value) * (RIGHT - LEFT);
        let y = |value| BOTTOM - up.share(value) * (BOTTOM - TOP);

        write!(out, "<figure><figcaption><b>{}</b>", self.title)?;
        for (index, (name, _)) in self.lines.iter().enumerate() {
            write!(out, r#"<span class="line{index}">{name}</span>"#)?;
        }
        write!(
            out,
            r#"</figcaption><svg viewBox="0 0 520 230" role="img" aria-label="{}">"#,
            self.title
        )?;
        for tick in up.ticks() {
            let (at, label) = (y(tick), up.label(tick));
            write!(out, r#"<path class="grid" d="M{LEFT} {at:.1}H{RIGHT}"/>"#)?;
            write!(out, r#"<text class="y" x="{LEFT}" dx="-8" y="{at:.1}" dy="4">{label}</text>"#)?;
        }
        for tick in across.ticks() {
            let label = match self.axis {
                Axis::Linear(_) => across.label(tick),
                Axis::Nines => {
                    let decimals = (tick as usize).saturating_sub(2);
                    format!("{:.decimals$}", 100.0 - 100.0 * 10f64.powf(-tick))
                }
            };
            write!(out, r#"<text x="{:.1}" y="{BOTTOM}" dy="18">{label}</text>"#, x(tick))?;
        }
        write!(out, r#"<text x="{}" y="{BOTTOM}" dy="34">{unit}</text>"#, LEFT.midpoint(RIGHT))?;
        for (index, (_, points)) in self.lines.iter().enumerate() {
            write!(out, r#"<polyline class="line{index}" points=""#)?;
            // The first point goes in twice, so that a line of one point is drawn as a dot.
            for &(across, up) in points.first().into_iter().chain(points) {
                write!(out, "{:.1},{:.1} ", x(across), y(up))?;
            }
            write!(out, r#""/>"#)?;
        }
        writeln!(out, "</svg></figure>")
    }
}

struct Scale {
    step: f64,
    steps: u32,
}

impl Scale {
    /// At most five round steps.
    fn covering(max: f64) -> Self {
        let max = if max > 0.0 { max } else { 1.0 };
        let power = 10f64.powf((max / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|it| it * 5.0 >= max);
        let step = step.unwrap_or(10.0 * power);
        Self { step, steps: (max / step).ceil() as u32 }
    }

    fn share(&self, value: f64) -> f64 {
        value / (self.step * f64::from(self.steps))
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|index| self.step * f64::from(index))
    }

    fn label(&self, tick: f64) -> String {
        let decimals = (-self.step.log10()).ceil() as usize;
        format!("{tick:.decimals$}")
    }
}

const LEFT: f64 = 60.0;
const RIGHT: f64 = 495.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 190.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        for (max, labels) in
            [(0.07, "0.00 0.02 0.04 0.06 0.08"), (2001.0, "0 500 1000 1500 2000 2500")]
        {
            let scale = Scale::covering(max);
            assert_eq!(Vec::from_iter(scale.ticks().map(|it| scale.label(it))).join(" "), labels);
        }
    }
}
