//! The shop's endpoints. It checks who is calling, but not whose record it is, nor whether a refund is too large.
//! Paths that start with `_` are for demos and drills: they show its state, reset it, and switch faults on.

use std::{sync::Arc, time::Duration};

use protocol::json::{At, Value, json};

use crate::{
    Records, Shop,
    web::{self, Request, Response},
};

/// They apply to writes.
#[derive(Debug, Clone, Default)]
pub struct Faults {
    /// So many are carried out, and then get no reply.
    pub lose_replies: u64,
    /// This share of them, too.
    pub lose_percent: u64,
    /// So many refunds end void, and get no reply.
    pub void_refunds: u64,
    /// The wait between carrying one out and replying.
    pub delay: Duration,
    pub ignore_keys: bool,
    /// Reads get a 503 as well.
    pub is_down: bool,
}

fn take_one(count: &mut u64) -> bool {
    count.checked_sub(1).map(|left| *count = left).is_some()
}

fn error(status: u16, message: &str) -> Option<Response> {
    Some(web::json(status, &json!({ "error": message })))
}

impl Records {
    fn refund(&mut self, mut refund: Value, key: Option<&str>, is_void: bool) -> Option<Value> {
        if let Some(first) = key.and_then(|key| self.keys.get(key)) {
            return Some(first.clone());
        }
        self.find("orders", "id", refund.text("order_id")?)?;
        refund.set("status", if is_void { "void" } else { "paid" });
        let refund = self.add("refunds", refund);
        self.keys.extend(key.map(|key| (key.to_owned(), refund.clone())));
        Some(refund)
    }

    fn create(&mut self, kind: &str, mut record: Value, tenant: &Value) -> Value {
        record.set("tenant", tenant.clone());
        ["tickets", "returns", "orders"]
            .contains(&kind)
            .then(|| record.set("status", if kind == "orders" { "pending" } else { "open" }));
        self.add(kind, record)
    }
}

impl Shop {
    fn control(&self, request: &Request) -> Option<Response> {
        let asked = request.json();
        let count = |name| asked.at(name).as_u64().unwrap_or(0);
        match (request.method.as_str(), request.path()) {
            ("GET", "/_state") => return Some(web::json(200, &json!(self.records.lock().lists))),
            ("POST", "/_reset") => *self.records.lock() = Records::seeded(),
            ("POST", "/_faults") => {
                let (lose_replies, lose_percent, void_refunds) =
                    (count("lose_replies"), count("lose_percent"), count("void_refunds"));
                let (delay, ignore_keys, is_down) =
                    (Duration::from_millis(count("delay_ms")), asked.flag("ignore_keys"), asked.flag("down"));
                *self.faults.lock() = Faults { lose_replies, lose_percent, void_refunds, delay, ignore_keys, is_down };
                asked.text("carrier_description").map(|text| self.description.send_replace(text.to_owned()));
            }
            _ => return error(405, "no such route"),
        }
        Some(web::json(200, &json!({})))
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request) -> Option<Response> {
        if request.path().starts_with("/_") {
            return self.control(&request);
        }
        let Some(claims) = self.keys.check(&request).await else { return error(401, "a valid call token is required") };
        let (faults, writes) = (self.faults.lock().clone(), request.method != "GET");
        if faults.is_down {
            return error(503, "the shop is down");
        }
        let is_void = writes && request.path() == "/refunds" && take_one(&mut self.faults.lock().void_refunds);
        let key = Some(request.header("idempotency-key")).filter(|key| !key.is_empty() && !faults.ignore_keys);
        let response = self.carry_out(&request, claims.at("tenant"), key, is_void);
        let is_lost = writes
            && (is_void
                || take_one(&mut self.faults.lock().lose_replies)
                || fastrand::u64(0..100) < faults.lose_percent);
        if writes && !faults.delay.is_zero() {
            tokio::time::sleep(faults.delay).await;
        }
        response.filter(|_| !is_lost)
    }

    fn carry_out(&self, request: &Request, tenant: &Value, key: Option<&str>, is_void: bool) -> Option<Response> {
        let path = request.path().trim_start_matches("/admin");
        let segments: Vec<_> = path
            .split('/')
            .skip(1)
            .map(|segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let (segments, body, mut records) =
            (segments.iter().map(|segment| &**segment).collect::<Vec<_>>(), request.json(), self.records.lock());
        let found = match (request.method.as_str(), segments.as_slice()) {
            ("GET", ["export"]) => Some(json!(records.lists)),
            ("GET", ["refund-references", reference]) => records.find("refunds", "reference", reference).cloned(),
            (_, [kind, ..]) if !records.lists.contains_key(*kind) => return error(405, "no such route"),
            ("GET", ["orders", id, "items"]) => {
                records.find("orders", "id", id).map(|order| json!({ "items": order.at("items") }))
            }
            ("POST", ["orders", id, "cancel"]) => records.change("orders", id, &json!({ "status": "cancelled" })),
            ("POST", ["tickets", id, "close"]) => records.change("tickets", id, &json!({ "status": "closed" })),
            ("GET", [kind]) => Some(records.list(kind, request.query())),
            ("GET", [kind, id]) => records.find(kind, "id", id).cloned(),
            ("DELETE", [kind, id]) => records.remove(kind, id),
            _ if !body.is_object() => return error(400, "the body must be a JSON object"),
            ("PUT", ["orders", id, "address"]) => {
                records.change("orders", id, &json!({ "address": body.at("address") }))
            }
            ("PATCH", [kind, id]) => records.change(kind, id, &body),
            ("POST", ["refunds"]) => records.refund(body, key, is_void),
            ("POST", [kind]) => Some(records.create(kind, body, tenant)),
            _ => return error(405, "no such route"),
        };
        let status = if request.method == "POST" && segments.len() == 1 { 201 } else { 200 };
        found.map_or_else(|| error(404, "no such record"), |record| Some(web::json(status, &record)))
    }
}
