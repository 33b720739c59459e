//! A parser for Kubernetes quantities, such as `100m`, `1.5Gi` and `12e6`.
//!
//! It is implemented here because `k8s_openapi`'s `Quantity` is an unparsed `String`, and fit
//! checks need integers that are rounded up as kube-scheduler rounds them. The parser also
//! saturates instead of overflowing, and accepts the JSON numbers that users write in manifests.

use std::{fmt, iter};

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// The upper bound on a converted quantity. It exceeds any real node's capacity, and is small
/// enough that per-node sums cannot overflow `i64`.
const MAX_QUANTITY: i128 = 1 << 52;

/// A non-negative quantity in thousandths of a unit, rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Quantity(i128);

impl Quantity {
    pub fn to_millis(self) -> i64 {
        self.0.min(MAX_QUANTITY) as i64
    }

    /// Returns the quantity in whole units, rounded up.
    pub fn to_units(self) -> i64 {
        (self.0.saturating_add(999) / 1000).min(MAX_QUANTITY) as i64
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('+');
        let (number, suffix) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || integer.len() + fraction.len() == 0 {
            return None;
        }
        let (binary_exponent, decimal_exponent): (u32, i16) = match suffix {
            "n" => (0, -9),
            "u" => (0, -6),
            "m" => (0, -3),
            "" => (0, 0),
            "k" => (0, 3),
            "M" => (0, 6),
            "G" => (0, 9),
            "T" => (0, 12),
            "P" => (0, 15),
            "E" => (0, 18),
            "Ki" => (10, 0),
            "Mi" => (20, 0),
            "Gi" => (30, 0),
            "Ti" => (40, 0),
            "Pi" => (50, 0),
            "Ei" => (60, 0),
            _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let exponent = isize::from(decimal_exponent) + 3;
        let millis = scale_decimal(integer, fraction, exponent, 1 << binary_exponent);
        Some(Self(millis.try_into().unwrap_or(i128::MAX)))
    }
}

/// Returns `integer.fraction` × 10^`exponent` × `factor`, rounded up and saturated. The result is
/// exact for any number of digits.
fn scale_decimal(integer: &str, fraction: &str, exponent: isize, factor: u64) -> u128 {
    /// The number of digits of the largest `factor`. Further leading zeros change nothing.
    const MAX_LEADING_ZEROS: isize = 20;
    let factor = u128::from(factor);
    let digits = integer
        .bytes()
        .chain(fraction.bytes())
        .map(|byte| u128::from(byte - b'0'));
    let digit_count = integer.len() + fraction.len();
    let point_index = integer.len().cast_signed() + exponent;
    let whole_count = point_index.max(0).cast_unsigned();
    let trailing_zeros = whole_count.saturating_sub(digit_count) as u32;
    let whole = digits
        .clone()
        .take(whole_count)
        .fold(0_u128, |sum, digit| {
            sum.saturating_mul(10).saturating_add(digit)
        })
        .saturating_mul(10_u128.saturating_pow(trailing_zeros));
    // Long multiplication of the fractional digits, from the last. Rounding up at each digit equals
    // rounding up once.
    let leading_zeros = (-point_index).clamp(0, MAX_LEADING_ZEROS).cast_unsigned();
    let carry = digits
        .rev()
        .take(digit_count.saturating_sub(whole_count))
        .chain(iter::repeat_n(0, leading_zeros))
        .fold(0_u128, |carry, digit| (digit * factor + carry).div_ceil(10));
    whole.saturating_mul(factor).saturating_add(carry)
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 500m, 2 or 1Gi")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Quantity, E> {
        Quantity::parse(text)
            .ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(text), &self))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Quantity, E> {
        Ok(Quantity(i128::from(number) * 1000))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }

    fn visit_unit<E: Error>(self) -> Result<Quantity, E> {
        Ok(Quantity(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_suffixes_and_rounds_up() {
        for (text, millis) in [
            ("100m", 100),
            ("0.1", 100),
            (".5", 500),
            ("2", 2000),
            ("1n", 1),
            ("1500u", 2),
        ] {
            assert_eq!(Quantity::parse(text).unwrap().to_millis(), millis, "{text}");
        }
        for (text, units) in [
            ("1.5Gi", 3 << 29),
            ("1k", 1000),
            ("12e6", 12_000_000),
            ("1E3", 1000),
            ("1500m", 2),
            ("9Ei", 1 << 52),
        ] {
            assert_eq!(Quantity::parse(text).unwrap().to_units(), units, "{text}");
        }
    }

    #[test]
    fn long_numbers_keep_their_value() {
        let zeros = "0".repeat(32);
        for (text, units) in [
            (format!("1.{zeros}Gi"), 1 << 30),
            (format!("1.{zeros}{zeros}1Gi"), (1 << 30) + 1),
            (format!("1{zeros}{zeros}e-62"), 100),
            (format!("0.{zeros}1Ei"), 1),
            (format!("1{zeros}{zeros}"), 1 << 52),
            ("0e32767".to_owned(), 0),
        ] {
            let actual = Quantity::parse(&text).map(Quantity::to_units);
            assert_eq!(actual, Some(units), "{text}");
        }
    }

    #[test]
    fn rejects_invalid_quantities() {
        for text in ["", "Gi", "1GB", "-1", "1.2.3", "1e"] {
            assert_eq!(Quantity::parse(text), None, "{text}");
        }
    }
}
