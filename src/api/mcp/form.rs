//! A question as a form for the person at an MCP client, and what their reply means.

use rmcp::model::{ElicitRequest, ElicitResult, ElicitationAction};
use serde_json::{Value, json};

use crate::error::{Error, Reason, Result};
use crate::proto::{AnswerQuestionRequest, Question};
use crate::timeline::long_arguments;

/// `meta` is for the request's `_meta`.
pub(super) fn of(question: &Question, meta: Value) -> Result<ElicitRequest> {
    // An approval has a field that must be filled, since some clients accept an empty form without showing it.
    let (properties, required) = if question.is_approval() {
        let approve = json!({"type": "boolean", "title": "Approve", "description": "Let these calls run."});
        (json!({"approve": approve, "reason": {"type": "string", "title": "Reason"}}), "approve")
    } else {
        (json!({"answer": {"type": "string", "title": "Answer"}}), "answer")
    };
    let arguments = question.input_request.as_ref().map(long_arguments).unwrap_or_default();
    let params = json!({
        "mode": "form",
        "message": format!("The agent {} asks: {}{arguments}", question.agent, question.question),
        "requestedSchema": {"type": "object", "properties": properties, "required": [required]},
        "_meta": meta,
    });
    let params = serde_json::from_value(params).map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
    Ok(ElicitRequest::new(params))
}

/// The answer in a reply. With none, the question stays open.
pub(super) fn answer_in(reply: &ElicitResult, question: &Question) -> Option<AnswerQuestionRequest> {
    let field = |name: &str| reply.content.as_ref()?.get(name);
    let words = |name: &str| field(name).and_then(Value::as_str).unwrap_or_default().trim().to_owned();
    let approval = question.input_request.as_ref().filter(|_| question.is_approval());
    let (text, decision) = match (&reply.action, approval) {
        (ElicitationAction::Accept, Some(asked)) => {
            (String::new(), Some(asked.decide(field("approve")?.as_bool()?, words("reason"))))
        }
        (ElicitationAction::Decline, Some(asked)) => (String::new(), Some(asked.decide(false, String::new()))),
        (ElicitationAction::Accept, None) => (Some(words("answer")).filter(|text| !text.is_empty())?, None),
        _ => return None,
    };
    Some(AnswerQuestionRequest { id: question.id.clone(), text, decision, ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{InputRequest, ToolCall};

    #[test]
    fn a_form_shows_long_arguments_to_their_end() {
        let arguments = json!(["x".repeat(5000), "the last argument"]).to_string();
        let approvals = vec![ToolCall { arguments, ..ToolCall::default() }];
        let question =
            Question { input_request: Some(InputRequest { approvals, message: None }), ..Question::default() };
        let form = serde_json::to_string(&of(&question, Value::Null).unwrap()).unwrap();
        assert!(form.contains("the last argument"));
    }

    #[test]
    fn only_an_accepted_true_approves() {
        let approvals = vec![ToolCall { id: "c".into(), ..ToolCall::default() }];
        let question =
            Question { input_request: Some(InputRequest { approvals, message: None }), ..Question::default() };
        for (action, content, approves) in [
            ("accept", json!({"approve": true}), Some(true)),
            ("accept", json!({"approve": false}), Some(false)),
            ("accept", json!({"approve": "true"}), None),
            ("accept", json!({"answer": "yes"}), None),
            ("decline", json!({"approve": true}), Some(false)),
            ("cancel", json!({"approve": true}), None),
        ] {
            let reply = serde_json::from_value(json!({"action": action, "content": content})).unwrap();
            let decided = answer_in(&reply, &question).map(|answer| answer.decision.unwrap().approve);
            assert_eq!(decided, approves, "{action} {content}");
        }
    }
}
