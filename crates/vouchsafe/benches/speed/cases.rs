//! The cases that are set beside nginx.

use futures_util::future::join_all;
use protocol::json::json;

use crate::{
    rig::{Load, Measured, ON_CORE_0, Rig, median},
    support::{Node, World, free_port, issuer::Signer, postgres::Postgres, until},
};

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub tool: &'static str,
    pub connections: usize,
    pub tools: usize,
    pub policies: usize,
    /// What is special about it: one of the words that [`Case::prepare`] looks for.
    pub twist: &'static str,
}

pub const READ: Case = Case { name: "small read", tool: "small", connections: 64, tools: 10, policies: 10, twist: "" };
pub const LARGE: Case = Case { name: "265 KB result", tool: "large", connections: 16, ..READ };
pub const WRITE: Case = Case { name: "durable write", tool: "save", ..READ };

pub const CORE: [Case; 5] = [
    READ,
    LARGE,
    Case { name: "list of 200 tools", tool: "", tools: 200, ..READ },
    WRITE,
    Case { name: "one connection", connections: 1, ..READ },
];

pub const WIDE: [Case; 21] = [
    Case { name: "legacy client and upstream", twist: "legacy", ..READ },
    Case { name: "legacy client and upstream, 265 KB", twist: "legacy", ..LARGE },
    Case { name: "SSE upstream", twist: "sse", ..READ },
    Case { name: "SSE upstream, 265 KB", twist: "sse", ..LARGE },
    Case { name: "stdio upstream", twist: "stdio", ..READ },
    Case { name: "stdio upstream, 265 KB", twist: "stdio", ..LARGE },
    Case { name: "TLS upstream", twist: "tls", ..READ },
    Case { name: "TLS upstream, 265 KB", twist: "tls", ..LARGE },
    Case { name: "REST upstream", twist: "rest", ..READ },
    Case { name: "REST upstream, 265 KB", twist: "rest", ..LARGE },
    Case { name: "ownership fetch and call tokens", twist: "owned", ..READ },
    Case { name: "ownership fetch and call tokens, 265 KB", twist: "owned", ..LARGE },
    Case { name: "third party, with marks", twist: "third-party", ..READ },
    Case { name: "third party, with marks, 265 KB", twist: "third-party", ..LARGE },
    Case { name: "one string of 1 MB", tool: "string", ..LARGE },
    Case { name: "10,000 users with RS256 tokens", twist: "users", ..READ },
    Case { name: "10,000 users with RS256 tokens, writes", twist: "users", ..WRITE },
    Case { name: "PostgreSQL, reads", twist: "postgres", ..READ },
    Case { name: "PostgreSQL, third party", twist: "postgres third-party", ..READ },
    Case { name: "PostgreSQL, writes of many users", twist: "postgres users", ..WRITE },
    Case { name: "PostgreSQL, writes on three nodes", twist: "postgres users cluster", connections: 21, ..WRITE },
];

pub struct Prepared {
    pub world: World,
    pub load: Load,
    _database: Option<Postgres>,
}

impl Case {
    fn has(&self, twist: &str) -> bool {
        self.twist.split(' ').any(|own| own == twist)
    }

    fn path(&self) -> String {
        format!("{}/{}", ["legacy", "sse"].into_iter().find(|kind| self.has(kind)).unwrap_or("mcp"), self.tools)
    }

    fn upstreams(&self, rig: &Rig) -> String {
        if self.has("rest") || self.has("owned") {
            let (auth, resources) =
                if self.has("owned") { ("call-token", "{ record: args.id }") } else { ("none", "{}") };
            let item = "{ type: object, required: [id, title], properties: { id: { type: string }, title: { type: string }, count: { type: integer }, price: { type: number } } }";
            let fields = format!(
                "input: {{ id: {{ type: string }}, limit: {{ type: integer }} }}, output: {{ owner: {{ type: string }}, items: {{ type: array, items: {item} }} }}"
            );
            let tool = |name| {
                format!(
                    "  {name}: {{ effect: read, description: Lists., {fields}, resources: {resources}, steps: [{{ call: api.get, with: {{ id: \"'{name}'\", limit: args.limit }} }}] }}\n"
                )
            };
            let api = format!(
                "{{ rest: 'http://127.0.0.1:{}', trust: internal, auth: {auth}, operations: {{ get: 'GET /records/{{id}}' }} }}",
                rig.upstream
            );
            return format!(
                "upstreams: {{ api: {api} }}\nresources: {{ record: {{ fetch: {{ call: api.get, with: {{ id: id }} }}, owner: result.owner }} }}\ntools:\n{}{}",
                tool("small"),
                tool("large")
            );
        }
        let source = match () {
            () if self.has("stdio") => format!("command: [{}, upstream]", json!(std::env::current_exe().unwrap())),
            () if self.has("tls") => {
                format!("ca: ca.pem, mcp: 'https://127.0.0.1:{}/{}'", rig.secure_upstream, self.path())
            }
            () => format!("mcp: 'http://127.0.0.1:{}/{}'", rig.upstream, self.path()),
        };
        let trust = if self.has("third-party") { "third-party" } else { "internal" };
        format!(
            "upstreams:\n  canned: {{ {source}, trust: {trust}, prefix: '', expose: {{ save: write, '*': read }} }}\n"
        )
    }

