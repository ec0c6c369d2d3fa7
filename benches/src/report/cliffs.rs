//! Finds the sizes at which a sweep changes more than the size explains.

use super::Row;
use crate::sizes::show;

/// A size is a cliff if it takes this many times as long as a larger one,
const INVERSION: f64 = 1.25;
/// or this many times as long as the size before it, scaled up by their ratio.
const JUMP: f64 = 1.5;
/// Differences of fewer nanoseconds are a branch or two.
const SLACK: f64 = 3.0;

/// Adds a note to each row that is a cliff. It goes by the fastest batches, which noise affects least.
pub fn mark(rows: &mut [Row]) {
    for series in rows.chunk_by_mut(Row::same_series) {
        let points = Vec::from_iter(series.iter().map(|row| (row.case.spec.bytes, row.min_ns)));
        series.iter_mut().enumerate().for_each(|(index, row)| row.notes.extend(cliff(&points, index)));
    }
}

/// `points` are sizes, rising, and their times.
fn cliff(points: &[(usize, f64)], index: usize) -> Option<String> {
    let (bytes, time) = points[index];
    let larger = points[index + 1..].iter().min_by(|a, b| a.1.total_cmp(&b.1));
    let inversion = larger.filter(|larger| time > larger.1 * INVERSION + SLACK);
    let jump = points[..index].last().filter(|last| time > last.1 * bytes as f64 / last.0 as f64 * JUMP + SLACK);
    inversion.or(jump).map(|other| format!("cliff: {:.1}x the time of size {}", time / other.1, show(other.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inversions_and_jumps_are_cliffs_and_steady_growth_is_not() {
        let points = [(1, 4.0), (2, 2.0), (512, 90.0), (1024, 50.0), (2048, 100.0), (4096, 400.0), (8192, 800.0)];
        let found = Vec::from_iter((0..points.len()).filter_map(|index| Some((index, cliff(&points, index)?))));
        let expected = [(2, "cliff: 1.8x the time of size 1K".into()), (5, "cliff: 4.0x the time of size 2K".into())];
        assert_eq!(found, expected);
    }
}
