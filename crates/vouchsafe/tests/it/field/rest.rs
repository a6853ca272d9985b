//! OpenAPI documents as people write them.

use protocol::json::{At, json};

use crate::mocks::{Mock, Scene, ok};
use crate::support::World;

const OPENAPI: &str = r##"
openapi: 3.0.3
servers: [{ url: /shop/v2 }]
components:
  parameters:
    name: { name: name, in: path, required: true, schema: { type: string } }
  schemas:
    Tag:
      type: object
      properties:
        name: { type: string, nullable: true }
        parent: { $ref: "#/components/schemas/Tag" }
paths:
  /tags/{name}:
    parameters: [{ $ref: "#/components/parameters/name" }]
    put:
      operationId: rename
      requestBody: { content: { application/json: { schema: { $ref: "#/components/schemas/Tag" } } } }
      responses: { "200": { content: { application/json: { schema: { properties: { name: { type: string } } } } } } }
    delete:
      operationId: dangling
      requestBody: { content: { application/json: { schema: { $ref: "#/components/schemas/Gone" } } } }
  /tags:
    get:
      operationId: search
      parameters:
        - { name: ids, in: query, explode: false, schema: { type: array } }
        - { name: kinds, in: query, schema: { type: array } }
        - { name: any, in: query, style: pipeDelimited, explode: false, schema: { type: array } }
        - { name: where, in: query, style: deepObject, schema: { type: object } }
        - { name: X-Shelf, in: header, schema: { type: string } }
    post:
      operationId: addAll
      parameters: [{ name: Idempotency-Key, in: header, schema: { type: string } }]
      requestBody: { content: { application/json: { schema: { type: array } } } }
  /form:
    post: { operationId: form, requestBody: { content: { application/x-www-form-urlencoded: { schema: { type: object } } } } }
  /upload:
    post: { operationId: upload, requestBody: { content: { multipart/form-data: { schema: { type: object } } } } }
"##;

const SWAGGER: &str = r#"{"swagger": "2.0", "basePath": "/old", "paths": {"/notes": {"post": {"operationId": "note",
    "consumes": ["application/x-www-form-urlencoded"], "parameters": [{"name": "text", "in": "formData", "type": "string"},
    {"name": "tags", "in": "query", "type": "array", "items": {"type": "string"}}]}}}}"#;

async fn documented() -> (World, Mock) {
    let api = Mock::start(|_| ok(json!({ "name": null }))).await;
    let upstream = |name| {
        format!(
            "  {name}: {{ rest: '{}', openapi: {name}.yaml, trust: internal, expose: {{ '*': write }} }}\n",
            api.url()
        )
    };
    let world = World::new(&format!("upstreams:\n{}{}", upstream("new"), upstream("old")));
    [("new.yaml", OPENAPI), ("old.yaml", SWAGGER)].iter().for_each(|(name, text)| world.write(name, text));
    (world, api)
}

#[tokio::test]
async fn each_style_and_body_is_sent_as_its_document_says() {
    let (world, api) = documented().await;
    let checked = world.run("check").await.ok();
    assert!(
        checked.contains("#/components/schemas/Gone")
            && checked.contains(&format!("{}/shop/v2/tags/{{name}}", api.url())),
        "{checked}"
    );
    let scene = Scene::of(world).await;
    let lists = json!({ "ids": ["a,b", "c"], "kinds": [1, 2], "any": ["x", "y"], "where": { "k": "&=" } });
    for (tool, arguments, sent) in [
        (
            "new_rename",
            json!({ "name": "a/b?", "body": { "name": null, "parent": { "name": "c" } } }),
            r#"PUT /shop/v2/tags/a%2Fb%3F {"name":null,"parent":{"name":"c"}}"#,
        ),
        ("new_search", lists, "GET /shop/v2/tags?ids=a%2Cb,c&kinds=1&kinds=2&any=x%7Cy&where%5Bk%5D=%26%3D "),
        ("new_addAll", json!({ "body": [1, 2] }), "POST /shop/v2/tags [1,2]"),
        ("new_form", json!({ "body": { "To": "+1 5", "n": 2 } }), "POST /shop/v2/form To=%2B1%205&n=2"),
        ("old_note", json!({ "tags": ["a", "b"], "body": { "text": "é" } }), "POST /old/notes?tags=a,b text=%C3%A9"),
    ] {
        assert_eq!(scene.call(tool, arguments).await.code(), "ok", "{tool}");
        let got = api.got("").pop().unwrap();
        assert_eq!(format!("{} {} {}", got.method, got.target, got.body), sent);
    }
    scene.call("new_upload", json!({ "body": { "title": "a\r\n--b" } })).await;
    let got = api.got("").pop().unwrap();
    let boundary = got.header("content-type").strip_prefix("multipart/form-data; boundary=").unwrap();
    assert!(
        got.body.contains("name=\"title\"") && got.body.ends_with(&format!("\r\n\r\na\r\n--b\r\n--{boundary}--\r\n")),
        "{}",
        got.body
    );
    assert_eq!(scene.call("new_search", json!({ "X-Shelf": "a\r\nx-admin: yes" })).await.code(), "invalid_arguments");
    assert_eq!(api.got("").len(), 6);
}

#[tokio::test]
async fn add_lists_operations_and_scaffolds_a_tool_that_recovers_and_keeps_comments() {
    let (world, api) = documented().await;
    world.configure("# Ours.\ntools: # none yet\n");
    let listed = world.json("add shop --openapi new.yaml").await;
    let refused = listed.as_array().unwrap().iter().filter(|operation| !operation["refused"].is_null());
    assert_eq!(Vec::from_iter(refused.map(|operation| operation["operation"].plain())), ["dangling"]);
    world.run(&format!("add shop --openapi new.yaml --rest {} --operation addAll,rename", api.url())).await.ok();
    assert!(world.read("vouchsafe.yaml").contains("# Ours.\ntools: # none yet\n"));
    assert_eq!(Scene::of(world).await.confirm("add_all", json!({ "body": [1] })).await.code(), "ok");
    assert_eq!(api.got("POST /shop/v2/tags")[0].header("idempotency-key").len(), 36);
}
