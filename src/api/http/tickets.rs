//! The routes that give a ticket, which a service hands to its web page.

use serde::Deserialize;
use serde_json::{Value, json};

use super::request::Call;
use super::{Reply, json};
use crate::admission::Grant;
use crate::api::ag_ui;
use crate::delegation::attribution::user_named;
use crate::engine::{Caller, Engine};
use crate::telemetry::audit::audit;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ForUser {
    user: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

pub(super) async fn ticket_to_watch(mut call: Call) -> Reply {
    let Empty {} = call.body().await?;
    call.engine.delegations().summary(&call.caller, &call.name).await?;
    issue(&call.engine, &call.caller, format!("/v1/delegations/{}/events", call.name), call.caller.user.clone()).await
}

pub(super) async fn ticket_to_chat(mut call: Call) -> Reply {
    let ForUser { user } = call.body().await?;
    let agent = call.engine.agents().agent(&call.caller, &call.name)?;
    issue(&call.engine, &call.caller, format!("{}{}", ag_ui::PATH, agent.name), user_named(&call.caller, &user)?).await
}

async fn issue(engine: &Engine, caller: &Caller, path: String, user: String) -> Reply {
    let grant = Grant { path, caller: caller.name.clone(), user };
    let (ticket, expires) = engine.tickets().issue(&grant).await?;
    audit!(caller, "issue_ticket", path = grant.path, for_user = grant.user);
    json(
        &json!({"ticket": ticket, "path": grant.path, "expireTime": humantime::format_rfc3339_seconds(expires).to_string()}),
    )
}

/// Fills in the OpenAPI operation of one of these routes.
pub(super) fn describe(is_to_chat: bool, operation: &mut Value) {
    let text = |description: &str| json!({"type": "string", "description": description});
    let content =
        |properties: Value| json!({"application/json": {"schema": {"type": "object", "properties": properties}}});
    let (parameter, description) = match is_to_chat {
        true => ("agent", "Gives a ticket with which a web page may use one agent through AG-UI, for 15 minutes."),
        false => ("id", "Gives a ticket with which a web page may open one delegation's events, for 15 minutes."),
    };
    operation["description"] = description.into();
    operation["parameters"] =
        json!([{"in": "path", "name": parameter, "required": true, "schema": {"type": "string"}}]);
    if is_to_chat {
        let user = text("The end user that the page works for. It has only that user's threads.");
        operation["requestBody"] = json!({"content": content(json!({"user": user}))});
    }
    let reply = json!({
        "ticket": text("Send it as a bearer token, or to an event stream as `?ticket=`."),
        "path": text("The one path that it opens."),
        "expireTime": text("When it stops opening that path. A stream that is open goes on."),
    });
    operation["responses"]["200"] = json!({"description": "Done.", "content": content(reply)});
}
