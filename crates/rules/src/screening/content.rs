//! Content types and links.

use globset::GlobSet;
use protocol::json::{Kind, Node};

/// Schemes that run or embed something when a client follows them.
const ACTIVE_SCHEMES: [&str; 4] = ["javascript", "vbscript", "data", "blob"];

fn scheme(uri: &str) -> String {
    // Browsers ignore spaces and control characters in a scheme.
    uri.split(':').next().unwrap_or_default().chars().filter(|c| *c > ' ').collect::<String>().to_ascii_lowercase()
}

fn check_uri(holder: Node<'_>, allowed: Option<&GlobSet>) -> Result<(), String> {
    let uri = holder.text("uri").ok_or("a resource has no URI")?;
    let scheme = scheme(&uri);
    let is_allowed =
        matches!(scheme.as_str(), "http" | "https") || allowed.is_none_or(|allowed| allowed.is_match(&*uri));
    if ACTIVE_SCHEMES.contains(&scheme.as_str()) || !is_allowed {
        let scheme: String = scheme.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        return Err(format!(
            "it links to a {scheme}: address, which is not http, https or one of the upstream's `resources`"
        ));
    }
    Ok(())
}

fn check_block(block: Node<'_>, links: Option<&GlobSet>) -> Result<(), String> {
    let is_text = |key| block.get(key).is_some_and(|member| member.kind() == Kind::String);
    match block.text("type").as_deref() {
        Some("text") if is_text("text") => Ok(()),
        Some(kind @ ("image" | "audio")) if is_text("data") => {
            let media = block.text("mimeType").unwrap_or_default().to_ascii_lowercase();
            // SVG is a document that can hold script and fetch addresses.
            let fits = media.strip_prefix(kind).is_some_and(|rest| rest.starts_with('/') && !rest.contains("svg"));
            if fits { Ok(()) } else { Err(format!("an {kind} block has a media type that is not allowed")) }
        }
        Some("resource_link") => check_uri(block, links),
        Some("resource") => check_uri(block.get("resource").ok_or("an embedded resource is empty")?, None),
        _ => Err("it has a content block of an unknown or malformed type".to_owned()),
    }
}

/// Checks the result of a tool, a prompt or a resource.
pub fn check_content(result: Node<'_>, links: Option<&GlobSet>) -> Result<(), String> {
    if ["content", "messages", "contents"]
        .iter()
        .filter_map(|key| result.get(key))
        .any(|list| list.kind() != Kind::Array)
    {
        return Err("its content is not a list".to_owned());
    }
    let blocks = result.list("content").chain(result.list("messages").filter_map(|message| message.get("content")));
    blocks.into_iter().try_for_each(|block| check_block(block, links))?;
    result.list("contents").try_for_each(|resource| check_uri(resource, None))
}

/// Checks one of an upstream's questions to the user.
pub fn check_question(question: Node<'_>) -> Result<(), String> {
    let params = question.get("params");
    if params.and_then(|params| params.text("mode")).is_some_and(|mode| mode != "form") {
        return Err("it asks the user to open a link".to_owned());
    }
    if params.and_then(|params| params.text("includeContext")).is_some_and(|context| context != "none") {
        return Err("it asks for the conversation to be included in a sample".to_owned());
    }
    Ok(())
}
