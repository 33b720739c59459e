//! clap value parsers for names, labels and durations.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use landfall_api::names::{is_dns_label, is_dns_subdomain};

/// Accepts an RFC 1123 DNS label.
pub fn parse_dns_label(text: &str) -> Result<String> {
    ensure!(
        is_dns_label(text),
        "use up to 63 lower-case letters, digits and inner hyphens"
    );
    Ok(text.into())
}

/// Accepts an RFC 1123 DNS subdomain.
pub fn parse_object_name(text: &str) -> Result<String> {
    ensure!(
        is_dns_subdomain(text),
        "use up to 253 lower-case letters and digits, with `-` or `.` between them"
    );
    Ok(text.into())
}

/// Accepts a SelectiveDeployment's name, optionally in kubectl's `TYPE/NAME` form, such as
/// `sd/cache`.
pub fn parse_deployment_name(text: &str) -> Result<String> {
    let kinds = [
        "sd",
        "selectivedeployment",
        "selectivedeployments",
        "selectivedeployment.landfall.dev",
    ];
    match text.split_once('/') {
        Some((kind, name)) if kinds.contains(&kind.to_lowercase().as_str()) => {
            parse_object_name(name)
        }
        Some(_) => bail!("pass only the name, and specify the namespace with -n"),
        None => parse_object_name(text),
    }
}

/// Accepts a member name, which must be valid both as a Secret name and as a label value.
pub fn parse_member_name(text: &str) -> Result<String> {
    ensure!(
        text.len() <= 63 && is_dns_subdomain(text),
        "use up to 63 lower-case letters, digits, - and ."
    );
    Ok(text.into())
}

/// Parses `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    ensure!(
        !key.is_empty() && !key.ends_with('!') && !value.contains('='),
        "expected KEY=VALUE"
    );
    Ok((key.into(), value.into()))
}

/// Parses a duration of at least one second.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration_or_zero(text)?;
    ensure!(duration.as_secs() > 0, "the duration must be at least 1s");
    Ok(duration)
}

/// Parses a non-negative duration. As in kubectl, `0` needs no unit.
pub fn parse_duration_or_zero(text: &str) -> Result<Duration> {
    let signed = if text == "0" {
        Ok(SignedDuration::ZERO)
    } else {
        text.parse()
    };
    let duration = signed.ok().and_then(|signed| signed.try_into().ok());
    duration.context("expected a duration in hours, minutes and seconds, such as 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_use_kubectl_syntax_and_are_never_negative() {
        let parse_millis = |text| {
            parse_duration_or_zero(text)
                .ok()
                .map(|duration| duration.as_millis())
        };
        assert_eq!(
            ["1h30m", "1.5m", "250ms", "0s", "0"].map(parse_millis),
            [5_400_000, 90_000, 250, 0, 0].map(Some)
        );
        assert_eq!(["-5s", "5", "1d", "soon", ""].map(parse_millis), [None; 5]);
        assert_eq!(
            ["1s", "999ms", "0"].map(|text| parse_duration(text).is_ok()),
            [true, false, false]
        );
    }
}
