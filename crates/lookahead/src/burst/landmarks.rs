//! Turns samples of the real thread, and where they occur in the trace, into a rate.

use super::IMPOSSIBLE_INSTRUCTIONS_PER_NS;
use crate::engine::Occurrence;

/// The share of a stretch in which caches and predictors are coldest.
const WARM_UP: f64 = 0.4;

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
pub fn consistent(times_ns: &[f64], occurrences: &[Occurrence]) -> Vec<Landmark> {
    let mut series: Vec<Vec<Landmark>> = Vec::new();
    for (sample, (&user_ns, occurrence)) in times_ns.iter().zip(occurrences).enumerate() {
        let &Occurrence::Once(position) = occurrence else { continue };
        // Seen behind where it had got to: the thread has left the trace, and is doing the same things again.
        if matches!(longest(series.iter())[..], [_, .., last] if position < last.position) {
            break;
        }
        let leads_here = |last: &Landmark| {
            last.position <= position
                && ((position - last.position) as f64)
                    < (user_ns - last.user_ns) * IMPOSSIBLE_INSTRUCTIONS_PER_NS
        };
        let mut best = longest(series.iter().filter(|series| series.last().is_some_and(leads_here)));
        best.push(Landmark { sample, user_ns, position });
        series.push(best);
    }
    // Of several that are in no order, two are always in order.
    let is_chance = |series: &Vec<_>| {
        series.len() == 2 && occurrences.iter().filter_map(Occurrence::position).count() > 2
    };
    Some(longest(series.iter())).filter(|series| !is_chance(series)).unwrap_or_default()
}

/// The earliest among equals.
fn longest<'a>(series: impl DoubleEndedIterator<Item = &'a Vec<Landmark>>) -> Vec<Landmark> {
    series.rev().max_by_key(|series| series.len()).cloned().unwrap_or_default()
}

/// Instructions per nanosecond up to the last landmark, from the latest in the first `skipped` of the time.
pub fn rate(landmarks: &[Landmark], skipped: f64) -> Option<f64> {
    let (last, earlier) = landmarks.split_last()?;
    let first =
        earlier.iter().rfind(|landmark| landmark.user_ns <= last.user_ns * skipped).or(earlier.first())?;
    Some((last.position - first.position) as f64 / (last.user_ns - first.user_ns))
}

/// The rate once the working set is back in the caches.
pub fn settled_rate(landmarks: &[Landmark]) -> Option<f64> {
    rate(landmarks, WARM_UP)
}

#[cfg(test)]
mod tests {
    use Occurrence::*;

    use super::*;

    fn rate_of(occurrences: &[Occurrence], warm_up: f64) -> Option<f64> {
        let times: Vec<f64> = (1..=occurrences.len()).map(|sample| sample as f64 * 100.0).collect();
        rate(&consistent(&times, occurrences), warm_up)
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
    fn a_thread_that_repeats_the_trace_is_timed_on_its_first_pass() {
        assert_eq!(rate_of(&[100, 400, 700, 110, 410, 710, 120, 420, 720].map(Once), 0.0), Some(3.0));
    }

    #[test]
    fn two_that_are_in_order_by_chance_give_no_rate() {
        assert_eq!(rate_of(&[500, 100, 130, 40].map(Once), 0.0), None);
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
