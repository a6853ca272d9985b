//! The manual: its reference pages come from the code, its samples load, and its links lead somewhere.
//! `VOUCHSAFE_UPDATE=1` writes the reference pages again.

use std::fs;
use std::path::{Path, PathBuf};

use protocol::json::{At, Value};

use crate::mocks::Scene;
use crate::support::World;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// What follows the marker in a page is generated.
fn assert_current(page: &str, generated: &str) {
    const MARKER: &str = "<!-- The rest is generated: see CONTRIBUTING.md. -->\n";
    let path = root().join("docs").join(page);
    let text = fs::read_to_string(&path).unwrap();
    let current = format!("{}{MARKER}{generated}", text.split_once(MARKER).unwrap().0);
    if std::env::var_os("VOUCHSAFE_UPDATE").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == current, "docs/{page} is out of date");
}

fn table(header: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        format!("| {} |\n", Vec::from_iter(cells.iter().map(|cell| cell.replace('|', "\\|"))).join(" | "))
    };
    format!("\n| {header} |\n|{}\n{}", "---|".repeat(header.split('|').count()), String::from_iter(rows.map(line)))
}

fn is_section(schema: &Value) -> bool {
    schema.get("properties").is_some() || schema.list("oneOf").iter().any(is_section)
}

fn describe(schema: &Value, all: &Value) -> String {
    let either =
        |choices: Vec<String>| Vec::from_iter(choices.into_iter().filter(|choice| choice != "null")).join(" or ");
    let choices = [schema.list("anyOf"), schema.list("oneOf")].concat();
    match (
        schema.text("$ref").and_then(|target| target.rsplit('/').next()),
        schema.get("items"),
        schema.at("additionalProperties"),
    ) {
        (Some(name), ..) if is_section(&all[name]) => format!("[{name}](#{})", name.to_lowercase()),
        (Some(name), ..) => describe(&all[name], all),
        _ if !choices.is_empty() => either(choices.iter().map(|choice| describe(choice, all)).collect()),
        _ if schema.get("enum").is_some() => either(schema.texts("enum").map(|word| format!("`{word}`")).collect()),
        _ if schema.get("const").is_some() => format!("`{}`", schema["const"].plain()),
        (_, Some(item), _) => format!("list of {}", describe(item, all)),
        (.., member @ Value::Object(_)) => format!("map of {}", describe(member, all)),
        _ if schema.get("type").is_none() => "any value".to_owned(),
        _ => either(
            schema
                .text("title")
                .or(schema.text("type"))
                .map_or_else(|| schema.texts("type").map(str::to_owned).collect(), |kind| vec![kind.to_owned()]),
        ),
    }
}

#[test]
fn the_config_reference_is_current() {
    let schema = config::file::schema();
    let all = &schema["$defs"];
    let row = |name: String, kind: String, about: &Value| {
        vec![name, kind, about.text("description").unwrap_or_default().replace('\n', " ")]
    };
    let section = |(name, schema): (&str, &Value)| {
        let keys =
            schema.entries("properties").map(|(key, member)| row(format!("`{key}`"), describe(member, all), member));
        let choices = schema.list("oneOf").iter().map(|choice| match choice.entries("properties").next() {
            Some((key, member)) => row(format!("`{key}`"), describe(member, all), choice),
            None => row(describe(choice, all), "(a word alone)".to_owned(), choice),
        });
        let about = schema.text("description").map(|about| format!("\n{about}\n")).unwrap_or_default();
        format!("\n## {name}\n{about}{}", table("Key | Value | Meaning", keys.chain(choices)))
    };
    let defined =
        schema.entries("$defs").filter(|(_, schema)| is_section(schema)).map(|(name, schema)| (name.as_str(), schema));
    assert_current("config.md", &String::from_iter([("Top level", &schema)].into_iter().chain(defined).map(section)));
}

