//! Raises alerts, and posts them to webhooks until each has had them.

use std::sync::Arc;

use config::file::{Webhook, WebhookFormat};
use protocol::{
    Digest,
    json::{At, json},
    text::one_line,
};
use rules::Topic;
use store::{
    alerts::{self, Alert, Delivery},
    id,
};

use crate::{Gateway, web::Web};

impl Gateway {
    /// Alerts with the same topic and `key` are one alert, whichever nodes raise them.
    pub(crate) fn alert(&self, topic: Topic, key: &str, tenant: Option<&str>, text: String) {
        let id = format!("{topic}.{}", Digest::of_bytes(key.as_bytes()).short());
        let (alert, store) = (
            Alert { id, at: id::now(), topic, text, tenant: tenant.map(str::to_owned), operation: None },
            self.store.clone(),
        );
        self.tasks.spawn(async move { store.write(move |tx| alerts::raise(tx, &alert)).await });
    }

    pub(super) async fn deliver_alerts(self: Arc<Self>) {
        while self.store.peek(alerts::any_due).await.unwrap_or(false) {
            let Ok(due) = self.store.write(alerts::lease).await else { return };
            futures_util::future::join_all(due.into_iter().map(|delivery| self.deliver(delivery))).await;
        }
    }

    async fn deliver(&self, mut delivery: Delivery) {
        let (snapshot, mut is_complete) = (self.snapshot(), true);
        for hook in snapshot
            .config
            .file
            .notify
            .iter()
            .filter(|hook| hook.events.as_ref().is_none_or(|events| events.contains(&delivery.alert.topic)))
        {
            let name = self.store.keys().digest(&hook.url);
            if !delivery.delivered.contains(&name) {
                match self.post(hook, &delivery.alert).await {
                    Ok(()) => delivery.delivered.push(name),
                    Err(why) => {
                        tracing::warn!("A webhook did not take an alert, which will be tried again: {why}");
                        is_complete = false;
                    }
                }
            }
        }
        drop(self.store.write(move |tx| alerts::attempted(tx, &delivery, is_complete)).await);
    }

    async fn post(&self, hook: &Webhook, alert: &Alert) -> Result<(), String> {
        let link = format!(
            "{}{}",
            self.public_url(),
            alert.operation.as_ref().map_or_else(|| "/overview".to_owned(), |id| format!("/operations/{id}"))
        );
        let body = match hook.format {
            WebhookFormat::Slack => {
                let text = one_line(&alert.text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({ "text": format!("Vouchsafe: {text}\n{link}"), "mrkdwn": false, "unfurl_links": false })
            }
            WebhookFormat::Json => {
                let mut body = json!(alert);
                body.set("link", link);
                body
            }
        };
        let signature = self.sign_webhook(&body.to_string()).map_err(|error| error.to_string())?;
        let page = Web::default()
            .post_json(&hook.url, &[("vouchsafe-signature".to_owned(), signature)], body.to_string())
            .await?;
        if (200..300).contains(&page.status) { Ok(()) } else { Err(format!("it answered HTTP {}", page.status)) }
    }
}
