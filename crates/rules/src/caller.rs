//! Who is calling, as a verified token says.

use std::sync::{Arc, OnceLock};

use protocol::json::{Value, json};
use serde::{Deserialize, Serialize};

/// The tenant of a caller whose token names none.
pub const DEFAULT_TENANT: &str = "default";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Caller {
    pub tenant: String,
    pub user: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub workspace: String,
    pub roles: Vec<String>,
    /// The OAuth client that acts for the user.
    pub agent: String,
    /// Names the token, for revoking it. It is not the token.
    pub token: String,
    #[serde(skip)]
    pub as_value: OnceLock<Arc<Value>>,
}

impl Caller {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }

    pub fn has_any_role(&self, roles: &[String]) -> bool {
        roles.iter().any(|role| self.has_role(role))
    }

    pub fn is(&self, other: &Self) -> bool {
        self.tenant == other.tenant && self.user == other.user
    }

    /// What expressions see as `caller`.
    pub fn value(&self) -> Arc<Value> {
        let build = || json!({ "user": self.user, "tenant": self.tenant, "roles": self.roles, "agent": self.agent });
        self.as_value.get_or_init(|| Arc::new(build())).clone()
    }
}
