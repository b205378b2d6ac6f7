//! Checks a top-down tree as a whole, applies the thresholds, and finds the bottleneck.

use super::Recipe;
use super::evaluate::IMPOSSIBLE;
use crate::Figure;
use crate::catalog::plain_name;

/// How far, in points, level 1 may miss 100%.
const SUM_TOLERANCE: f64 = 10.0;
/// In percent, for the catalogs that give none.
const USUAL_THRESHOLD: f64 = 15.0;

/// `all_roots` is how many nodes level 1 has in the catalog.
pub(super) fn finish(pairs: Vec<(&Recipe, Figure)>, all_roots: usize) -> Vec<Figure> {
    let (recipes, mut figures): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    if let Some(why) = contradiction(&figures, all_roots) {
        figures
            .iter_mut()
            .filter(|figure| figure.level > 0)
            .for_each(|figure| figure.value = Err(why.clone()));
    }
    let unscaled = |name: &str| {
        let (recipe, figure) = recipes.iter().zip(&figures).find(|(_, figure)| figure.name == name)?;
        Some(figure.value.as_ref().ok()? / recipe.metric.scale)
    };
    let is_notable = |(recipe, figure): (&&Recipe, &Figure)| match (&recipe.metric.threshold, &figure.value) {
        (Some(threshold), Ok(_)) => threshold.judge(&unscaled).is_some_and(|truth| truth > 0.0),
        (None, Ok(percent)) => figure.level > 0 && *percent > USUAL_THRESHOLD,
        (_, Err(_)) => false,
    };
    let verdicts: Vec<_> = recipes.iter().zip(&figures).map(is_notable).collect();
    figures.iter_mut().zip(verdicts).for_each(|(figure, verdict)| figure.is_notable = verdict);
    if let Some(index) = bottleneck(&figures, all_roots) {
        figures[index].is_bottleneck = true;
    }
    figures
}

fn contradiction(figures: &[Figure], all_roots: usize) -> Option<String> {
    let roots: Vec<_> = figures.iter().filter(|figure| figure.level == 1).collect();
    if let Some(why) =
        roots.iter().filter_map(|root| root.value.as_ref().err()).find(|why| why.starts_with(IMPOSSIBLE))
    {
        return Some(why.clone());
    }
    let measured: Vec<_> = roots.iter().filter_map(|root| root.value.as_ref().ok()).collect();
    let sum: f64 = measured.iter().copied().sum();
    let is_whole = measured.len() >= 4 && measured.len() == all_roots;
    let is_wrong = sum > 100.0 + SUM_TOLERANCE && roots.len() > 2 || is_whole && sum < 100.0 - SUM_TOLERANCE;
    is_wrong.then(|| format!("{IMPOSSIBLE}: level 1 adds up to {sum:.0}%"))
}

fn bottleneck(figures: &[Figure], all_roots: usize) -> Option<usize> {
    // With roots unknown, the largest may be one that is missing.
    if figures.iter().filter(|figure| figure.level == 1 && figure.value.is_ok()).count() < all_roots.min(4) {
        return None;
    }
    let largest_under = |parent: Option<&String>| {
        let children = figures
            .iter()
            .enumerate()
            .filter(|(_, figure)| figure.level > 0 && figure.is_notable && figure.parent.as_ref() == parent);
        // Useful work is the bottleneck only when nothing else is.
        let rank =
            |figure: &Figure| (plain_name(&figure.name) != "retiring", figure.value.clone().unwrap_or(0.0));
        children
            .max_by(|(_, one), (_, other)| {
                rank(one).partial_cmp(&rank(other)).unwrap_or(std::cmp::Ordering::Equal)
            })
            .map(|(index, _)| index)
    };
    std::iter::successors(largest_under(None), |index| largest_under(Some(&figures[*index].name))).last()
}
