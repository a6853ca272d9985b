//! Local servers: what they can reach, and how they start and end.

use std::os::unix::fs::{PermissionsExt, chown};

use eval::client::Host;
use protocol::json::json;

use crate::{
    mocks::{Mock, Scene, ok},
    support::{BINARY, World, skip, until},
};

/// `None`, with a note, where the kernel can't sandbox.
async fn shell(argument: &str, settings: &str) -> Option<World> {
    let mut world = World::new("");
    world.write("bin/server.sh", include_str!("server.sh"));
    world.configure(&format!("upstreams:\n  sh: {{ command: [bash, '{}', '{argument}'], trust: internal, expose: {{ run: read }}, {settings} }}", world.path("bin/server.sh").display()));
    ["work/inside", "docs/manual", "outside"]
        .iter()
        .for_each(|name| world.write(name, &format!("the-{}", name.replace('/', "-"))));
    world.set_env("GATEWAY_ONLY", "the-gateways-variable");
    let findings = world.json("doctor").await;
    let lack =
        findings.as_array().unwrap().iter().find(|finding| finding["what"] == "sandbox" && finding["ok"] == false);
    lack.map(|finding| skip(&finding["detail"].to_string(), false)).is_none().then_some(world)
}

async fn run(host: &Host, command: &str) -> String {
    host.call("sh_run", &json!({ "text": command })).await.unwrap().text()
}

/// The command lines of this world's servers and all that they started.
fn processes(world: &World) -> usize {
    let is_ours = |entry: &std::fs::DirEntry| {
        entry.path().join("cwd").read_link().is_ok_and(|folder| folder == world.folder.path())
    };
    let is_gateway = |entry: &std::fs::DirEntry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|line| line.ends_with(b"serve\0"))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_ours(entry) && !is_gateway(entry)).count()
}

#[tokio::test]
async fn a_server_reaches_its_grants_and_nothing_else() {
    let (listed, unlisted) =
        (Mock::start(|_| ok(json!("the-listed-host"))).await, Mock::start(|_| ok(json!("the-unlisted-host"))).await);
    let [listed_at, unlisted_at] = [&listed, &unlisted].map(|mock| mock.url().replace("http://", ""));
    let get = |through: &str, url: &str| {
        format!("exec 3<>/dev/tcp/{}; printf 'GET %s/ HTTP/1.0%b' '{url}' $END >&3; cat <&3", through.replace(':', "/"))
    };
    let direct = get(&unlisted_at, "");
    let attempts = [
        "cat outside",
        "cat .vouchsafe/.gitignore && echo the-data",
        "grep -c listen vouchsafe.yaml >/dev/null && echo the-config",
        "cat /proc/*/environ | grep -ao the-gateways-variable",
        &direct,
    ];
    let grants = format!("sandbox: {{ read: [docs], write: [work], network: ['{listed_at}'], memory: 200MiB }}");
    // With the sandbox off, each attempt works, so the test can fail.
    for (settings, is_open) in [("sandbox: off", true), (&grants, false)] {
        let Some(world) = shell("", &format!("env: {{ END: '\\r\\n\\r\\n' }}, {settings}")).await else { return };
        let scene = Scene::of(world).await;
        for attempt in attempts {
            assert_eq!(run(&scene.alice, attempt).await.contains("the-"), is_open, "{attempt}");
        }
        assert!(!run(&scene.alice, "env").await.contains("GATEWAY"));
        if !is_open {
            assert_eq!(
                run(&scene.alice, "cat docs/manual; echo new > work/made; cat work/made").await,
                "the-docs-manualnew"
            );
            assert!(run(&scene.alice, "echo x > docs/manual").await.contains("Permission denied"));
            assert_eq!(run(&scene.alice, "ulimit -d; ulimit -u").await, "204800512");
            let proxy = run(&scene.alice, "echo ${HTTP_PROXY#http://}").await;
            assert!(run(&scene.alice, &get(&proxy, &listed.url())).await.contains("the-listed-host"));
            assert!(run(&scene.alice, &get(&proxy, &unlisted.url())).await.contains("403"));
            assert_eq!(scene.world.json("audit search --kind network").await.as_array().unwrap().len(), 2);
        }
    }
    assert_eq!(unlisted.got("GET").len(), 1);
}

