//! The API's description, held against the running gateway.

use crate::support::*;

const DESCRIPTION: &str = include_str!("../../../docs/openapi.json");
const INGEST: &str = "/ingest/{name}";

#[test]
fn every_described_route_answers_its_example_as_described() {
    let description: Value = DESCRIPTION.parse().unwrap();
    let options =
        json!({"presence": true, "history_size": 5, "history_ttl": "1h", "ack_timeout": "1h"});
    let gateway =
        Gateway::with(json!({"channel.without_namespace": options, "journal.size": 100_000}));
    let claims = json!({"sub": "bob", "info": 1, "channels": ["news"]});
    let _bob = gateway.open(&token::with(claims)).connected();
    let paths = description["paths"].as_object().unwrap();
    for (path, item) in paths.iter().filter(|(path, _)| *path != INGEST) {
        gateway.publish("news", 1);
        let request = &item["post"]["requestBody"]["content"]["application/json"];
        assert_fits(&description, &request["schema"], &request["example"], path);
        let response = gateway.post(path, request["example"].to_string());
        assert_eq!(response.status(), 200, "{path}");
        let text = response.text().unwrap();
        assert!(!text.contains(r#""error""#), "{path}: {text}");
        let schema = &item["post"]["responses"]["200"]["content"]["application/json"]["schema"];
        assert_fits(&description, schema, &text.parse().unwrap(), path);
        assert_eq!(http().post(gateway.url(path)).send().unwrap().status(), 401, "{path}");
    }
    let error = gateway.api("publish", json!({}))["error"].take();
    assert_fits(&description, &description["components"]["schemas"]["Error"], &error, "error");
}

#[test]
fn ingest_takes_its_example() {
    let description: Value = DESCRIPTION.parse().unwrap();
    let content = &description["paths"][INGEST]["post"]["requestBody"]["content"];
    let example = &content["application/json"]["example"];
    let gateway =
        Gateway::with(json!({"ingest": [{"name": "a", "preset": "dovecot", "key": "k"}]}));
    let mut ann = gateway.connect("ann");
    let request = http().post(gateway.url("/ingest/a")).bearer_auth("k").json(example);
    assert_eq!(request.send().unwrap().status(), 200);
    assert_eq!(&ann.data(), example);
}

#[test]
fn every_method_is_described() {
    let description: Value = DESCRIPTION.parse().unwrap();
    let mut described: Vec<_> = description["paths"].as_object().unwrap().keys().cloned().collect();
    // The legacy style's refusal lists the methods, from the table that the routes are made of.
    let refusal = Gateway::start().post("/api", r#"{"method":"nope"}"#).text().unwrap();
    let methods = refusal.trim_end().split_once("the methods are ").unwrap().1.split(", ");
    let mut served: Vec<_> =
        methods.chain(["batch", "shed"]).map(|name| format!("/api/{name}")).collect();
    served.extend(["/api".into(), INGEST.into()]);
    served.sort();
    described.sort();
    assert_eq!(described, served);
}

/// Checks the part of JSON Schema that the description uses. An undescribed field is a fault.
fn assert_fits(description: &Value, schema: &Value, value: &Value, place: &str) {
    if let Some(target) = schema["$ref"].as_str() {
        return assert_fits(description, description.pointer(&target[1..]).unwrap(), value, place);
    }
    match (schema["type"].as_str(), value) {
        (None, _) => assert!(schema.is_object(), "{place} is not described"),
        (Some("object"), Value::Object(fields)) => {
            for name in schema["required"].as_array().into_iter().flatten() {
                assert!(fields.contains_key(name.as_str().unwrap()), "{place} lacks {name}");
            }
            for (name, field) in fields {
                let schema =
                    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                assert_fits(description, schema, field, &format!("{place}.{name}"));
            }
        }
        (Some("array"), Value::Array(items)) => {
            items.iter().for_each(|item| assert_fits(description, &schema["items"], item, place));
        }
        (Some("string"), Value::String(_))
        | (Some("integer" | "number"), Value::Number(_))
        | (Some("boolean"), Value::Bool(_)) => {}
        (Some(kind), _) => panic!("{place} is {value}, not of the type {kind}"),
    }
}
