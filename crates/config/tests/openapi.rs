//! The OpenAPI reader, on documents that are damaged in arbitrary ways.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use protocol::json::{At, Value, json};
use vouchsafe_config::openapi::Api;

fn document() -> Value {
    let node = json!({ "$ref": "#/components/schemas/Node" });
    let members = json!({ "next": node, "size": { "type": "integer", "nullable": true, "exclusiveMinimum": true, "minimum": 0 } });
    let parameters = json!([{ "$ref": "#/components/parameters/id" }, { "name": "q", "in": "query", "style": "form", "schema": node }]);
    let body = json!({ "required": true, "content": { "application/json": { "schema": { "allOf": [node] } } } });
    json!({
        "servers": [{ "url": "https://{host}/v1", "variables": { "host": { "default": "api.example" } } }],
        "components": {
            "schemas": { "Node": { "type": "object", "properties": members } },
            "parameters": { "id": { "name": "id", "in": "path", "schema": { "type": "string" } } },
        },
        "paths": { "/nodes/{id}": { "put": { "operationId": "put", "parameters": parameters, "requestBody": body } } },
    })
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    value
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, inner)| pointers(inner, format!("{at}/{}", name.replace('/', "~1")), found));
    value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .for_each(|(place, inner)| pointers(inner, format!("{at}/{place}"), found));
    found.extend((!at.is_empty()).then_some(at));
}

fn places() -> Vec<String> {
    let mut found = Vec::new();
    pointers(&document(), String::new(), &mut found);
    found
}

fn damage() -> impl Strategy<Value = Value> {
    prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(-1),
            json!([]),
            json!({}),
            json!("body"),
            json!("header"),
            json!("file")
        ]),
        "(?s).{0,8}".prop_map(Value::from),
        select(places()).prop_map(|place| json!({ "$ref": format!("#{place}") })),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 600, ..ProptestConfig::default() })]

    #[test]
    fn an_operation_is_refused_alone_or_has_a_valid_schema(edits in prop::collection::vec((any::<Index>(), damage()), 1..4), is_swagger in any::<bool>()) {
        let (mut document, places) = (document(), places());
        for (place, value) in edits {
            document.pointer_mut(place.get::<String>(&places)).into_iter().for_each(|old| *old = value.clone());
        }
        let mut paths = document.at("paths").as_object().cloned().unwrap_or_default();
        paths.insert("/sound".to_owned(), json!({ "get": { "operationId": "sound" } }));
        document.set("paths", paths);
        if is_swagger { document.set("swagger", "2.0") } else { document.set("openapi", "3.0.3") }

        let api = Api::read("api.json", &document.to_string()).unwrap();
        prop_assert!(api.definition("sound").is_ok());
        for definition in api.operations.keys().filter_map(|name| api.definition(name).ok()) {
            prop_assert!(rules::schema::Schema::new(definition.at("inputSchema").clone()).fault().is_none());
        }
    }
}
