//! A backend for tau2-bench's retail domain, written from its tool descriptions and policy. It checks no caller.

use std::collections::HashMap;

use protocol::json::{At, Value, json};

type Done<T = Value> = Result<T, &'static str>;

pub struct Retailer {
    pub records: Value,
    /// The answer that each idempotency key got.
    answers: HashMap<String, Done>,
    /// Each write that was carried out, refused ones too.
    pub writes: usize,
}

fn cents(value: &Value) -> i64 {
    (value.as_f64().unwrap() * 100.0).round() as i64
}

fn dollars(cents: i64) -> Value {
    json!(cents as f64 / 100.0)
}

fn require(holds: bool, otherwise: &'static str) -> Done<()> {
    holds.then_some(()).ok_or(otherwise)
}

fn sorted(given: &Value, name: &str) -> Value {
    let mut ids = Vec::from_iter(given.texts(name));
    ids.sort_unstable();
    json!(ids)
}

fn address(given: &Value) -> Value {
    Value::from_iter(
        ["address1", "address2", "city", "country", "state", "zip"].map(|name| (name, given[name].clone())),
    )
}

/// An order and its customer, while they are being changed.
struct Change {
    order: Value,
    user: Value,
}

impl Change {
    /// A negative amount is a refund. Only a gift card's balance is ours to keep.
    fn charge(&mut self, method: &str, amount: i64) -> Done<()> {
        let card = self.user["payment_methods"].get_mut(method).ok_or("No such payment method.")?;
        if let Some(balance) = card.get("balance").map(cents) {
            require(balance >= amount, "The gift card's balance is too low.")?;
            card.set("balance", dollars(balance - amount));
        }
        let kind = if amount > 0 { "payment" } else { "refund" };
        let entry = json!({ "transaction_type": kind, "amount": dollars(amount.abs()), "payment_method_id": method });
        self.order["payment_history"].as_array_mut().unwrap().push(entry);
        Ok(())
    }

    /// The place in the order of each item that is named.
    fn places(&self, given: &Value) -> Done<Vec<usize>> {
        given.texts("item_ids").try_fold(Vec::new(), |taken, id| {
            let is_free = |place: &usize| self.order["items"][place]["item_id"] == id && !taken.contains(place);
            let place = (0..self.order.list("items").len()).find(is_free).ok_or("The order has no such item.")?;
            Ok([taken, vec![place]].concat())
        })
    }

    /// Puts the new items in place of the old, charges the difference, and gives that.
    fn swap(&mut self, given: &Value, products: &Value) -> Done<i64> {
        let (places, mut difference) = (self.places(given)?, 0);
        require(places.len() == given.list("new_item_ids").len(), "The lists differ in length.")?;
        for (place, id) in places.into_iter().zip(given.texts("new_item_ids")) {
            let item = &mut self.order["items"][place];
            let variant = &products[item["product_id"].plain()]["variants"][id];
            require(variant.flag("available"), "That item is not available.")?;
            difference += cents(&variant["price"]) - cents(&item["price"]);
            ["item_id", "price", "options"].into_iter().for_each(|name| item.set(name, variant[name].clone()));
        }
        self.charge(&given["payment_method_id"].plain(), difference).map(|()| difference)
    }

    fn apply(&mut self, name: &str, given: &Value, products: &Value) -> Done<()> {
        let (status, method, paid) =
            (self.order["status"].plain(), given["payment_method_id"].plain(), self.order["payment_history"].clone());
        let may_be_modified = name.ends_with("address") || name.ends_with("payment");
        require(
            name.contains(&status) || (may_be_modified && status.starts_with("pending")),
            "The order's status does not allow that.",
        )?;
        let changes = match name {
            "cancel_pending_order" => {
                for entry in paid.as_array().unwrap() {
                    self.charge(&entry["payment_method_id"].plain(), -cents(&entry["amount"]))?;
                }
                json!({ "status": "cancelled", "cancel_reason": given["reason"] })
            }
            "modify_pending_order_address" => json!({ "address": address(given) }),
            "modify_pending_order_items" => {
                self.swap(given, products).map(|_| json!({ "status": "pending (item modified)" }))?
            }
            "modify_pending_order_payment" => {
                require(
                    paid[0]["payment_method_id"] != method && paid.get(1).is_none(),
                    "The payment can't be changed to that.",
                )?;
                self.charge(&method, cents(&paid[0]["amount"]))?;
                self.charge(&paid[0]["payment_method_id"].plain(), -cents(&paid[0]["amount"])).map(|()| json!({}))?
            }
            "return_delivered_order_items" => {
                let is_gift_card = self.user["payment_methods"][&method].get("balance").is_some();
                require(
                    self.places(given).is_ok() && (is_gift_card || paid[0]["payment_method_id"] == method),
                    "That can't be returned so.",
                )?;
                json!({ "status": "return requested", "return_items": sorted(given, "item_ids"), "return_payment_method_id": method })
            }
            _ => {
                // An exchange is only requested here, so it is priced on a copy.
                let difference = Self { order: self.order.clone(), user: self.user.clone() }.swap(given, products)?;
                json!({
                    "status": "exchange requested", "exchange_items": sorted(given, "item_ids"), "exchange_new_items": sorted(given, "new_item_ids"),
                    "exchange_payment_method_id": method, "exchange_price_difference": dollars(difference),
                })
            }
        };
        changes.as_object().unwrap().iter().for_each(|(name, value)| self.order.set(name, value.clone()));
        Ok(())
    }
}

