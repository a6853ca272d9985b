//! Checks the settings that are not about tools.

use std::{collections::HashSet, net::SocketAddr};

use protocol::json::MAX_DEPTH;
use rules::caller::DEFAULT_TENANT;
use url::{Host, Url};

use super::Compiler;
use crate::diagnostic::At;

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl Compiler<'_> {
    pub(super) fn url(&mut self, at: &At, text: &str) -> Option<Url> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = self.or_error(at, url.ok_or("expected a URL that starts with http:// or https://"))?;
        if !url.username().is_empty() || url.password().is_some() {
            self.error(at, "a URL may not hold a user or password; put credentials under `auth`");
        }
        Some(url)
    }

    /// For URLs from which keys or tokens come.
    pub(super) fn secure_url(&mut self, at: &At, text: &str) {
        if self.url(at, text).is_some_and(|url| url.scheme() == "http" && !is_loopback(&url)) {
            self.error(at, "this must be https, unless it is on this machine");
        }
    }

    /// Whether tokens can name more than one tenant.
    pub(super) fn has_many_tenants(&self) -> bool {
        let issuers = &self.config.file.issuers;
        issuers.len() > 1 || issuers.iter().any(|issuer| issuer.claims.tenant.is_some() && issuer.tenants.len() != 1)
    }

    pub(super) fn settings(&mut self) {
        let file = &self.config.file;
        let top = |key| At::of(&[key]);
        match file.listen.replace("localhost", "127.0.0.1").parse::<SocketAddr>() {
            Err(_) => self.error(&top("listen"), "expected an address and a port, like 127.0.0.1:7700"),
            Ok(address) if address.ip().is_unspecified() && file.public_url.is_none() => {
                self.warn(
                    &top("listen"),
                    "only requests for localhost are answered until `public_url` says where users reach the gateway",
                );
            }
            Ok(_) => {}
        }
        if file
            .public_url
            .as_ref()
            .and_then(|url| self.url(&top("public_url"), url))
            .is_some_and(|url| url.path() != "/" || url.query().is_some())
        {
            self.error(&top("public_url"), "it may have a scheme, a host and a port, but no path");
        }
        file.origins.iter().enumerate().for_each(|(index, origin)| drop(self.url(&top("origins").key(index), origin)));
        if file.database.as_ref().is_some_and(|url| url.contains("://") && !url.starts_with("postgres")) {
            self.error(
                &top("database"),
                "expected a PostgreSQL URL, like postgres://user:password@host/name; leave it out for SQLite",
            );
        }
        if !(8..=MAX_DEPTH).contains(&file.limits.depth) {
            self.error(&top("limits").key("depth"), format!("expected a number from 8 to {MAX_DEPTH}"));
        }
        if file.limits.request.0.max(file.limits.result.0) > 1 << 30 {
            self.error(&top("limits"), "a request or a result may be at most 1GiB");
        }
        for (index, hook) in file.notify.iter().enumerate().filter(|(_, hook)| hook.url != crate::load::MASK) {
            self.url(&top("notify").key(index).key("url"), &hook.url);
        }
        file.telemetry.otlp.iter().for_each(|url| drop(self.url(&top("telemetry").key("otlp"), url)));
        if let Some(rollout) = &file.rollout {
            if rollout.shadow == (!rollout.tenants.is_empty() || rollout.percent.is_some()) {
                self.error(&top("rollout"), "give either `shadow: true`, or `tenants` and/or `percent`");
            }
            if rollout.percent > Some(100) {
                self.error(&top("rollout").key("percent"), "expected a number from 0 to 100");
            }
        }
        self.issuers();
    }

    fn issuers(&mut self) {
        let issuers = &self.config.file.issuers;
        let (mut tenants, mut urls) = (HashSet::new(), HashSet::new());
        for (index, issuer) in issuers.iter().enumerate() {
            let at = At::of(&["issuers"]).key(index);
            match &issuer.jwks {
                None => self.secure_url(&at.key("url"), &issuer.url),
                Some(jwks) if jwks.contains("://") => self.secure_url(&at.key("jwks"), jwks),
                Some(_) => {}
            }
            if !urls.insert(&issuer.url) {
                self.error(&at.key("url"), "this issuer is listed twice");
            }
            if issuer.audience.is_some() && issuer.audience == issuer.api_audience {
                self.error(
                    &at.key("api_audience"),
                    "it must differ from `audience`, or an agent could approve its own calls",
                );
            }
            if issuer.claims.tenant.is_none() && issuer.tenants.len() > 1 {
                self.error(
                    &at.key("tenants"),
                    "with several tenants, `claims.tenant` must say which one a token is for",
                );
            }
            if issuers.len() > 1 && issuer.tenants.is_empty() && issuer.claims.tenant.is_some() {
                self.error(&at, "with several issuers, each must list its `tenants`");
            }
            let own =
                issuer.tenants.iter().map(String::as_str).chain(issuer.tenants.is_empty().then_some(DEFAULT_TENANT));
            for tenant in own.filter(|tenant| !tenants.insert(*tenant)) {
                self.error(&at.key("tenants"), format!("the tenant {tenant} already belongs to another issuer"));
            }
        }
    }
}
