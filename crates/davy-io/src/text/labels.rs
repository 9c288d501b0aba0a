//! The class that a label stands for, however it is spelled.

pub fn number(label: &str) -> Option<f64> {
    label.parse().ok().filter(|number: &f64| number.is_finite())
}

fn unquoted(label: &str, quote: char) -> Option<&str> {
    Some(label.strip_prefix(quote)?.strip_suffix(quote)?.trim()).filter(|rest| !rest.is_empty())
}

/// One spelling for each class: lower case, with no quotes or full stop, and `1` for `1.0`, `1,0` or `1e+00`.
/// That spelling is its own, since readers are given the classes that were found.
pub fn class_of(label: &str) -> String {
    let mut label = label.trim();
    while let Some(inner) = ['"', '\''].into_iter().find_map(|quote| unquoted(label, quote)) {
        label = inner;
    }
    let label = label.strip_suffix('.').filter(|rest| rest.ends_with(char::is_alphanumeric)).unwrap_or(label);
    // Digits alone stay, since codes such as `01` and `001` may differ. So do sections such as `1.1` and `1.10`.
    let is_plain = label.bytes().all(|digit| digit.is_ascii_digit());
    let value = if is_plain { None } else { number(&label.replacen(",0", ".0", 1)) };
    match value.filter(|value| value.fract() == 0.0 && value.abs() < 1e3) {
        Some(whole) => (whole as i64).to_string(),
        None => label.to_lowercase(),
    }
}
