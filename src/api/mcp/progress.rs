//! Activities as progress notifications.

use std::collections::HashMap;

use rmcp::model::{NotificationMetaObject, ProgressNotificationParam, ProgressToken};

use crate::proto::{Activity, Event, activity, event};

/// One call's progress.
pub(super) struct Progress {
    token: ProgressToken,
    /// MCP wants a number that grows, and nobody knows the total.
    count: u32,
    /// The sub-agents' names, by lane.
    names: HashMap<String, String>,
    /// The lane of the last notice.
    speaking: String,
}

impl Progress {
    pub(super) fn new(token: ProgressToken) -> Progress {
        Progress { token, count: 0, names: HashMap::new(), speaking: String::new() }
    }

    /// One notice for each activity: words for a person in `message`, and the activity itself in `_meta`.
    pub(super) fn notices(&mut self, event: Event) -> Vec<ProgressNotificationParam> {
        if let Some(event::Kind::Lane(lane)) = event.kind {
            self.names.insert(lane.id, lane.name);
        }
        let notice = |activity: &Activity| {
            self.count = self.count.saturating_add(1);
            let mut notice = ProgressNotificationParam::new(self.token.clone(), self.count.into());
            notice.message = words(activity).map(|words| {
                let is_new = std::mem::replace(&mut self.speaking, event.lane_id.clone()) != event.lane_id;
                match self.names.get(&event.lane_id).filter(|_| is_new) {
                    Some(name) => format!("{name}: {words}"),
                    None => words,
                }
            });
            let mut meta = NotificationMetaObject::new();
            meta.insert("baton/activity".into(), serde_json::to_value(activity).unwrap_or_default());
            meta.insert("baton/delegationId".into(), event.delegation_id.as_str().into());
            meta.insert("baton/laneId".into(), event.lane_id.as_str().into());
            notice.meta = Some(meta);
            notice
        };
        event.activities.iter().map(notice).collect()
    }
}

fn words(activity: &Activity) -> Option<String> {
    Some(match activity.kind.as_ref()? {
        activity::Kind::Text(text) if text.already_shown => return None,
        activity::Kind::Text(text) => text.text.clone(),
        activity::Kind::ToolCall(call) => format!("Calling {}", call.name),
        activity::Kind::ToolResult(result) if result.is_error => format!("{} failed", result.name),
        activity::Kind::ToolResult(result) => format!("{} finished", result.name),
    })
}
