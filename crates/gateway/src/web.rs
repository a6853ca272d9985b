//! Small HTTP requests of the gateway's own: to identity providers, token endpoints, webhooks and collectors.
//! Calls to upstreams never come this way.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, Method};
use protocol::{
    json::{At, Value},
    text::{clip, one_line},
};
use tokio::time::{Instant, timeout};
use upstream::http::{Client, Request, extend_headers};
use url::Url;

const WITHIN: Duration = Duration::from_secs(10);
const MAX_SIZE: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Web {
    pub(crate) ca: Option<PathBuf>,
    /// For URLs that a third party supplies: only this origin may be at a private address.
    pub(crate) public_except: Option<url::Origin>,
}

pub(crate) struct Page {
    pub(crate) status: u16,
    pub(crate) challenge: String,
    /// Null unless the body is JSON.
    pub(crate) body: Value,
}

/// How a client proves itself at a token endpoint.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct ClientIdentity {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
    /// The secret goes in the form, not in a Basic header.
    pub(crate) in_form: bool,
}

impl ClientIdentity {
    /// Basic is the default of RFC 6749, so the form is used only where the server's metadata rules Basic out.
    pub(crate) fn new(id: &str, secret: Option<&str>, metadata: &Value) -> Self {
        let offers = |method| metadata.texts("token_endpoint_auth_methods_supported").any(|offered| offered == method);
        Self {
            id: id.to_owned(),
            secret: secret.map(str::to_owned),
            in_form: offers("client_secret_post") && !offers("client_secret_basic"),
        }
    }
}

/// Why a token endpoint gave no token.
#[derive(Debug)]
pub(crate) struct TokenError {
    pub(crate) why: String,
    /// It said that the grant is no good, rather than failing to answer.
    pub(crate) is_refused: bool,
}

pub(crate) fn form(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}

pub(crate) fn with_query(url: &str, pairs: &[(&str, &str)]) -> String {
    format!("{url}{}{}", if url.contains('?') { '&' } else { '?' }, form(pairs))
}

impl Web {
    pub(crate) async fn request(
        &self,
        method: Method,
        url: &str,
        pairs: &[(String, String)],
        body: String,
    ) -> Result<Page, String> {
        let url = Url::parse(url).map_err(|error| format!("a URL is invalid: {error}"))?;
        let (origin, mut headers) = (url.origin(), HeaderMap::new());
        let public_only = self.public_except.as_ref().is_some_and(|allowed| *allowed != origin);
        if public_only && url.scheme() != "https" {
            return Err(format!("{} is not https, nor the upstream's own origin", origin.ascii_serialization()));
        }
        extend_headers(
            &mut headers,
            pairs.iter().chain([&("accept".to_owned(), "application/json, text/event-stream".to_owned())]),
        )?;
        let client = Client::new(url, self.ca.clone(), public_only)?;
        let exchange = async {
            #[expect(clippy::disallowed_methods, reason = "this is not a call to an upstream")]
            let mut response = client
                .send(Request { method, target: client.target(), headers, body: body.into() }, Instant::now() + WITHIN)
                .await
                .answered()?;
            let bytes = if response.is_event_stream() {
                Vec::new()
            } else {
                response.bytes(MAX_SIZE).await.map_err(|_| "its answer is too large, or was cut short")?
            };
            let body =
                str::from_utf8(&bytes).ok().and_then(|text| protocol::json::parse(text).ok()).unwrap_or_default();
            Ok(Page { status: response.status, challenge: response.header("www-authenticate").to_owned(), body })
        };
        let page = timeout(WITHIN, exchange).await.unwrap_or_else(|_| Err("no answer in time".to_owned()));
        page.map_err(|why: String| format!("{}: {why}", origin.ascii_serialization()))
    }

    pub(crate) async fn post_json(
        &self,
        url: &str,
        headers: &[(String, String)],
        body: String,
    ) -> Result<Page, String> {
        self.request(
            Method::POST,
            url,
            &[headers, &[("content-type".to_owned(), "application/json".to_owned())]].concat(),
            body,
        )
        .await
    }

    /// The first of these URLs that answers with a JSON object.
    pub(crate) async fn first_json(&self, urls: &[String]) -> Result<Value, String> {
        let mut why = String::new();
        for url in urls {
            match self.request(Method::GET, url, &[], String::new()).await {
                Ok(page) if page.status == 200 && page.body.is_object() => return Ok(page.body),
                Ok(page) => {
                    why = format!("{} answered HTTP {} with no JSON document", one_line(&clip(url, 200)), page.status)
                }
                Err(error) => why = error,
            }
        }
        Err(why)
    }

    /// An authorization server's metadata, from where RFC 8414 and OpenID Connect put it.
    pub(crate) async fn server_metadata(&self, issuer: &str) -> Result<Value, String> {
        let url = Url::parse(issuer).map_err(|error| format!("the issuer's URL is invalid: {error}"))?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let mut places = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        places.dedup();
        let metadata = self.first_json(&places).await?;
        match metadata.text("issuer") {
            Some(named) if named.trim_end_matches('/') == issuer.trim_end_matches('/') => Ok(metadata),
            named => {
                Err(format!("its metadata names another issuer, {}", one_line(&clip(named.unwrap_or_default(), 200))))
            }
        }
    }

    /// Asks a token endpoint, and gives its answer if that holds an access token.
    pub(crate) async fn token(
        &self,
        url: &str,
        client: &ClientIdentity,
        pairs: &[(&str, &str)],
    ) -> Result<Value, TokenError> {
        let (mut pairs, mut headers) =
            (pairs.to_vec(), vec![("content-type".to_owned(), "application/x-www-form-urlencoded".to_owned())]);
        match &client.secret {
            Some(secret) if !client.in_form => {
                let [id, secret] = [&client.id, secret]
                    .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                headers.push((
                    "authorization".to_owned(),
                    format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))),
                ));
            }
            secret => pairs
                .extend([("client_id", client.id.as_str()), ("client_secret", secret.as_deref().unwrap_or_default())]),
        }
        let page = self
            .request(Method::POST, url, &headers, form(&pairs))
            .await
            .map_err(|why| TokenError { why, is_refused: false })?;
        if page.status == 200 && page.body.text("access_token").is_some() {
            return Ok(page.body);
        }
        let error = page.body.text("error").unwrap_or_default();
        Err(TokenError {
            why: format!("the token endpoint answered HTTP {} {}", page.status, one_line(&clip(error, 60))),
            is_refused: error == "invalid_grant",
        })
    }
}
