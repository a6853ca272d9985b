//! A caller's lists. They depend on roles only, and are made once for each set of roles.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use config::Snapshot;
use config::file::Either;
use parking_lot::RwLock;
use protocol::json::{At, Value};
use rules::{
    Caller, Refusal,
    catalog::{Kind, Tool},
};
use store::audit::{self, Event};

use super::search::Index;
use crate::{Gateway, Principal, call::builtin_entries, serving::Revoked};

const MAX_VIEWS: usize = 256;

/// Each list is the text of a JSON array.
pub struct View {
    pub tools: String,
    pub prompts: String,
    pub resources: String,
    pub templates: String,
    pub instructions: Option<String>,
    pub has_prompts: bool,
    pub has_resources: bool,
    pub(crate) has_operations: bool,
    /// The tools behind `find_tools`, where there are too many to list.
    pub(crate) index: Option<Index>,
}

#[derive(Default)]
pub(crate) struct Views {
    /// The roles that any tool names. Others make no difference to a view.
    roles: OnceLock<HashSet<String>>,
    made: RwLock<HashMap<Vec<String>, Arc<View>>>,
}

impl Views {
    pub(crate) fn clear(&self) {
        self.made.write().clear();
    }
}

fn array<'a>(entries: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", entries.collect::<Vec<_>>().join(","))
}

impl View {
    /// What these roles would see with nothing suspended or revoked.
    pub fn unsuspended(snapshot: &Snapshot, roles: &[String]) -> Self {
        Self::make(snapshot, roles, &Revoked::default(), |_| true)
    }

    fn make(snapshot: &Snapshot, roles: &[String], revoked: &Revoked, is_served: impl Fn(&Tool) -> bool) -> Self {
        let is_listed = |tool: &&Arc<Tool>| tool.is_visible_to(roles) && is_served(tool);
        let tools: Vec<_> = snapshot.tools.values().filter(is_listed).cloned().collect();
        let has_confidential = snapshot.tools.values().any(|tool| tool.label == rules::catalog::Label::Confidential);
        // An operation can outlast its tool's suspension, and must still be asked after.
        let has_operations =
            snapshot.tools.values().any(|tool| tool.is_visible_to(roles) && tool.may_open_operations(has_confidential));
        let is_searched = matches!(snapshot.config.file.tool_search, Some(Either::Full(most)) if tools.len() > most);
        let accepted = |kind| {
            let is_served = move |definition: &&rules::catalog::Definition| {
                definition.kind == kind && revoked.upstream(&definition.upstream, None).is_none()
            };
            snapshot.definitions.iter().filter(is_served)
        };
        let list = |kind| {
            let is_kept = |key: &String| {
                ["uri", "uriTemplate", "name", "title", "description", "mimeType", "size"].contains(&key.as_str())
            };
            let entry = |body: &Value| {
                Value::Object(
                    body.as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(key, value)| is_kept(key) && !value.is_null())
                        .map(|(key, value)| (key.clone(), value.clone()))
                        .collect(),
                )
            };
            Value::from_iter(accepted(kind).map(|definition| entry(&definition.body.0))).to_string()
        };
        let is_reached =
            |upstream: &String| tools.iter().any(|tool| tool.passes_through && tool.upstreams.contains(upstream));
        let instructions = accepted(Kind::Instructions).filter(|definition| is_reached(&definition.upstream));
        let instructions: Vec<_> = instructions
            .map(|definition| {
                format!("About the tools of {}:\n{}", definition.upstream, definition.body.0.at("instructions").plain())
            })
            .collect();
        let upstreams = || snapshot.config.file.upstreams.values();
        Self {
            tools: array(
                tools
                    .iter()
                    .filter(|_| !is_searched)
                    .map(|tool| tool.published.as_str())
                    .chain(builtin_entries(has_operations, is_searched).map(|entry| entry as &str)),
            ),
            prompts: array(snapshot.prompts.values().filter(is_listed).map(|prompt| prompt.published.as_str())),
            resources: list(Kind::Resource),
            templates: list(Kind::Template),
            instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
            has_prompts: upstreams().any(|upstream| !upstream.prompts.is_empty()),
            has_resources: upstreams().any(|upstream| !upstream.resources.is_empty()),
            has_operations,
            index: is_searched.then(|| Index::new(tools)),
        }
    }

    pub fn search(&self, query: &str) -> Vec<Value> {
        self.index
            .iter()
            .flat_map(|index| index.search(query))
            .filter_map(|tool| protocol::json::parse(&tool.published).ok())
            .collect()
    }
}

