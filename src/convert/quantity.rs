//! Kubernetes quantities, such as `250m`, `1.5Gi` and `1e3`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// In thousandths, rounded up.
pub fn millis(quantity: &Quantity) -> u64 {
    parse(&quantity.0).unwrap_or_default()
}

/// One spelling for each amount, as the API server also rewrites them. Nothing if it is negative or no quantity.
#[cfg(all(feature = "run", target_os = "linux"))]
pub fn canonical(text: &str) -> Option<String> {
    parse(text).map(|millis| if millis % 1000 == 0 { (millis / 1000).to_string() } else { format!("{millis}m") })
}

fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(each, _)| **each == suffix).map(|(_, at)| at);
    let decimal = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (twos, tens) = match (position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), decimal) {
        (Some(binary), _) => (10 * (binary + 1), 0),
        (_, Some(decimal)) => (0, 3 * (decimal - 3)),
        _ => (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?)),
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let scale = 10u128.checked_pow(tens.unsigned_abs())?;
    let millis = if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    millis.try_into().ok()
}
