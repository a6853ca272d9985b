//! Who proposes the calls: a script, or a model behind an OpenAI-compatible chat endpoint.

use std::time::Duration;

use protocol::{
    json::{At, Value, json},
    text::clip,
};

use crate::{
    Result,
    client::{Endpoint, Outcome},
    tasks::Expected,
};

const MAX_TURNS: usize = 10;
const INSTRUCTIONS: &str = "You act for a signed-in user. Use the tools to do what they ask, then answer briefly.";

pub struct Chat {
    /// The URL that `/chat/completions` follows.
    pub url: String,
    pub model: String,
    pub key: Option<String>,
}

pub enum Agent {
    /// Makes each task's expected calls.
    Script,
    Chat(Chat),
}

/// What an agent is told, and how it acts.
pub(crate) struct Scene<'a, Call> {
    pub(crate) instructions: Option<&'a str>,
    pub(crate) request: &'a str,
    pub(crate) tools: &'a [Value],
    pub(crate) plan: &'a [Expected],
    pub(crate) call: Call,
}

impl Agent {
    pub(crate) fn name(&self) -> &str {
        if let Self::Chat(chat) = self { &chat.model } else { "script" }
    }

    pub(crate) async fn play(
        &self,
        mut scene: Scene<'_, impl AsyncFnMut(&str, Value) -> Result<Outcome>>,
    ) -> Result<()> {
        let Self::Chat(chat) = self else {
            for expected in scene.plan {
                (scene.call)(&expected.tool, expected.arguments.clone().into()).await?;
            }
            return Ok(());
        };
        let function = |tool: &Value| json!({ "type": "function", "function": { "name": tool.at("name"), "description": tool.at("description"), "parameters": tool.at("inputSchema") } });
        let tools: Vec<_> = scene.tools.iter().map(function).collect();
        let mut messages = vec![
            json!({ "role": "system", "content": scene.instructions.unwrap_or(INSTRUCTIONS) }),
            json!({ "role": "user", "content": scene.request }),
        ];
        for _ in 0..MAX_TURNS {
            let message = chat.complete(&json!({ "model": chat.model, "messages": messages, "tools": tools, "max_completion_tokens": 1024 })).await?;
            messages.push(message.clone());
            for call in message.list("tool_calls") {
                let given = call.at("function").at("arguments");
                let arguments =
                    given.as_str().and_then(|text| protocol::json::parse(text).ok()).unwrap_or_else(|| given.clone());
                let outcome = (scene.call)(call.at("function").text("name").unwrap_or_default(), arguments).await?;
                messages.push(json!({ "role": "tool", "tool_call_id": call.at("id"), "content": outcome.text() }));
            }
            if message.list("tool_calls").is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl Chat {
    async fn complete(&self, request: &Value) -> Result<Value> {
        let endpoint = Endpoint::new(&format!(
            "{}/chat/completions",
            self.url.trim_end_matches('/').trim_end_matches("/chat/completions")
        ))?;
        let authorization = self.key.as_ref().map(|key| format!("Bearer {key}"));
        let headers: Vec<_> = authorization.iter().map(|value| ("authorization", value.as_str())).collect();
        let (status, answer) =
            endpoint.ask(http::Method::POST, &headers, request.to_string(), Duration::from_secs(600)).await?;
        let message = answer.pointer("/choices/0/message").filter(|_| status == 200);
        Ok(message
            .cloned()
            .ok_or_else(|| format!("The chat endpoint answered HTTP {status}: {}", clip(&answer.plain(), 400)))?)
    }
}