    /// Every tool that is called has a policy on an argument. The rest of the policies are on other tools.
    fn policy(&self) -> String {
        let called = if self.has("rest") || self.has("owned") {
            &["small", "large"][..]
        } else {
            &["small", "large", "string", "save"]
        };
        let others = (5..self.tools).map(|place| format!("tool_{place}")).cycle().take(if called.len() == 2 {
            0
        } else {
            self.policies - called.len()
        });
        let forbid = |tool| {
            format!("forbid (principal, action == Action::\"{tool}\", resource) when {{ context.args.limit > 100 }};\n")
        };
        called.iter().map(ToString::to_string).chain(others).map(forbid).collect::<String>()
            + "permit (principal, action, resource);"
    }

    pub async fn prepare(&self, rig: &Rig) -> Prepared {
        let mut world = World::new(&format!("policy: policy.cedar\nrate_limit: 1000000/s\n{}", self.upstreams(rig)));
        world.launcher = ON_CORE_0.map(str::to_owned).to_vec();
        world.write("policy.cedar", &self.policy());
        world.write("ca.pem", &rig.certificates.authority);
        let database = self.has("postgres").then(|| Postgres::start().unwrap());
        database.iter().for_each(|database| world.use_database(&database.url));
        world.run("review --accept-all --json").await.ok();
        let mut tokens = vec![world.token("alice").await];
        if self.has("users") {
            let signer = Signer::new("only");
            world.write("jwks.json", &signer.jwks().to_string());
            world.add("issuers: [{ url: 'https://id.example.com', audience: gateway, jwks: jwks.json }]");
            tokens = (0..10_000).map(|user| signer.sign(json!({ "iss": "https://id.example.com", "aud": "gateway", "sub": format!("user-{user}"), "azp": "agent" }))).collect();
        }
        let load = Load {
            url: format!("http://127.0.0.1:{}/mcp", world.port),
            tool: self.tool.to_owned(),
            is_legacy: self.has("legacy"),
            connections: self.connections,
            tokens,
        };
        Prepared { world, load, _database: database }
    }

    /// A peer may name the tools with a prefix, or want a token, and says so in `peer.txt`.
    async fn peer(
        &self,
        rig: &Rig,
        command: &str,
        Prepared { world, load, .. }: &Prepared,
    ) -> (tokio::process::Child, Load) {
        let mut shell = world.program(&[&ON_CORE_0[..], &["sh", "-c", &format!("exec {command}")]].concat());
        let child =
            shell.env("UPSTREAM", format!("http://127.0.0.1:{}/{}", rig.upstream, self.path())).spawn().unwrap();
        until("the peer is ready", async || {
            world.path("peer.txt").exists() && std::net::TcpStream::connect(("127.0.0.1", world.port)).is_ok()
        })
        .await;
        let said = crate::support::parse(&world.read("peer.txt"));
        let text = |name: &str| said[name].as_str().unwrap_or_default();
        let tool = if load.tool.is_empty() { String::new() } else { format!("{}{}", text("prefix"), load.tool) };
        let url = format!("{}{}", load.url, text("suffix"));
        (
            child,
            Load {
                url,
                tool,
                tokens: vec![format!("{} ", text("token"))],
                is_legacy: said["legacy"] == true,
                ..load.clone()
            },
        )
    }
}

async fn cluster(rig: &Rig, case: &Case, Prepared { world, load, .. }: &Prepared) {
    let nodes: Vec<Node> = join_all([0; 3].map(|_| world.serve_on(free_port()))).await;
    let run = async |node: &Node| {
        rig.measure(&Load { url: format!("{}/mcp", node.url), ..load.clone() }, &node.child, rig.options.seconds * 3)
            .await
    };
    let runs = join_all(nodes.iter().map(run)).await;
    println!(
        "| {} | | {:.0} µs | | {:.0} | | |",
        case.name,
        median(runs.iter().map(|run| run.cost)),
        runs.iter().map(|run| run.rate).sum::<f64>()
    );
}

pub async fn compare(rig: &Rig, cases: &[Case]) {
    println!(
        "| Case | nginx | Gateway | Multiple | Calls/s | Median latency over nginx's | Memory |\n|---|---|---|---|---|---|---|"
    );
    for case in cases.iter().filter(|case| case.name.contains(&rig.options.only)) {
        let prepared = case.prepare(rig).await;
        if case.has("cluster") {
            cluster(rig, case, &prepared).await;
            continue;
        }
        let bare =
            Load { url: format!("http://127.0.0.1:{}/{}", rig.nginx_port, case.path()), ..prepared.load.clone() };
        let [nginx, gateway] = match &rig.options.peer {
            Some(command) => {
                let (peer, load) = case.peer(rig, command, &prepared).await;
                rig.interleave([(&bare, &rig.nginx), (&load, &peer)]).await
            }
            None => rig.interleave([(&bare, &rig.nginx), (&prepared.load, &prepared.world.serve().await.child)]).await,
        };
        let of = |runs: &[Measured], figure: fn(&Measured) -> f64| median(runs.iter().map(figure));
        let (bare, cost) = (of(&nginx, |run| run.cost), of(&gateway, |run| run.cost));
        let added = if case.connections == 1 {
            format!("{:.0} µs", of(&gateway, |run| run.latency) - of(&nginx, |run| run.latency))
        } else {
            String::new()
        };
        println!(
            "| {} | {bare:.1} µs | {cost:.1} µs | {:.1}× | {:.0} | {added} | {:.0} MB |",
            case.name,
            cost / bare,
            of(&gateway, |run| run.rate),
            of(&gateway, |run| run.megabytes)
        );
    }
}
