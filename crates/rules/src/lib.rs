//! Every decision that Vouchsafe makes. Nothing here has I/O, a clock or randomness: it is handed them, so the same
//! inputs always decide the same way.

pub mod amount;
pub mod caller;
pub mod catalog;
pub mod expr;
pub mod gates;
pub mod limits;
pub mod operation;
pub mod policy;
pub mod refusal;
pub mod schema;
pub mod screening;

pub use caller::Caller;
pub use refusal::{Code, Refusal};

/// Defines an enum whose variants are words that users type and read.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$inner])* #[serde(rename = $word)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> std::result::Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|known| known.as_str() == word);
                known.ok_or_else(|| format!("{word:?} is not one of: {}", [$($word),+].join(", ")))
            }
        }
    };
}

words! {
    /// What an alert is about.
    #[derive(schemars::JsonSchema)]
    Topic { Approval = "approval", Stuck = "stuck", Changed = "changed", Withheld = "withheld", Ownership = "ownership" }
}