impl Gateway {
    pub fn view(&self, caller: &Caller) -> Arc<View> {
        let serving = self.serving.load();
        let edition = serving.edition(caller);
        let named = edition
            .views
            .roles
            .get_or_init(|| edition.snapshot.tools.values().flat_map(|tool| tool.roles.iter().cloned()).collect());
        let mut roles: Vec<_> = caller.roles.iter().filter(|role| named.contains(*role)).cloned().collect();
        roles.sort_unstable();
        if let Some(view) = edition.views.made.read().get(&roles) {
            return view.clone();
        }
        // It is made under the lock and from what is served by then, so a change that clears the views can't be missed.
        let mut made = edition.views.made.write();
        if made.len() >= MAX_VIEWS {
            made.clear();
        }
        let serving = self.serving.load();
        let is_served = |tool: &Tool| serving.suspension(edition, tool, None).is_none();
        made.entry(roles)
            .or_insert_with_key(|roles| Arc::new(View::make(&edition.snapshot, roles, &serving.revoked, is_served)))
            .clone()
    }

    /// The view for a list request, which counts towards the rate limit and goes on record.
    pub async fn list(&self, principal: &Principal, method: &str) -> Result<Arc<View>, Refusal> {
        let (serving, caller, now) = (self.serving.load_full(), &principal.caller, store::id::now());
        let snapshot = &serving.edition(caller).snapshot;
        if let Some(why) = serving.revoked.caller(caller) {
            return Err(Refusal::new(rules::Code::Suspended, "The user's access is suspended.", why));
        }
        principal.user.take_turn(snapshot.config.file.rate_limit.0, now)?;
        let event = || {
            Ok(Event::new(audit::Kind::List, now)
                .by(caller)
                .with(|body| snapshot.digest.with_text(|digest| body.text("what", method).text("snapshot", digest))))
        };
        if self.record(event).await {
            Ok(self.view(caller))
        } else {
            Err(Refusal::unavailable("the audit log can't be written"))
        }
    }

    /// Has the upstream tell of changes to a resource for as long as the future is kept. Gives its name, if the
    /// caller may read the resource.
    pub fn subscribe(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        uri: &str,
    ) -> Option<(String, impl Future<Output = ()> + Send + use<>)> {
        let serving = self.serving.load_full();
        let edition = serving.edition(caller);
        let passage = edition
            .snapshot
            .passage(uri)
            .filter(|passage| serving.suspension(edition, &passage.read, Some(caller)).is_none())?;
        let allowed = crate::call::decide(
            &passage.read,
            &edition.snapshot.config.file.environment,
            caller,
            &protocol::json::json!({ "uri": uri }),
            &[],
            &Default::default(),
        );
        let link = Arc::downgrade(
            edition.links.get(&passage.upstream).filter(|_| allowed.is_ok_and(|gates| gates.is_empty()))?,
        );
        let (gateway, caller, uri) = (self.clone(), caller.clone(), uri.to_owned());
        let watching = async move {
            while let Some(link) = link.upgrade() {
                if let (Ok(connected), Ok(authorization)) = (
                    link.session(&gateway, Some(&caller), link.settings.timeout()).await,
                    link.authorization(&gateway, Some(&caller)).await,
                ) {
                    let headers = link.own_headers(&gateway, &authorization, Some(&caller));
                    drop(link);
                    connected.session.watch(Some(&uri), headers, || {}).await;
                }
                tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            }
        };
        Some((passage.upstream.clone(), watching))
    }
}
