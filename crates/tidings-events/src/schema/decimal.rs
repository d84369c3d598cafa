//! A JSON number's exact value, however many digits it has.

use std::{cmp::Ordering, fmt};

/// A number is written with an exponent if it would otherwise end in more zeros than this.
const MAX_TRAILING_ZEROS: usize = 40;

/// The value `0.digits × 10^magnitude`. Equal values have equal fields.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decimal {
    is_negative: bool,
    magnitude: i64,
    /// These neither begin nor end with 0, so zero has none.
    digits: String,
}

impl Decimal {
    /// Reads a number in JSON's syntax.
    pub fn parse(text: &str) -> Self {
        let unsigned = text.trim_start_matches('-');
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));

        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_start_matches('0');
        if significant.is_empty() {
            return Self::default();
        }

        // An exponent that does not fit is negative, or the parser has refused the number.
        let exponent: i64 = exponent.parse().unwrap_or(i64::MIN);
        let whole_digits = significant.len() as i64 - fraction.len() as i64;
        Self {
            is_negative: text.starts_with('-'),
            magnitude: exponent.saturating_add(whole_digits),
            digits: significant.trim_end_matches('0').into(),
        }
    }

    pub fn significant_digits(&self) -> usize {
        self.digits.len()
    }

    pub fn is_integer(&self) -> bool {
        self.magnitude >= self.digits.len() as i64
    }

    /// Writes a JSON number, in which an integer has no exponent however large it is.
    pub fn written_out(&self) -> String {
        match usize::try_from(self.magnitude) {
            Ok(width) if width > self.digits.len() => {
                let sign = if self.is_negative { "-" } else { "" };
                format!("{sign}{:0<width$}", self.digits)
            }
            _ => self.to_string(),
        }
    }

    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.is_negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_size = (self.magnitude, &self.digits).cmp(&(other.magnitude, &other.digits));
        let by_value = if self.is_negative {
            by_size.reverse()
        } else {
            by_size
        };
        self.sign().cmp(&other.sign()).then(by_value)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Writes a JSON number, which is the same for equal values.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let digits = &self.digits;
        match usize::try_from(self.magnitude) {
            _ if digits.is_empty() => f.write_str("0"),
            Ok(0) => write!(f, "{sign}0.{digits}"),
            Ok(point) if point < digits.len() => {
                write!(f, "{sign}{}.{}", &digits[..point], &digits[point..])
            }
            Ok(width) if width <= digits.len() + MAX_TRAILING_ZEROS => {
                write!(f, "{sign}{digits}{}", "0".repeat(width - digits.len()))
            }
            _ => write!(f, "{sign}0.{digits}e{}", self.magnitude),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decimal;

    #[test]
    fn numbers_compare_by_value_however_they_are_written() {
        let ascending = [
            ["-120", "-1.2e2"],
            ["-0.05", "-5E-2"],
            ["0", "-0.0e7"],
            ["0.5", "0.500"],
            ["1.25", "125e-2"],
            ["1e300", "10.0e+299"],
        ];
        for (rank, texts) in ascending.iter().enumerate() {
            let number = Decimal::parse(texts[0]);
            assert_eq!(Decimal::parse(&number.to_string()), number);
            for (other_rank, others) in ascending.iter().enumerate() {
                let other = Decimal::parse(others[1]);
                assert_eq!(number.cmp(&other), rank.cmp(&other_rank), "{texts:?}");
            }
        }
    }
}
