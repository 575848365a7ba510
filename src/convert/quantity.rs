//! Resource quantities such as `250m`, `1.5Gi` and `1e3`.

use serde_json::Value;

use crate::model::pod::containers;

/// What a pod requests of a resource, in thousandths. At most: init containers are counted as if
/// they ran on, and what the pod requests as a whole is added.
pub(crate) fn requested(pod: &Value, resource: &str) -> u128 {
    let request = |holder: &Value| {
        let resources = &holder["resources"];
        thousandths(resources["requests"].get(resource).unwrap_or(&resources["limits"][resource]))
    };
    let requests = containers(pod).chain([&pod["spec"]]).filter_map(request);
    requests.chain(thousandths(&pod["spec"]["overhead"][resource])).fold(0, u128::saturating_add)
}

/// A quantity in thousandths, rounded up. `None` if it is malformed, negative or beyond reason.
pub(crate) fn thousandths(quantity: &Value) -> Option<u128> {
    let quantity = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let quantity = quantity.trim();
    let quantity = quantity.strip_prefix('+').unwrap_or(quantity);
    let end = quantity.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let rank = |units: [&str; 6]| (1_u8..).zip(units).find(|(_, unit)| *unit == suffix).unzip().0;
    let binary = rank(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let decimal = rank(["k", "M", "G", "T", "P", "E"]);
    let (twos, tens): (u8, i16) = match (suffix, binary, decimal) {
        ("", ..) => (0, 0),
        ("m", ..) => (0, -3),
        ("u", ..) => (0, -6),
        ("n", ..) => (0, -9),
        (_, Some(rank), _) => (10 * rank, 0),
        (_, _, Some(rank)) => (0, 3 * i16::from(rank)),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let tens = i32::from(tens) + 3 - i32::from(u8::try_from(fraction.len()).ok()?);
    let (scaled, power) =
        (digits.checked_mul(1 << twos)?, 10_u128.checked_pow(tens.unsigned_abs())?);
    if tens < 0 { Some(scaled.div_ceil(power)) } else { scaled.checked_mul(power) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_notation() {
        for (quantity, expected) in [
            ("0", 0),
            ("250m", 250),
            ("+.5", 500),
            ("2.", 2000),
            ("1500u", 2),
            ("2000001n", 3),
            ("1.5Ki", 1_536_000),
            ("1Gi", 1000 << 30),
            ("2M", 2_000_000_000),
            ("1E", 10_u128.pow(21)),
            ("1E2", 100_000),
            ("12e-1", 1200),
        ] {
            assert_eq!(thousandths(&quantity.into()), Some(expected), "{quantity}");
        }
        assert_eq!(thousandths(&0.1.into()), Some(100));
        for quantity in ["", "m", "-1", "1.2.3", "1K", "1 Gi", "1e999"] {
            assert_eq!(thousandths(&quantity.into()), None, "{quantity}");
        }
    }
}
