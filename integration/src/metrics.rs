//! A reader for the Prometheus text format.

/// The body of one scrape.
#[derive(Clone, Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// Iterates over the samples of `name`, as their labels (`a="b",c="d"`) and value.
    pub fn samples<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let labels = if labels.is_empty() {
                labels
            } else {
                labels.strip_prefix('{')?.strip_suffix('}')?
            };
            Some((labels, value.parse().ok()?))
        })
    }

    /// Returns the sum of the samples of `name` that have all of `labels`, or `None` if none does.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has_labels = |sample_labels: &str| {
            labels.iter().all(|(key, expected)| {
                format!(",{sample_labels}").contains(&format!(",{key}=\"{expected}\""))
            })
        };
        self.samples(name)
            .filter(|(sample_labels, _)| has_labels(sample_labels))
            .map(|(_, value)| value)
            .reduce(|a, b| a + b)
    }
}
