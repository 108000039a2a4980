//! The samples of the primary's position, in bounded memory. A plain value that is told the time.

use std::time::Instant;

use super::position::Position;

/// Enough to tell any lag from a millisecond to a day to within about a tenth.
pub(super) const KEPT: usize = 256;

#[derive(Debug)]
pub(super) struct Sample {
    pub position: Position,
    /// Just before the first and the last of the samples that gave this position.
    pub first: Instant,
    pub last: Instant,
}

/// Oldest first. Each sample contains those before it.
#[derive(Debug, Default)]
pub(super) struct History(Vec<Sample>);

impl History {
    /// Says whether the position has gone back, in which case the earlier samples are forgotten.
    pub fn push(&mut self, began: Instant, position: Position) -> bool {
        let mut went_back = false;
        match self.0.last_mut() {
            Some(latest) if latest.position == position => {
                latest.last = began;
                return false;
            }
            Some(latest) if !position.contains(&latest.position) => {
                went_back = true;
                self.0.clear();
            }
            _ => {}
        }
        self.0.push(Sample {
            position,
            first: began,
            last: began,
        });
        if self.0.len() > KEPT {
            self.thin(began);
        }
        went_back
    }

    /// Drops the sample whose loss leaves the smallest gap for its age. A replica that would have
    /// matched it matches the one before, so its lag can only read too high.
    fn thin(&mut self, now: Instant) {
        let gaps = self.0.array_windows().map(|[before, _, after]| {
            let age = now.saturating_duration_since(before.last).as_secs_f64();
            let gap = after.last.saturating_duration_since(before.last);
            gap.as_secs_f64() / age.max(1e-9)
        });
        if let Some((index, _)) = gaps.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) {
            self.0.remove(index + 1);
        }
    }

    pub fn latest(&self) -> Option<&Sample> {
        self.0.last()
    }

    /// The samples that `position` contains, and those that it lacks.
    pub fn split(&self, position: &Position) -> (&[Sample], &[Sample]) {
        let contained = self.0.partition_point(|it| position.contains(&it.position));
        self.0.split_at(contained)
    }
}
