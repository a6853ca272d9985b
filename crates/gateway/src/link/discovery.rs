//! Finds an upstream's authorization server, as the MCP authorization spec has it.

use config::file::{Auth, OAuth};
use protocol::{
    json::{At, Value, json},
    mcp::{self, Revision, header, meta},
};

use super::Link;

pub(crate) struct Found {
    /// The authorization server's metadata.
    pub(crate) metadata: Value,
    /// What tokens are asked for: the upstream's canonical URL. Empty where the config names the endpoints.
    pub(crate) resource: String,
    /// The scopes that the upstream names.
    pub(crate) scopes: Vec<String>,
}

/// A parameter of a `WWW-Authenticate` header.
pub(crate) fn challenge_parameter(challenge: &str, name: &str) -> Option<String> {
    let is_start = |at: &usize| challenge.get(..*at).is_some_and(|before| before.ends_with([' ', ',']));
    let start = challenge.match_indices(&format!("{name}=")).map(|(at, _)| at).find(is_start)?;
    let rest = challenge.get(start + name.len() + 1..)?;
    rest.strip_prefix('"')
        .map_or_else(|| rest.split([',', ' ']).next(), |quoted| quoted.split('"').next())
        .map(str::to_owned)
}

impl Link {
    pub(crate) fn oauth(&self) -> OAuth {
        if let Auth::Oauth(oauth) = &self.settings.auth { oauth.clone() } else { OAuth::default() }
    }

    /// What the upstream says to a request with no credential.
    async fn challenge(&self, url: &str) -> String {
        let version = Revision::MODERN.as_str();
        let params = json!({ "_meta": { meta::VERSION: version, meta::CAPABILITIES: {} } }).to_string();
        let headers = [(header::VERSION, version), (header::METHOD, "tools/list")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        self.web
            .post_json(url, &headers, mcp::request("1", "tools/list", &params))
            .await
            .map(|page| page.challenge)
            .unwrap_or_default()
    }

    pub(crate) async fn discover(&self) -> Result<Found, String> {
        let (oauth, url) = (self.oauth(), &self.client.as_ref().ok_or("it has no URL")?.url);
        if let Some((authorization, token)) = oauth.authorization_url.zip(oauth.token_url) {
            let metadata =
                json!({ "issuer": oauth.issuer, "authorization_endpoint": authorization, "token_endpoint": token });
            return Ok(Found { metadata, resource: String::new(), scopes: Vec::new() });
        }
        let challenge = if self.is_mcp() { self.challenge(url.as_str()).await } else { String::new() };
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let well_known = [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
        let places = challenge_parameter(&challenge, "resource_metadata")
            .map_or_else(|| well_known.to_vec(), |named| vec![named]);
        let about = self.web.first_json(&places).await.unwrap_or_default();
        let own = format!("{origin}{path}");
        let resource = about.text("resource").unwrap_or(&own);
        // Otherwise a server could have users' tokens for some other service sent to it.
        if !format!("{own}/").starts_with(&format!("{}/", resource.trim_end_matches('/')))
            || resource.len() < origin.len()
        {
            return Err("its metadata describes another resource".to_owned());
        }
        let issuer = oauth.issuer.as_deref().or(about.texts("authorization_servers").next());
        let metadata = match (self.web.server_metadata(issuer.unwrap_or(&origin)).await, issuer) {
            (Ok(metadata), _) => metadata,
            // A 2025-03-26 server may be its own authorization server, with no metadata at all.
            (Err(_), None) => {
                json!({ "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register") })
            }
            (Err(why), Some(_)) => {
                return Err(format!(
                    "its authorization server can't be used: {why}. If it is a private one, name it under `auth.oauth.issuer`"
                ));
            }
        };
        let challenged =
            challenge_parameter(&challenge, "scope").map(|scope| scope.split_whitespace().map(str::to_owned).collect());
        Ok(Found {
            metadata,
            resource: resource.to_owned(),
            scopes: challenged.unwrap_or_else(|| about.texts("scopes_supported").map(str::to_owned).collect()),
        })
    }
}
