//! Reading Prometheus's text format.

/// The sum of the series that have the selector's name and all of its labels, if there is one.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "tests compare whole numbers"
)]
pub(super) fn sum_of_series(exposition: &str, selector: &str) -> Option<u64> {
    let words: Vec<_> = selector.split(' ').collect();
    let (name, labels) = words.split_first().unwrap();
    let mut sum = None;
    for line in exposition.lines() {
        let Some((series, value)) = line.rsplit_once(' ') else {
            continue;
        };
        let parts: Vec<_> = series.split(['{', ',', '}']).collect();
        if parts[0] == *name && labels.iter().all(|label| parts.contains(label)) {
            *sum.get_or_insert(0.0) += value.parse::<f64>().unwrap();
        }
    }
    sum.map(|sum| sum as u64)
}

#[test]
fn only_whole_names_and_whole_labels_match() {
    let exposition = r#"# TYPE hits counter
hits_total{qtype="A",zone="."} 2
hits_total{qtype="AAAA",zone="."} 3
misses_total 0
# EOF"#;
    for (selector, want) in [
        ("hits_total", Some(5)),
        (r#"hits_total zone="." qtype="A""#, Some(2)),
        ("misses_total", Some(0)),
        ("hits", None),
        (r#"hits_total type="A""#, None),
        (r#"hits_total qtype="MX""#, None),
    ] {
        assert_eq!(sum_of_series(exposition, selector), want, "{selector}");
    }
}
