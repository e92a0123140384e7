//! A stretch of simulated time, and the geometry of drawing over it.

use std::fmt::Write;
use std::time::Duration;

/// Bars across a lane. It bounds a page's size however long the run is.
pub const BINS: usize = 150;
const MOST_TICKS: u128 = 10;
const MOST_CLOSE_UPS: usize = 4;
const CLOSE_UP_MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub from: Duration,
    pub to: Duration,
}

impl Window {
    fn length(self) -> Duration {
        self.to
            .saturating_sub(self.from)
            .max(Duration::from_millis(1))
    }

    pub fn overlaps(self, from: Duration, to: Duration) -> bool {
        from <= self.to && self.from <= to
    }

    pub fn percent(self, at: Duration) -> f64 {
        (at.saturating_sub(self.from).div_duration_f64(self.length()) * 100.0).min(100.0)
    }

    /// The CSS that lays an element over a stretch.
    pub fn place(self, from: Duration, to: Duration) -> String {
        let (left, right) = (self.percent(from), self.percent(to));
        format!("left:{left:.2}%;width:{:.2}%", right - left)
    }

    /// Round times for the axis, with room for the last label.
    pub fn ticks(self) -> impl Iterator<Item = Duration> {
        let steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].into_iter();
        let mut steps = steps.chain((0..).map(|doublings| 3600 << doublings));
        let fits =
            |seconds: &u64| self.length().as_millis() <= u128::from(*seconds) * 1000 * MOST_TICKS;
        let step = steps.find(fits).unwrap_or(1);
        (self.from.as_secs() / step..)
            .map(move |count| Duration::from_secs(count * step))
            .skip_while(move |at| *at < self.from)
            .take_while(move |at| self.percent(*at) < 95.0)
    }

    /// Bins are whole steps of the simulator. Otherwise a steady rate would be drawn as a comb.
    pub fn bins(self, tick: Duration) -> Bins {
        let ticks = self.length().div_duration_f64(tick) / BINS as f64;
        Bins {
            window: self,
            width: tick.mul_f64(ticks.ceil()),
        }
    }

    /// A staircase through levels from 0 to 100, which come in time order.
    pub fn staircase(self, levels: impl Iterator<Item = (Duration, f64)>) -> String {
        let mut steps: Vec<(u32, u32)> = Vec::new();
        for (at, level) in levels.take_while(|(at, _)| *at <= self.to) {
            let step = (
                (self.percent(at) * 10.0) as u32,
                100 - level.clamp(0.0, 100.0).round() as u32,
            );
            steps.pop_if(|last| last.0 == step.0);
            if steps.last().is_none_or(|last| last.1 != step.1) {
                steps.push(step);
            }
        }
        let path: String = steps.iter().map(|(x, y)| format!("H{x}V{y}")).collect();
        format!("M0 100{path}H1000")
    }

    /// Windows around the busiest clusters of stretches that would be too small to see in this one.
    pub fn close_ups(self, stretches: impl Iterator<Item = Self>) -> Vec<Self> {
        let is_small = |stretch: &Self| stretch.length() * 8 < self.length();
        let mut moments: Vec<_> = stretches
            .filter(is_small)
            .flat_map(|stretch| [stretch.from, stretch.to])
            .collect();
        moments.sort();
        let mut clusters: Vec<_> = moments
            .chunk_by(|earlier, later| *later - *earlier <= CLOSE_UP_MARGIN * 3)
            .collect();
        clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.len()));
        let around = |cluster: &[Duration]| Self {
            from: Duration::from_secs(cluster[0].saturating_sub(CLOSE_UP_MARGIN).as_secs()),
            to: (cluster[cluster.len() - 1] + CLOSE_UP_MARGIN)
                .min(self.to)
                .max(cluster[0]),
        };
        let mut close_ups: Vec<_> = clusters
            .into_iter()
            .map(around)
            .filter(is_small)
            .take(MOST_CLOSE_UPS)
            .collect();
        close_ups.sort_by_key(|close_up| close_up.from);
        close_ups
    }
}

#[derive(Clone, Copy)]
pub struct Bins {
    window: Window,
    width: Duration,
}

impl Bins {
    pub fn count(self, times: impl Iterator<Item = Duration>) -> [u32; BINS] {
        let mut counts = [0; BINS];
        for at in times.filter(|at| self.window.overlaps(*at, *at)) {
            let bin = (at - self.window.from).as_nanos() / self.width.as_nanos().max(1);
            counts[(bin as usize).min(BINS - 1)] += 1;
        }
        counts
    }

    /// Bars in a box of 1000 by 100. The smallest stays visible, and those over `full` are cut off.
    pub fn bars(self, counts: &[u32; BINS], full: u32, least_height: u32) -> String {
        let pitch = self.width.div_duration_f64(self.window.length()) * 1000.0;
        let mut path = String::new();
        for (bin, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let height = (count.min(&full) * 100 / full.max(1)).max(least_height);
            let _ = write!(
                path,
                "M{:.1} 100v-{height}h{:.1}V100",
                bin as f64 * pitch,
                pitch * 0.8
            );
        }
        path
    }
}

/// A time on the run's clock: `0:35`, `0:35.2` or `1:02:03`.
pub fn clock(at: Duration) -> String {
    let (hours, minutes, seconds) = (
        at.as_secs() / 3600,
        at.as_secs() / 60 % 60,
        at.as_secs() % 60,
    );
    let tenths = match at.subsec_millis() / 100 {
        0 => String::new(),
        tenths => format!(".{tenths}"),
    };
    match hours {
        0 => format!("{minutes}:{seconds:02}{tenths}"),
        _ => format!("{hours}:{minutes:02}:{seconds:02}{tenths}"),
    }
}