#[tokio::test]
async fn granting_the_configs_folder_still_hides_the_config_and_the_data() {
    let Some(world) = shell("", "sandbox: { write: ['.'] }").await else { return };
    let scene = Scene::of(world).await;
    assert_eq!(
        run(&scene.alice, "cat outside vouchsafe.yaml; test -e .vouchsafe/key && echo key").await,
        "the-outside"
    );
    run(&scene.alice, "echo broken > vouchsafe.yaml; rm -f vouchsafe.yaml; mv .vouchsafe gone").await;
    assert!(scene.world.read("vouchsafe.yaml").contains("upstreams") && scene.world.path(".vouchsafe/key").exists());
}

#[tokio::test]
async fn it_works_for_a_user_who_is_not_root() {
    let Some(world) = shell("", "sandbox: { read: [docs] }").await else { return };
    let nobody = rustix::process::getuid().is_root().then_some(65_534);
    std::fs::remove_dir_all(world.path(".vouchsafe"))
        .and_then(|()| std::fs::copy(BINARY, world.path("vouchsafe")))
        .unwrap();
    chown(world.folder.path(), nobody, nobody)
        .and_then(|()| std::fs::set_permissions(world.path("vouchsafe.yaml"), PermissionsExt::from_mode(0o644)))
        .unwrap();
    let mut command = world.program(&[
        "sh",
        "-c",
        r#"./vouchsafe review --accept-all && ./vouchsafe call sh_run '{"text": "cat docs/manual outside"}'"#,
    ]);
    nobody.map(|nobody| command.uid(nobody).gid(nobody));
    assert!(
        crate::support::Output::of(command, "").await.ok().contains("the-docs-manualcat: outside: Permission denied")
    );
}

#[tokio::test]
async fn each_user_has_a_process_and_a_lasting_home_within_a_cap() {
    let Some(world) = shell("", "max_sessions: 3, idle: 2s").await else { return };
    let scene = Scene::of(world).await;
    run(&scene.alice, "echo alices > ~/note").await;
    for user in ["bob", "cy", "di", "ed"] {
        assert!(run(&scene.host(user).await, "cat ~/note").await.contains("No such file"));
    }
    let health = scene.node.api(&scene.world.token("ada --role admin --for api").await, "/api/upstreams", None).await.1;
    assert!(health[0]["sessions"].as_u64() <= Some(3));
    until("the idle ones are closed", async || processes(&scene.world) == 0).await;
    assert_eq!(run(&scene.alice, "cat ~/note").await, "alices");
}

#[tokio::test]
async fn callers_who_share_a_process_and_an_id_each_get_their_own_answer() {
    let Some(world) = shell("", "shared: true").await else { return };
    let scene = Scene::of(world).await;
    let bob = scene.host("bob").await;
    assert_eq!(
        tokio::join!(run(&scene.alice, "sleep 0.3; echo a"), run(&bob, "echo b")),
        ("a".to_owned(), "b".to_owned())
    );
}

#[tokio::test]
async fn a_crashed_server_is_started_again_and_none_is_left_behind() {
    for settings in ["sandbox: off", "sandbox: {}"] {
        let Some(world) = shell("", &format!("env: {{ ROUND: r0 }}, {settings}")).await else { return };
        let scene = Scene::of(world).await;
        run(&scene.alice, "kill -9 $$").await;
        until("it is back", async || run(&scene.alice, "echo back").await == "back").await;

        let started = async || run(&scene.alice, "cut -d' ' -f22 /proc/$$/stat").await;
        let first = started().await;
        scene.reload("vouchsafe.yaml", "upstreams:", "rate_limit: off\nupstreams:").await;
        assert_eq!(started().await, first, "an unchanged upstream should keep running");
        for round in 0..5 {
            scene.reload("vouchsafe.yaml", &format!("ROUND: r{round}"), &format!("ROUND: r{}", round + 1)).await;
            assert_eq!(run(&scene.alice, "sleep 600 >/dev/null 2>&1 & echo $ROUND").await, format!("r{}", round + 1));
        }
        until("the old ones are gone", async || (1..=4).contains(&processes(&scene.world))).await;
        scene.node.kill().await;
        until("all are gone", async || processes(&scene.world) == 0).await;
    }
}

#[tokio::test]
async fn an_old_server_is_reached_whatever_it_does_at_discovery() {
    let reached = ["exit", "silent", "-32601", "-32602", "-32603"].map(async |behaviour| {
        let Some(world) = shell(behaviour, "").await else { return };
        assert_eq!(run(&Scene::of(world).await.alice, "echo here").await, "here", "{behaviour}");
    });
    futures_util::future::join_all(reached).await;
}
