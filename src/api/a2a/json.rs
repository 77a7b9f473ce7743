//! The operations in JSON, which JSON-RPC and REST share.

use http::HeaderMap;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::fault::{Kind, Result, require};
use super::params::Params;
use super::tasks::{Tasks, Updates};
use crate::agents::a2a::proto::TaskPushNotificationConfig;
use crate::agents::a2a::wire::{Dialect, Encoded};
use crate::error::{Error, Reason};
use crate::payload::{LargeFields, Payload};
use crate::proto::Task;

pub(super) const NO_EXTENDED_CARD: &str = "there is no extended card; the public one says everything";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreateWebhook,
    GetWebhook,
    ListWebhooks,
    DeleteWebhook,
    ExtendedCard,
}

pub(super) enum Answer {
    /// JSON, and the long fields that it has stand-ins for.
    One(Box<RawValue>, LargeFields),
    Stream(Updates),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    tasks: Encoded<'a, [Task]>,
    next_page_token: &'a str,
    page_size: i32,
    total_size: i32,
}

pub(super) async fn perform(
    tasks: &Tasks,
    dialect: Dialect,
    operation: Operation,
    params: Params<'_>,
    headers: HeaderMap,
) -> Result<Answer> {
    let legacy = dialect != Dialect::V1_0;
    let (task_id, webhook_id) = match legacy {
        true => (&params.id, &params.push_notification_config_id),
        false => (&params.task_id, &params.id),
    };
    match operation {
        Operation::Send => encoded(dialect, tasks.send(params.sending(dialect, headers)?).await?),
        Operation::Stream => tasks.stream(params.sending(dialect, headers)?).await.map(Answer::Stream),
        Operation::Get => encoded(dialect, tasks.get(&params.id, params.history_length).await?),
        Operation::List => {
            let mut page = tasks.list(params.listing()?).await?;
            let large = LargeFields::of(&mut page.tasks);
            let (tasks, next_page_token) = (dialect.encode(&page.tasks[..]), &page.next_page_token);
            filled(&Page { tasks, next_page_token, page_size: page.page_size, total_size: page.total_size }, large)
        }
        Operation::Cancel => encoded(dialect, tasks.cancel(&params.id).await?),
        Operation::Subscribe => Box::pin(tasks.subscribe(&params.id)).await.map(Answer::Stream),
        Operation::CreateWebhook => one(&webhook(legacy, tasks.create_webhook(params.webhook(dialect)).await?)),
        Operation::GetWebhook => {
            require(legacy || !webhook_id.is_empty(), "id is required")?;
            one(&webhook(legacy, tasks.webhook(task_id, webhook_id).await?))
        }
        Operation::ListWebhooks => {
            let configs: Value =
                tasks.webhooks(task_id).await?.into_iter().map(|config| webhook(legacy, config)).collect();
            one(&if legacy { configs } else { json!({ "configs": configs, "nextPageToken": "" }) })
        }
        Operation::DeleteWebhook => {
            tasks.delete_webhook(task_id, webhook_id).await?;
            one(&if legacy { Value::Null } else { json!({}) })
        }
        Operation::ExtendedCard if legacy => Err(Kind::NoExtendedCard.because(NO_EXTENDED_CARD)),
        Operation::ExtendedCard => Err(Kind::Unsupported.because(NO_EXTENDED_CARD)),
    }
}

fn encoded<T: Payload>(dialect: Dialect, mut value: T) -> Result<Answer>
where
    for<'a> Encoded<'a, T>: Serialize,
{
    let large = LargeFields::of(&mut value);
    filled(&dialect.encode(&value), large)
}

fn one(value: &impl Serialize) -> Result<Answer> {
    filled(value, LargeFields::default())
}

fn filled(value: &impl Serialize, large: LargeFields) -> Result<Answer> {
    Ok(Answer::One(to_raw_value(value).map_err(|error| Error::new(Reason::Internal, error.to_string()))?, large))
}

fn webhook(legacy: bool, config: TaskPushNotificationConfig) -> Value {
    let mut fields = json!({ "id": config.id, "url": config.url });
    if !config.token.is_empty() {
        fields["token"] = config.token.into();
    }
    if let Some(given) = config.authentication {
        fields["authentication"] =
            if legacy { json!({ "schemes": [given.scheme] }) } else { json!({ "scheme": given.scheme }) };
    }
    if legacy {
        fields = json!({ "pushNotificationConfig": fields });
    }
    fields["taskId"] = config.task_id.into();
    fields
}
