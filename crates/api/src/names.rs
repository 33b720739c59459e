//! Validation of Kubernetes object names.

/// Returns whether `text` is an RFC 1123 label, as a namespace's name must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && has_dns_label_syntax(text)
}

/// Returns whether `text` is an RFC 1123 subdomain, as the names of most objects must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(has_dns_label_syntax)
}

fn has_dns_label_syntax(part: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !part.is_empty() && part.trim_matches('-') == part && part.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_subdomains_may_contain_dots_or_exceed_63_bytes() {
        let classify = |text: &str| (is_dns_label(text), is_dns_subdomain(text));
        for text in ["web-1", &"a".repeat(63)] {
            assert_eq!(classify(text), (true, true), "{text}");
        }
        for text in ["web.eu", &"a".repeat(64), &"a".repeat(253)] {
            assert_eq!(classify(text), (false, true), "{text}");
        }
        for text in [
            "",
            "Web",
            "a_b",
            "-a",
            "a-",
            "a..b",
            "a.-b",
            "a/b",
            "é",
            "a\n",
            &"a".repeat(254),
        ] {
            assert_eq!(classify(text), (false, false), "{text}");
        }
    }
}
