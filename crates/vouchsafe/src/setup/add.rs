//! `add`: one upstream, with task tools scaffolded from its OpenAPI document.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use config::{Diagnostics, openapi::Api, yaml::block};
use protocol::json::{At, Map, json};
use serde::Serialize;

use super::{
    draft::{self, Draft, literal},
    effects::{NewServer, add_servers},
    local, scaffold,
};
use crate::{
    commands::Context,
    out::{self, say},
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true).args(["mcp", "rest", "openapi", "command"]))]
pub struct Add {
    /// A name for the upstream
    name: String,
    /// The URL of an MCP server
    #[arg(long, value_name = "URL", conflicts_with_all = ["rest", "openapi", "command"])]
    mcp: Option<String>,
    /// The URL of a REST API [default: the one in its document]
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    rest: Option<String>,
    /// Its OpenAPI or Swagger document. With no --operation, its operations are listed
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    openapi: Option<PathBuf>,
    /// An operation to scaffold a task tool from; repeat it for more
    #[arg(long = "operation", value_name = "ID", requires = "openapi", value_delimiter = ',')]
    operations: Vec<String>,
    /// It is your own system, so its text doesn't taint
    #[arg(long)]
    internal: bool,
    /// Take the suggested effects without asking
    #[arg(long, short)]
    yes: bool,
    /// A local MCP server's program and arguments
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Serialize)]
struct Listed<'a> {
    operation: &'a str,
    method: &'a str,
    path: &'a str,
    summary: String,
    /// Why it can't be served.
    refused: Option<String>,
}

fn list(context: &Context, api: &Api) {
    let listed = api.operations.values().map(|operation| {
        let refused = api.endpoint(operation).and_then(|_| api.definition(&operation.name)).err();
        Listed {
            operation: &operation.name,
            method: &operation.method,
            path: &operation.path,
            summary: api.summary(operation),
            refused,
        }
    });
    context.print(&listed.collect::<Vec<_>>(), |listed| {
        let about = |one: &Listed<'_>| {
            one.refused.as_ref().map_or_else(
                || protocol::text::clip(one.summary.lines().next().unwrap_or_default(), 70).into_owned(),
                |why| format!("REFUSED: {why}"),
            )
        };
        out::table(
            &["id", "request", "summary"],
            listed.iter().map(|one| [one.operation.to_owned(), format!("{} {}", one.method, one.path), about(one)]),
            "The document has no operations.",
        );
    });
}

impl Add {
    pub async fn run(mut self, context: &Context) -> Result<bool> {
        let (mut draft, mut settings) = (Draft::open(&context.path)?, json!({}));
        if let Some(document) = self.openapi.take() {
            return self.scaffold(context, draft, &document).map(|()| true);
        }
        ensure!(
            !draft.has("upstreams", &self.name)?,
            "The config already has an upstream named {}. Choose another name, or edit it there.",
            self.name
        );
        [("mcp", &self.mcp), ("rest", &self.rest)]
            .into_iter()
            .for_each(|(key, url)| url.iter().for_each(|url| settings.set(key, url.as_str())));
        self.internal.then(|| settings.set("trust", "internal"));
        if self.rest.is_some() {
            draft.add(
                "upstreams",
                &self.name,
                &format!(
                    "{}operations:\n  getExample: \"GET /examples/{{id}}\" # replace it with the API's own\n",
                    block(&settings, 0)
                ),
            )?;
            return draft
                .save()
                .map(|()| {
                    say!(
                        "Added {} to {}. Next: name its `operations`, and write `tools` that call them.",
                        self.name,
                        context.path.display()
                    )
                })
                .map(|()| true);
        }
        let mut server = NewServer { name: self.name, settings, secrets: Vec::new(), notes: Vec::new() };
        if self.mcp.is_none() {
            local::prepare(&mut server, self.command, Map::new(), &std::env::current_dir()?)?;
        }
        add_servers(draft, vec![server], self.yes).await
    }

    fn scaffold(mut self, context: &Context, mut draft: Draft, document: &Path) -> Result<()> {
        let api = Api::read(&document.display().to_string(), &draft::read(document)?).map_err(Diagnostics::from)?;
        if self.operations.is_empty() {
            list(context, &api);
            let chosen = if out::can_ask() && !context.json {
                out::ask("Which should become tools? Give their ids, or nothing to stop:")
            } else {
                String::new()
            };
            self.operations = chosen.split([' ', ',']).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        }
        if self.operations.is_empty() {
            out::hint("\nNothing was written. Choose some with --operation ID.");
            return Ok(());
        }
        if !draft.has("upstreams", &self.name)? {
            let url = self
                .rest
                .or_else(|| api.url())
                .context("The document doesn't say where the API is. Give --rest URL.")?;
            let (whole, folder) =
                (std::path::absolute(document)?, std::path::absolute(&context.path)?.with_file_name(""));
            let mut settings = json!({ "rest": url, "openapi": literal(&whole.strip_prefix(folder).unwrap_or(&whole).display().to_string()) });
            self.internal.then(|| settings.set("trust", "internal"));
            draft.add(
                "upstreams",
                &self.name,
                &format!("{}# auth: call-token, or {{ bearer: \"${{TOKEN}}\" }}\n", block(&settings, 0)),
            )?;
        }
        for name in &self.operations {
            let Some(operation) = api.operations.get(name) else {
                bail!(
                    "The document has no operation `{name}`; {}",
                    config::diagnostic::suggest(name, api.operations.keys().map(String::as_str))
                )
            };
            let (tool, body) = scaffold::tool(&self.name, &api, operation)
                .map_err(|why| anyhow::anyhow!("{name} can't be served: {why}."))?;
            ensure!(!draft.has("tools", &tool)?, "The config already has a tool named {tool}. Nothing was written.");
            draft.add("tools", &tool, &body)?;
        }
        draft.save()?;
        say!(
            "Added {} to {}. They are a start: narrow their inputs, and name their `resources`. `vouchsafe check` says what is missing.",
            out::count(self.operations.len(), "tool"),
            context.path.display()
        );
        Ok(())
    }
}
