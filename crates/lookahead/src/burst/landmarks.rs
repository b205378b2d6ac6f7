//! Turns samples of the real thread, and where they occur in the trace, into a rate.

use crate::engine::Sighting;
use crate::{Rate, RateMethod};

/// More than any core retires, so a pair of samples that implies it holds a false match.
const IMPOSSIBLE_INSTRUCTIONS_PER_NS: f64 = 60.0;

/// A sample whose registers occur exactly once in the trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Landmark {
    pub sample: usize,
    pub user_ns: f64,
    pub position: u64,
}

/// The longest series of landmarks that moves forward through the trace at a possible speed.
///
/// A state that occurs once in the trace may occur again after its end, and be sampled there.
pub fn consistent(times_ns: &[f64], sightings: &[Sighting]) -> Vec<Landmark> {
    let mut series: Vec<Vec<Landmark>> = Vec::new();
    for (sample, (&user_ns, sighting)) in times_ns.iter().zip(sightings).enumerate() {
        let &Sighting::Once(position) = sighting else { continue };
        let leads_here = |last: &Landmark| {
            last.position <= position
                && ((position - last.position) as f64)
                    < (user_ns - last.user_ns) * IMPOSSIBLE_INSTRUCTIONS_PER_NS
        };
        let mut best = longest(series.iter().filter(|series| series.last().is_some_and(leads_here)));
        best.push(Landmark { sample, user_ns, position });
        series.push(best);
    }
    longest(series.iter())
}

/// The earliest among equals.
fn longest<'a>(series: impl DoubleEndedIterator<Item = &'a Vec<Landmark>>) -> Vec<Landmark> {
    series.rev().max_by_key(|series| series.len()).cloned().unwrap_or_default()
}

/// The rate up to the last landmark, from the latest one that is within the first `warm_up` of its time.
pub fn rate(landmarks: &[Landmark], warm_up: f64, method: RateMethod) -> Option<Rate> {
    let (last, earlier) = landmarks.split_last()?;
    let first =
        earlier.iter().rfind(|landmark| landmark.user_ns <= last.user_ns * warm_up).or(earlier.first())?;
    Some(Rate { instructions: last.position - first.position, user_ns: last.user_ns - first.user_ns, method })
}

#[cfg(test)]
mod tests {
    use Sighting::*;

    use super::*;

    fn rate_of(sightings: &[Sighting], warm_up: f64) -> Option<f64> {
        let times: Vec<f64> = (1..=sightings.len()).map(|sample| sample as f64 * 100.0).collect();
        rate(&consistent(&times, sightings), warm_up, RateMethod::Landmarks).map(|rate| rate.per_ns())
    }

    #[test]
    fn samples_between_landmarks_count_as_time() {
        assert_eq!(rate_of(&[Once(100), Repeatedly, Never, Once(700), Never], 0.0), Some(2.0));
    }

    #[test]
    fn false_matches_are_left_out() {
        assert_eq!(rate_of(&[Once(100), Once(90_000), Once(500), Once(700), Once(600)], 0.0), Some(2.0));
    }

    #[test]
    fn the_slow_start_is_left_out() {
        assert_eq!(rate_of(&[Once(10), Once(100), Once(400), Once(700)], 0.5), Some(3.0));
    }

    #[test]
    fn one_landmark_gives_no_rate() {
        assert_eq!(rate_of(&[Never, Once(5), Repeatedly], 0.0), None);
    }
}
