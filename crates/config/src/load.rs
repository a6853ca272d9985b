//! Reads a config and the files that it names, and fills in the environment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use protocol::{
    Digest,
    json::{At as _, Exact, Value, json},
};
use rules::catalog::Definition;
use serde::{Deserialize, Serialize};

use crate::{
    diagnostic::{At, Diagnostic, Diagnostics},
    file::{Auth, File, Secret},
    yaml::{MAX_FILE_SIZE, Yaml, read_text},
};

/// What stands for a secret that was written into the config itself.
pub(crate) const MASK: &str = "(secret)";

/// All that a snapshot is compiled from, without secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sources {
    /// The config before the environment was filled in.
    pub config: Exact,
    /// The variables that it reads outside secrets.
    pub env: BTreeMap<String, String>,
    /// The policy and OpenAPI documents, under the names that the config gives them.
    pub files: BTreeMap<PathBuf, Arc<str>>,
    pub definitions: Vec<Definition>,
}

impl Sources {
    pub(crate) fn digest(&self) -> Digest {
        let files: Vec<_> =
            self.files.iter().map(|(name, text)| json!([name, Digest::of_bytes(text.as_bytes())])).collect();
        let mut pins: Vec<_> =
            self.definitions.iter().map(|definition| (&definition.upstream, definition.pin)).collect();
        pins.sort();
        // The order of keys matters here: the first matching glob wins.
        Digest::of_bytes(json!([self.config.0.to_string(), self.env, files, pins]).to_string().as_bytes())
    }
}

pub struct Config {
    pub path: PathBuf,
    /// Relative paths start here.
    pub folder: PathBuf,
    pub file: File,
    /// The file with the environment filled in.
    pub tree: Value,
    pub(crate) yaml: Yaml,
    pub(crate) sources: Sources,
}

/// Whether the value at `at` is a credential, or may hold one.
fn is_secret(at: &At) -> bool {
    match at.0.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["database"] | ["notify", _, "url"] | ["issuers", _, "client", "secret"] | ["telemetry", "headers", _] => true,
        ["upstreams", _, rest @ ..] => {
            matches!(rest, ["env", _] | ["auth", "bearer"] | ["auth", "headers", _] | ["auth", _, "client_secret"])
        }
        _ => false,
    }
}

fn for_each_string(value: &mut Value, at: &mut At, visit: &mut dyn FnMut(&mut String, &At)) {
    let mut enter = |key: String, inner: &mut Value| {
        at.0.push(key);
        for_each_string(inner, at, visit);
        at.0.pop();
    };
    match value {
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| enter(index.to_string(), item)),
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| enter(name.clone(), member)),
        Value::String(text) => visit(text, at),
        _ => {}
    }
}

/// Replaces each `${NAME}`. `$${` stands for a plain `${`.
fn interpolate(mut text: &str, read: &mut dyn FnMut(&str) -> Option<String>) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        text = match (before.strip_suffix('$'), rest.split_once('}').filter(|(name, _)| is_name(name))) {
            (Some(before), _) => {
                out.extend([before, "${"]);
                rest
            }
            (None, Some((name, after))) => {
                out.extend([before, &read(name).ok_or_else(|| format!("the environment variable {name} is not set"))?]);
                after
            }
            (None, None) => return Err(
                "`${` starts the name of an environment variable, like ${NAME}; write `$${` for the plain characters"
                    .to_owned(),
            ),
        };
    }
    Ok(out + text)
}