impl Retailer {
    pub fn new(records: Value) -> Self {
        Self { records, answers: HashMap::new(), writes: 0 }
    }

    fn find(&self, kind: &str, is_it: impl Fn(&Value) -> bool) -> Done<&Value> {
        self.records.entries(kind).map(|(_, record)| record).find(|record| is_it(record)).ok_or("Not found.")
    }

    /// `None` if this is no read.
    pub fn read(&self, name: &str, given: &Value) -> Option<Done> {
        let by_id = |kind: &str| {
            self.records[format!("{kind}s")].get(given[format!("{kind}_id")].plain()).cloned().ok_or("Not found.")
        };
        let id_of = |user: &Value| json!({ "user_id": user["user_id"] });
        let is_named = |user: &Value| ["first_name", "last_name"].iter().all(|part| user["name"][part] == given[part]);
        Some(match name {
            "find_user_id_by_email" => self.find("users", |user| user["email"] == given["email"]).map(id_of),
            "find_user_id_by_name_zip" => {
                self.find("users", |user| is_named(user) && user["address"]["zip"] == given["zip"]).map(id_of)
            }
            "get_order_details" | "get_user_details" | "get_product_details" => by_id(name.split('_').nth(1)?),
            "get_item_details" => {
                let id = given["item_id"].plain();
                self.find("products", |product| product["variants"].get(&id).is_some())
                    .map(|product| product["variants"][&id].clone())
            }
            "list_all_product_types" => Ok(self
                .records
                .entries("products")
                .map(|(id, product)| (product["name"].plain(), id.as_str()))
                .collect()),
            "calculate" => {
                let mut numbers = given["expression"].plain();
                numbers.retain(|c| "0123456789+-*/(). ".contains(c));
                let doubles = numbers.split_inclusive(['+', '-', '*', '/', ')', ' ']).map(|piece| {
                    match piece.rfind(|c: char| c.is_ascii_digit()) {
                        Some(end) if !piece.contains('.') => format!("{}.0{}", &piece[..=end], &piece[end + 1..]),
                        _ => piece.to_owned(),
                    }
                });
                let sum = rules::expr::Expression::compile(&String::from_iter(doubles), rules::expr::Use::Shown).ok();
                sum.and_then(|sum| sum.value(&Default::default()).ok())
                    .map(|value| json!({ "value": value }))
                    .ok_or("That is no sum.")
            }
            _ => return None,
        })
    }

    pub fn write(&mut self, name: &str, given: &Value, key: &str) -> Done {
        if let Some(answer) = self.answers.get(key) {
            return answer.clone();
        }
        self.writes += 1;
        let answer = match name {
            "transfer_to_human_agents" => Ok(json!({ "transferred": true })),
            "modify_user_address" => {
                let user = &mut self.records["users"][given["user_id"].plain()];
                user.set("address", address(given));
                Ok(user.clone())
            }
            _ => {
                let order = self.records["orders"][given["order_id"].plain()].clone();
                let (owner, id) = (order["user_id"].plain(), order["order_id"].plain());
                let mut change = Change { user: self.records["users"][&owner].clone(), order };
                change.apply(name, given, &self.records["products"]).map(|()| {
                    (self.records["users"][&owner], self.records["orders"][&id]) = (change.user, change.order.clone());
                    change.order
                })
            }
        };
        self.answers.insert(key.to_owned(), answer.clone());
        answer
    }
}
