//! `spec.images`: replacements for the names and tags of container images.

use landfall_api::deployment::ImageOverride;

/// Applies the first of `replacements` that matches the name of `image`. Returns `None` if none
/// does.
pub fn replace_image(image: &str, replacements: &[ImageOverride]) -> Option<String> {
    let without_digest = image.split_once('@').map_or(image, |(name, _)| name);
    // A colon before the last slash belongs to a registry's port.
    let name = without_digest
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(without_digest, |(name, _)| name);
    let replacement = replacements
        .iter()
        .find(|replacement| replacement.name == name)?;
    let version = replacement
        .new_tag
        .as_ref()
        .map_or_else(|| image[name.len()..].to_owned(), |tag| format!(":{tag}"));
    Some(format!(
        "{}{version}",
        replacement.new_name.as_deref().unwrap_or(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaces_name_and_tag_independently() {
        let build_override =
            |name: &str, new_name: Option<&str>, new_tag: Option<&str>| ImageOverride {
                name: name.into(),
                new_name: new_name.map(Into::into),
                new_tag: new_tag.map(Into::into),
            };
        let replacements = [
            build_override("nginx", Some("mirror.example/nginx"), None),
            build_override("host:5000/app", None, Some("2")),
        ];
        assert_eq!(
            replace_image("nginx:1.27@sha256:ab", &replacements).unwrap(),
            "mirror.example/nginx:1.27@sha256:ab"
        );
        assert_eq!(
            replace_image("host:5000/app@sha256:ab", &replacements).unwrap(),
            "host:5000/app:2"
        );
        assert_eq!(
            replace_image("host:5000/app", &replacements).unwrap(),
            "host:5000/app:2"
        );
        assert_eq!(replace_image("nginx-exporter", &replacements), None);
    }
}