#[tokio::test]
async fn the_command_reference_is_current_and_each_help_has_an_example() {
    let (mut world, mut left, mut page) = (World::new(""), vec![String::new()], String::new());
    world.set_env("COLUMNS", "110");
    while let Some(command) = left.pop() {
        let help = world.run(&format!("{command} --help")).await.ok();
        let (own, rest) = help.split_once("Global options:").unwrap();
        let example = &rest[rest.find("Example").unwrap_or_else(|| panic!("`{command}` has no example"))..];
        let text = if command.is_empty() { help.clone() } else { format!("{own}{example}") };
        page += &format!(
            "\n## vouchsafe{command}\n\n```text\n{}\n```\n",
            Vec::from_iter(text.lines().map(str::trim_end)).join("\n")
        );
        let listed = own.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = Vec::from_iter(listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()));
        left.extend(
            names.iter().rev().filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")),
        );
    }
    assert_current("commands.md", &page);
}

#[tokio::test]
async fn the_references_of_codes_and_of_the_api_are_current() {
    let row = |code: &rules::Code| vec![format!("`{code}`"), code.is_retryable().to_string(), code.advice().to_owned()];
    assert_current(
        "results.md",
        &table("`code` | `retryable` | What the model is told to do", rules::Code::ALL.iter().map(row)),
    );

    let document = Scene::new("").await.node.api("", "/api/openapi.json", None).await.1;
    let api = config::openapi::Api::read("openapi.json", &document.to_string()).unwrap();
    let row = |operation: &config::openapi::Operation| {
        let (described, schema) = (
            &document["paths"][&operation.path][operation.method.to_lowercase()],
            api.definition(&operation.name).unwrap(),
        );
        let inputs = schema["inputSchema"]
            .entries("properties")
            .chain(schema["inputSchema"]["properties"]["body"].entries("properties"));
        let inputs = inputs.filter(|(name, _)| *name != "body" && !operation.path.contains(&format!("{{{name}}}")));
        let inputs = Vec::from_iter(inputs.map(|(name, _)| format!("`{name}`"))).join(", ");
        vec![
            format!("`{} {}`", operation.method, operation.path),
            inputs,
            format!("{}. {}", described["summary"].plain(), described["description"].plain()),
        ]
    };
    assert_current("api.md", &table("Call | Inputs | Does", api.operations.values().map(row)));
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let all = [root(), root().join("docs")].into_iter().flat_map(crate::corpus::files);
    all.filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// A YAML sample is a whole config beside the example's files, unless it has `tasks`. A Cedar sample is the policy of
/// the page's latest config, or else of the example's.
#[tokio::test]
async fn every_sample_loads() {
    let mut count = 0;
    for (page, text) in pages() {
        let mut world = World::new("");
        shop::EXAMPLE.iter().for_each(|(name, text)| world.write(name, text));
        for (language, sample) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            for name in sample.split("${").skip(1).filter_map(|rest| rest.split('}').next()) {
                let special = [("LISTEN", "0.0.0.0:7700"), ("DATABASE_URL", "postgres://db.example.com/a")]
                    .into_iter()
                    .find(|(own, _)| *own == name);
                world.set_env(name, special.map_or("https://example.com/a-value", |(_, value)| value));
            }
            match language {
                "yaml" if sample.contains("\ntasks:") => {
                    world.write("tasks.yaml", sample);
                    eval::TaskSet::load(&world.path("tasks.yaml")).unwrap();
                }
                "yaml" => {
                    ["vouchsafe.yaml", "next.yaml"]
                        .iter()
                        .for_each(|name| world.write(name, &sample.replace("rollout:", "# rollout:")));
                    world.write("vouchsafe.yaml", sample);
                    world.write("policy.cedar", "permit (principal, action, resource);");
                }
                "cedar" => world.write("policy.cedar", sample),
                _ => continue,
            }
            let checked = world.run("check").await;
            assert_eq!(checked.status, 0, "{}:\n{sample}\n{}", page.display(), checked.out);
            count += 1;
        }
    }
    assert!(count > 10);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (page, text) in pages() {
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.split_once("# ").is_some_and(|(_, heading)| anchor(heading) == wanted))
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
