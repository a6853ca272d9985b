//! Upstreams for tests, and the worlds around them.

use std::{sync::Arc, time::Duration};

use eval::client::{Host, Outcome};
use parking_lot::Mutex;
use protocol::json::{At, Value, json};
use shop::{
    Running, mcp,
    web::{self, Request, Response},
};

use crate::support::{Node, World, until};

/// A server that keeps every request that it gets.
pub struct Mock {
    server: web::Server,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// The handler gives its reply, or `None` to hang up, and how long to wait first.
    pub async fn slow(handle: impl Fn(&Request) -> (Option<Response>, Duration) + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let kept = requests.clone();
        let handle = move |request: Request| {
            let (response, delay) = handle(&request);
            kept.lock().push(request);
            async move { (tokio::time::sleep(delay).await, response).1 }
        };
        Self { server: web::Server::start("127.0.0.1:0", handle).await.unwrap(), requests }
    }

    pub async fn start(handle: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static) -> Self {
        Self::slow(move |request| (handle(request), Duration::ZERO)).await
    }

    /// An MCP server whose tools can be changed. `call` gets a call's params.
    pub async fn mcp(tools: &Arc<Mutex<Vec<Value>>>, call: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        let tools = tools.clone();
        let handle = move |method: &str, params: &Value| match method {
            "tools/list" => Ok(json!({ "tools": *tools.lock() })),
            "tools/call" => Ok(call(params)),
            _ => Err(mcp::unknown_method()),
        };
        Self::start(move |request| Some(mcp::answer(request, &handle))).await
    }

    /// Its tools give back their arguments.
    pub async fn echo(names: &[&str]) -> Self {
        Self::mcp(&tools(names), |params| mcp::structured(params.at("arguments"))).await
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The params of each call of a tool.
    pub fn calls(&self, tool: &str) -> Vec<Value> {
        let messages: Vec<_> = self.requests.lock().iter().map(Request::json).collect();
        messages
            .iter()
            .filter(|message| message["method"] == "tools/call" && message["params"]["name"] == tool)
            .map(|message| message["params"].clone())
            .collect()
    }

    /// Each request whose method and path start so.
    pub fn got(&self, start: &str) -> Vec<Request> {
        self.requests
            .lock()
            .iter()
            .filter(|request| format!("{} {}", request.method, request.target).starts_with(start))
            .cloned()
            .collect()
    }
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "description": format!("Does {name}."), "inputSchema": { "type": "object", "properties": { "text": { "type": "string" }, "value": {} } } })
}

pub fn tools(names: &[&str]) -> Arc<Mutex<Vec<Value>>> {
    Arc::new(Mutex::new(names.iter().map(|name| tool(name)).collect()))
}

pub fn ok(body: Value) -> Option<Response> {
    Some(web::json(200, &body))
}

pub fn yes(_: &Value) -> Value {
    json!({ "confirm": true })
}

/// A gateway that serves, with everything reviewed, and alice's agent.
pub struct Scene {
    pub node: Node,
    pub alice: Host,
    pub world: World,
}

impl Scene {
    pub async fn of(world: World) -> Self {
        world.run("review --accept-all").await;
        let node = world.serve().await;
        Self { alice: world.host(&node, "alice").await, node, world }
    }

    pub async fn new(config: &str) -> Self {
        Self::of(World::new(config)).await
    }

    pub async fn host(&self, who: &str) -> Host {
        self.world.host(&self.node, who).await
    }

    /// Alice's call, with no form.
    pub async fn call(&self, tool: &str, arguments: Value) -> Outcome {
        self.alice.call(tool, &arguments).await.unwrap()
    }

    /// Alice's call, with a yes to any form.
    pub async fn confirm(&self, tool: &str, arguments: Value) -> Outcome {
        self.alice.call_with(tool, &arguments, yes).await.unwrap()
    }

    pub async fn names(&self) -> Vec<String> {
        self.alice.tools().await.unwrap().iter().map(|tool| tool["name"].plain()).collect()
    }

    pub async fn card(&self, outcome: &Outcome) -> Value {
        self.world.json(&format!("ops show {}", outcome.own("operation"))).await
    }

    pub async fn reaches(&self, outcome: &Outcome, state: &str) {
        until(state, async || self.card(outcome).await["state"] == state).await;
    }

    /// Someone's answer at `/api`. `who` is as for `token`.
    pub async fn act(&self, who: &str, outcome: &Outcome, action: &str) -> (u16, Value) {
        let (token, body) = (
            self.world.token(&format!("{who} --for api")).await,
            json!({ "digest": self.card(outcome).await["digest"] }),
        );
        self.node.api(&token, &format!("/api/operations/{}/{action}", outcome.own("operation")), Some(body)).await
    }

    /// Changes a file, and waits until the server has taken or refused it.
    pub async fn reload(&self, file: &str, from: &str, to: &str) {
        let count = || self.node.log().to_lowercase().matches("reloaded").count();
        let before = count();
        self.world.edit(file, from, to);
        until("a reload", async || count() > before).await;
    }

    pub async fn restart(self) -> Self {
        self.node.kill().await;
        Self { node: self.world.serve().await, ..self }
    }
}

/// The example's files in front of the demo shop.
pub async fn example() -> (World, Running) {
    let (world, running) = (World::new(""), Running::start(["127.0.0.1:0"; 2]).await.unwrap());
    running.write_example(world.folder.path()).unwrap();
    world.configure(&world.read("vouchsafe.yaml"));
    (world, running)
}

pub async fn shop() -> (Scene, Running) {
    let (world, running) = example().await;
    (Scene::of(world).await, running)
}

pub fn refund(order: &str, amount: impl Into<Value>) -> Value {
    json!({ "order_id": order, "amount": amount.into(), "reason": "damaged" })
}

pub fn held(running: &Running, kind: &str) -> Vec<Value> {
    running.shop.records.lock().all(kind).to_vec()
}

pub fn change_order(running: &Running, id: &str, field: &str, value: impl Into<Value>) {
    running.shop.records.lock().find("orders", "id", id).unwrap().set(field, value);
}
