//! Exact decimal amounts.

use std::{fmt, ops, str::FromStr};

use protocol::json::{Value, canonical_number};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// The exact value of a number's text, if a decimal can hold it.
pub fn decimal(text: &str) -> Option<Decimal> {
    if !protocol::json::parse(text).is_ok_and(|value| value.is_number()) {
        return None;
    }
    let canonical = canonical_number(text.trim());
    let (digits, power) = canonical.split_once('e').unwrap_or(("0", "0"));
    let (digits, power) = (digits.parse::<i128>().ok()?, power.parse::<i32>().ok()?);
    let whole = digits.checked_mul(10i128.checked_pow(power.max(0).unsigned_abs())?)?;
    Decimal::try_from_i128_with_scale(whole, power.min(0).unsigned_abs()).ok()
}

/// What a limit counts. Its bounds leave room to add many together without rounding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Amount(Decimal);

impl Amount {
    pub const ONE: Self = Self(Decimal::ONE);

    /// Reads a number or a decimal string.
    pub fn read(value: &Value) -> Result<Self, &'static str> {
        let amount = match value {
            Value::Number(number) => decimal(number.as_str()),
            Value::String(text) => decimal(text),
            _ => None,
        };
        match amount.ok_or("is not a number or a decimal string")? {
            amount if amount < Decimal::ZERO => Err("is negative"),
            amount if amount.scale() > 8 => Err("has more than 8 decimal places"),
            amount if amount > Decimal::from(10u64.pow(18)) => Err("is above 10^18"),
            amount => Ok(Self(amount)),
        }
    }
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    /// Stops at zero.
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(Decimal::ZERO))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.normalize().fmt(f)
    }
}

impl FromStr for Amount {
    type Err = rust_decimal::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Decimal::from_str_exact(text).map(Self)
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl TryFrom<String> for Amount {
    type Error = rust_decimal::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