/// A key with nothing after it, such as `tools:` above commented-out entries, means the default.
fn drop_empty_keys(tree: &mut Value) {
    let retain = |value: &mut Value| {
        value.as_object_mut().into_iter().for_each(|members| members.retain(|_, member| !member.is_null()))
    };
    if tree.is_null() {
        *tree = json!({});
    }
    retain(tree);
    for section in ["upstreams", "tools", "resources"] {
        tree.get_mut(section)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|entries| entries.values_mut())
            .for_each(retain);
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Diagnostics> {
        if !path.exists() {
            return Err(Diagnostic::error(
                path.display(),
                0,
                "there is no such file; `vouchsafe init` writes one, and --config names another",
            )
            .into());
        }
        Self::from_yaml(path, Yaml::read(path)?)
    }

    /// A config that would be saved at `path`.
    pub fn from_yaml(path: &Path, yaml: Yaml) -> Result<Self, Diagnostics> {
        let mut config = Self::build(path, yaml, &|name, _| std::env::var(name).ok())?;
        let documents = config.file.upstreams.values().filter_map(|upstream| upstream.openapi.clone());
        let documents = documents.map(|name| (name, config.file.limits.openapi.0, " (limits.openapi)"));
        for (name, limit, limit_name) in
            documents.chain(config.file.policy.clone().map(|name| (name, MAX_FILE_SIZE, ""))).collect::<Vec<_>>()
        {
            let text = read_text(&config.resolve(&name), limit, limit_name)?;
            config.sources.files.insert(name, text.into());
        }
        Ok(config)
    }

    /// The config of a stored snapshot. It can decide calls and make requests, but holds no credential.
    pub fn from_sources(path: &Path, sources: &Sources) -> Result<Self, Diagnostics> {
        let read = |name: &str, is_secret: bool| {
            if is_secret { Some(MASK.to_owned()) } else { sources.env.get(name).cloned() }
        };
        let mut config = Self::build(path, Yaml::of("a stored snapshot", sources.config.0.clone()), &read)?;
        config.sources.files.clone_from(&sources.files);
        Ok(config)
    }

    fn build(path: &Path, yaml: Yaml, read: &dyn Fn(&str, bool) -> Option<String>) -> Result<Self, Diagnostics> {
        let (mut tree, mut sources, mut faults) = (yaml.value.clone(), Sources::default(), Vec::new());
        drop_empty_keys(&mut tree);
        sources.config = Exact(tree.clone());
        for_each_string(&mut sources.config.0, &mut At::default(), &mut |text, at| {
            let is_reference =
                text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(|name| !name.contains('}'));
            if is_secret(at) && !is_reference {
                *text = MASK.to_owned();
            }
        });
        for_each_string(&mut tree, &mut At::default(), &mut |text, at| {
            let mut lookup = |name: &str| {
                let value = read(name, is_secret(at))?;
                sources.env.extend((!is_secret(at)).then(|| (name.to_owned(), value.clone())));
                Some(value)
            };
            match text.contains("${").then(|| interpolate(text, &mut lookup)) {
                Some(Ok(filled)) => *text = filled,
                Some(Err(problem)) => faults.push(yaml.error(at, problem)),
                None => {}
            }
        });
        if !faults.is_empty() {
            return Err(Diagnostics(faults));
        }
        let folder =
            std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default();
        Ok(Self { path: path.to_owned(), folder, file: yaml.read_as(&tree)?, tree, yaml, sources })
    }

    /// A path from the config, where `~` is the user's home.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        in_home.unwrap_or_else(|| self.folder.join(path)).components().collect()
    }

    /// The files that it was read from.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = std::path::absolute(&self.path).unwrap_or_default();
        let keys = self
            .file
            .issuers
            .iter()
            .filter_map(|issuer| issuer.jwks.as_ref())
            .filter(|jwks| !jwks.contains("://"))
            .map(Path::new);
        let tls = self.file.tls.iter().flat_map(|tls| [tls.cert.as_path(), &tls.key]);
        [own]
            .into_iter()
            .chain(
                self.sources.files.keys().map(PathBuf::as_path).chain(keys).chain(tls).map(|name| self.resolve(name)),
            )
            .collect()
    }

    pub fn error(&self, at: &At, message: impl std::fmt::Display) -> Diagnostic {
        self.yaml.error(at, message)
    }

    /// What makes an upstream the same one: its URL, or its command and sandbox grants.
    pub fn origin(&self, upstream: &str) -> Digest {
        let settings = self.tree.at("upstreams").at(upstream);
        Digest::of("origin", &json!(["mcp", "rest", "command", "sandbox"].map(|key| settings.at(key))))
    }

    /// The credentials in the config. A variable counts only if its name says that it is one.
    pub fn credentials(&self) -> Vec<&str> {
        let mut found = Vec::new();
        for upstream in self.file.upstreams.values() {
            for (name, secret) in upstream.secrets() {
                if let Secret::Fixed(value) = secret
                    && crate::lint::looks_secret(name)
                {
                    found.extend([value.as_str(), value.split_once(' ').map_or("", |(_, token)| token)]);
                }
            }
            found.extend(match &upstream.auth {
                Auth::ClientCredentials(client) | Auth::Exchange(client) => client.client_secret.as_deref(),
                Auth::Oauth(client) => client.client_secret.as_deref(),
                _ => None,
            });
        }
        found.extend(self.file.issuers.iter().filter_map(|issuer| issuer.client.as_ref()?.secret.as_deref()));
        found.extend(self.file.notify.iter().map(|hook| hook.url.as_str()).chain(self.file.database.as_deref()));
        found.retain(|value| *value != MASK);
        found
    }
}
