//! Refund tools written against PayPal's and Square's own OpenAPI documents. The mocks check each request against
//! the document's schema, drop repeats of a key, and lose their first reply.

use std::collections::HashMap;

use parking_lot::Mutex;
use protocol::json::{At, Document, Value, json};
use shop::web;

use crate::{
    corpus,
    mocks::{Mock, Scene, ok},
    support::parse,
};

/// `read` gives a request's key and amount. A refund of 13 is `PENDING`, and has failed when it is asked after.
async fn provider(
    document: &std::path::Path,
    operation: &str,
    read: fn(&web::Request) -> (String, Value),
    wrap: fn(Value) -> Value,
) -> Mock {
    let api = config::openapi::Api::read("document", &std::fs::read_to_string(document).unwrap()).unwrap();
    let mut input = api.definition(operation).unwrap()["inputSchema"].clone();
    input["required"] = json!(["body"]);
    let (schema, made) = (rules::schema::Schema::new(input), Mutex::new(HashMap::<String, Value>::new()));
    Mock::start(move |request| {
        if request.method == "GET" {
            return ok(wrap(json!({ "id": request.path().rsplit('/').next(), "status": "FAILED" })));
        }
        if !schema.accepts(Document::own(format!("{{\"body\":{}}}", request.body)).unwrap().root()) {
            return Some(web::json(400, &json!({ "error": "the body does not follow the document" })));
        }
        let ((key, amount), mut made) = (read(request), made.lock());
        let (is_first, status) =
            (made.is_empty(), if amount.plain().starts_with("13") { "PENDING" } else { "COMPLETED" });
        let refund = made.entry(key.clone()).or_insert_with(|| wrap(json!({ "id": key, "status": status })));
        (!is_first).then(|| web::json(200, refund))
    })
    .await
}

async fn refunds_once_and_learns_of_a_later_failure(
    mock: &Mock,
    document: &std::path::Path,
    step: &str,
) -> Vec<web::Request> {
    let scene = Scene::new(&format!(
        "upstreams: {{ pay: {{ rest: '{}', openapi: {}, trust: internal }} }}
tools:
  refund:
    description: Refunds.
    effect: critical
    input: {{ payment: {{ type: string }}, amount: {{ type: number, multipleOf: 0.01 }} }}
    limits: [{{ per: user, sum: args.amount, max: 40 }}]
    steps:
      - {step}",
        mock.url(),
        document.display()
    ))
    .await;
    let refund =
        async |amount: &str| scene.confirm("refund", json!({ "payment": "P1", "amount": parse(amount) })).await;
    scene.reaches(&refund("19.9").await, "succeeded").await;
    scene.reaches(&refund("13").await, "failed").await;
    assert_eq!(refund("19.99").await.code(), "ok", "the failed refund should have freed its share");
    let sent = mock.got("POST");
    assert_eq!((sent.len(), &sent[0].body), (4, &sent[1].body));
    sent
}

#[tokio::test]
async fn paypal_gets_string_amounts_and_its_key_in_a_header() {
    let Some(document) = corpus::path("openapi/paypal-payments-v2.json") else { return };
    let mock = provider(
        &document,
        "captures.refund",
        |request| (request.header("paypal-request-id").to_owned(), request.json()["amount"]["value"].clone()),
        |refund| refund,
    )
    .await;
    let step = r#"call: pay.captures.refund
        with: { capture_id: args.payment, body: { amount: { currency_code: "'USD'", value: "fixed(args.amount, 2)" } } }
        accepted: result.status == 'PENDING'
        recover:
          resend: { key: header.PayPal-Request-Id, within: 24h }
          lookup: { call: pay.refunds.get, with: { refund_id: sent.id }, done: "result.status == 'COMPLETED'", failed: "result.status in ['FAILED', 'CANCELLED']" }"#;
    let sent = refunds_once_and_learns_of_a_later_failure(&mock, &document, step).await;
    assert_eq!(
        (sent[0].path(), &sent[0].json()["amount"]["value"]),
        ("/v2/payments/captures/P1/refund", &json!("19.90"))
    );
    assert!(
        sent[0].header("paypal-request-id").len() == 36
            && sent[0].header("paypal-request-id") == sent[1].header("paypal-request-id")
    );
}

#[tokio::test]
async fn square_gets_whole_cents_and_its_key_in_the_body() {
    let Some(document) = corpus::path("openapi/square-swagger2.json") else { return };
    let read = |request: &web::Request| {
        (request.json()["idempotency_key"].plain(), request.json()["amount_money"]["amount"].clone())
    };
    let mock = provider(&document, "RefundPayment", read, |refund| json!({ "refund": refund })).await;
    let step = r#"call: pay.RefundPayment
        with: { body: { payment_id: args.payment, amount_money: { currency: "'USD'", amount: "minor(args.amount, 2)" } } }
        accepted: result.refund.status == 'PENDING'
        recover:
          resend: { key: body.idempotency_key, within: 24h }
          lookup: { call: pay.GetPaymentRefund, with: { refund_id: sent.refund.id }, done: "result.refund.status == 'COMPLETED'", failed: "result.refund.status in ['FAILED', 'REJECTED']" }"#;
    let sent = refunds_once_and_learns_of_a_later_failure(&mock, &document, step).await;
    assert_eq!([0, 3].map(|send| sent[send].json()["amount_money"]["amount"].to_string()), ["1990", "1999"]);
    assert_eq!(sent[0].path(), "/v2/refunds");
}
