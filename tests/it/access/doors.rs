//! The same rules at every door.

use baton::proto::erasure_service_client::ErasureServiceClient;
use baton::proto::usage_service_client::UsageServiceClient;
use baton::proto::{
    CancelDelegationRequest, DelegateRequest, EraseDelegationRequest, EraseUserRequest, GetAgentRequest,
    GetDelegationRequest, GetUsageRequest, ListAgentsRequest, ListDelegationsRequest, ListToolsRequest, Message,
    Parent, Part, Role, WatchDelegationRequest,
};
use tonic::{Request, Status};

use super::*;

const CAROL: &str = "carol-0123456789abcdef";

/// Alice and Bob may use `agent`. Carol may use only `other`.
async fn guarding(agent: &ScriptedAgent) -> Gateway {
    let callers = format!(
        "callers:
          alice: {{ api_keys: [{ALICE}], agents: [agent] }}
          bob: {{ api_keys: [{BOB}], agents: ['*'] }}
          carol: {{ api_keys: [{CAROL}], agents: [other] }}"
    );
    Gateway::start(&config(agent, &callers)).await
}

pub(super) async fn asking() -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([task("working"), status("input-required").says("Where?")])).await
}

/// The fields that the requests of A2A's gRPC binding share.
#[derive(prost::Message)]
struct Addressed {
    #[prost(string, tag = "1")]
    tenant: String,
    /// A task's id, or an encoded message.
    #[prost(bytes = "vec", tag = "2")]
    subject: Vec<u8>,
}

/// A task's id, or the first encoded task of a list.
#[derive(prost::Message)]
struct FirstField {
    #[prost(bytes = "vec", tag = "1")]
    bytes: Vec<u8>,
}

/// Calls with one key, and gives each reply as text. Of a stream, that is its start.
pub(super) struct Client<'a>(pub(super) &'a Gateway, pub(super) &'a str);

impl Client<'_> {
    pub(super) fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if !self.1.is_empty() {
            request.metadata_mut().insert("authorization", format!("Bearer {}", self.1).parse().unwrap());
        }
        request
    }

    async fn http(&self, request: RequestBuilder) -> String {
        let request = if self.1.is_empty() { request } else { request.bearer_auth(self.1) };
        let mut response = within("a reply", request.send()).await.unwrap();
        if response.headers()["content-type"] != "text/event-stream" {
            return response.text().await.unwrap();
        }
        let mut start = Vec::new();
        while !start.windows(2).any(|pair| pair == b"\n\n") {
            start.extend(within("an event", response.chunk()).await.unwrap().unwrap());
        }
        String::from_utf8_lossy(&start).into()
    }

    pub(super) async fn get(&self, path: &str) -> String {
        self.http(self.0.get(path)).await
    }

    pub(super) async fn post(&self, path: &str, body: Value) -> String {
        self.http(self.0.post(path, body)).await
    }

    async fn rpc(&self, path: &str, method: &str, params: Value) -> String {
        let call = self.0.post(path, json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        self.http(call.header("accept", "application/json, text/event-stream")).await
    }

    /// A tool, over gRPC, HTTP and MCP.
    async fn tool(&self, name: &str, arguments: Value) -> Vec<String> {
        vec![
            shown(self.0.call_tool(self.signed(tool_call(name, arguments.clone()))).await),
            self.post(&format!("/v1/tools/{name}:call"), json!({"arguments": arguments})).await,
            self.rpc("/mcp", "tools/call", json!({"name": name, "arguments": arguments})).await,
        ]
    }

    async fn a2a_grpc(&self, method: &str, subject: impl Into<Vec<u8>>) -> String {
        let request = self.signed(Addressed { tenant: "agent".into(), subject: subject.into() });
        let path = format!("/lf.a2a.v1.A2AService/{method}").try_into().unwrap();
        let mut grpc = tonic::client::Grpc::new(self.0.channel());
        grpc.ready().await.unwrap();
        let calling = async {
            let mut replies = grpc.server_streaming(request, path, tonic_prost::ProstCodec::default()).await?;
            let first: Option<FirstField> = replies.get_mut().message().await?;
            Ok(String::from_utf8_lossy(&first.unwrap().bytes).into_owned())
        };
        shown(within(method, calling).await)
    }

    /// A message to `agent` in each binding of A2A, for a task if one is named.
    async fn a2a_sends(&self, task: &str) -> Vec<String> {
        let current =
            json!({"message": {"messageId": "m", "taskId": task, "role": "ROLE_USER", "parts": [{"text": "hi"}]}});
        let legacy = json!({"message": {"messageId": "m", "taskId": task, "role": "user", "parts": [{"kind": "text", "text": "hi"}]}});
        let parts = vec![Part::text("hi")];
        let message = Message {
            message_id: "m".into(),
            task_id: task.into(),
            role: Role::User.into(),
            parts,
            ..Message::default()
        };
        vec![
            self.rpc("/a2a/agent", "SendMessage", current.clone()).await,
            self.rpc("/a2a/agent", "message/send", legacy).await,
            self.post("/a2a/agent/message:send", current).await,
            self.a2a_grpc("SendMessage", prost::Message::encode_to_vec(&message)).await,
        ]
    }

    /// A message to `agent` through every other door.
    pub(super) async fn sends(&self, task_id: &str, context_id: &str) -> Vec<String> {
        let request = DelegateRequest { task_id: task_id.into(), context_id: context_id.into(), ..ask("agent", "hi") };
        let mut replies = vec![
            shown(self.0.delegate(self.signed(request.clone())).await),
            shown(self.0.detach(self.signed(request.clone())).await),
            shown(self.0.delegations().stream_delegate(self.signed(request)).await),
        ];
        for verb in ["delegate", "start", "stream"] {
            let body = json!({"text": "hi", "taskId": task_id, "contextId": context_id});
            replies.push(self.post(&format!("/v1/agents/agent:{verb}"), body).await);
        }
        let arguments = json!({"agent": "agent", "message": "hi", "task_id": task_id, "context_id": context_id});
        [replies, self.tool("start_delegation", arguments).await].concat()
    }

    /// A message to `agent` on an AG-UI thread.
    async fn runs_on(&self, thread: &str) -> String {
        self.post(
            "/ag-ui/agent",
            json!({"threadId": thread, "runId": "r", "messages": [{"role": "user", "content": "hi"}]}),
        )
        .await
    }

    /// A chat completion whose messages are the user's and the assistant's in turn.
    async fn completes(&self, texts: &[&str]) -> String {
        let messages = texts.iter().zip(["user", "assistant"].iter().cycle());
        let messages: Vec<_> = messages.map(|(text, role)| json!({"role": role, "content": text})).collect();
        self.post("/v1/chat/completions", json!({"model": "agent", "messages": messages})).await
    }

    async fn catalogs(&self) -> Vec<String> {
        vec![
            shown(self.0.agents().list_agents(self.signed(ListAgentsRequest::default())).await),
            shown(self.0.tools().list_tools(self.signed(ListToolsRequest::default())).await),
            self.get("/v1/agents").await,
            self.get("/v1/tools").await,
            self.get("/v1/models").await,
            self.rpc("/mcp", "tools/list", json!({})).await,
        ]
    }

    /// Everything that describes or starts `agent`.
    async fn uses(&self) -> Vec<String> {
        let described = shown(self.0.agents().get_agent(self.signed(GetAgentRequest { name: "agent".into() })).await);
        let called = self.tool("agent", json!({"request": "hi"})).await;
        let replies = [described, self.get("/v1/agents/agent").await].into_iter().chain(called);
        let chats = [
            self.get("/v1/models/agent").await,
            self.completes(&["hi"]).await,
            self.runs_on("new").await,
            self.post("/v1/agents/agent:ticket", json!({})).await,
        ];
        replies.chain(self.sends("", "").await).chain(chats).chain(self.a2a_sends("").await).collect()
    }

    pub(super) async fn lists(&self) -> Vec<String> {
        vec![
            shown(self.0.delegations().list_delegations(self.signed(ListDelegationsRequest::default())).await),
            self.get("/v1/delegations").await,
            self.rpc("/a2a/agent", "ListTasks", json!({})).await,
            self.get("/a2a/agent/tasks").await,
            self.a2a_grpc("ListTasks", "").await,
        ]
    }

    pub(super) async fn erases(&self, id: &str) -> Vec<String> {
        let request = self.signed(EraseDelegationRequest { id: id.into() });
        vec![
            shown(ErasureServiceClient::new(self.0.channel()).erase_delegation(request).await),
            self.http(self.0.http_client().delete(self.0.url(&format!("/v1/delegations/{id}")))).await,
        ]
    }

    pub(super) async fn erases_user(&self, user: &str) -> Vec<String> {
        let request = self.signed(EraseUserRequest { user: user.into() });
        vec![
            shown(ErasureServiceClient::new(self.0.channel()).erase_user(request).await),
            self.post(&format!("/v1/users/{user}:erase"), json!({})).await,
        ]
    }

    async fn spend(&self) -> Vec<String> {
        let request = GetUsageRequest { group_by: "caller".into(), ..GetUsageRequest::default() };
        vec![
            shown(UsageServiceClient::new(self.0.channel()).get_usage(self.signed(request)).await),
            self.get("/v1/usage?groupBy=caller").await,
        ]
    }

    /// Reads, watches, continues and cancels a delegation and the served task that it is a turn of.
    pub(super) async fn handles(&self, id: &str, task: &str) -> Vec<String> {
        let mut grpc = self.0.delegations();
        let mut replies = vec![
            shown(grpc.get_delegation(self.signed(GetDelegationRequest { id: id.into() })).await),
            shown(
                grpc.watch_delegation(self.signed(WatchDelegationRequest { id: id.into(), after_sequence: 0 })).await,
            ),
            self.get(&format!("/v1/delegations/{id}")).await,
            self.get(&format!("/v1/delegations/{id}/events")).await,
            self.post(&format!("/v1/delegations/{id}:ticket"), json!({})).await,
            self.get(&format!("/a2a/agent/tasks/{task}")).await,
            self.get(&format!("/a2a/agent/tasks/{task}:subscribe")).await,
            self.a2a_grpc("GetTask", task).await,
            self.a2a_grpc("SubscribeToTask", task).await,
        ];
        for method in ["GetTask", "SubscribeToTask", "tasks/get", "tasks/resubscribe"] {
            replies.push(self.rpc("/a2a/agent", method, json!({"id": task})).await);
        }
        replies.extend(self.tool("check_delegation", json!({"delegation_id": id})).await);
        replies.extend(self.a2a_sends(task).await);
        replies.extend(self.sends(TASK_ID, "").await);
        replies.extend(self.tool("cancel_delegation", json!({"delegation_id": id})).await);
        replies.extend([
            shown(grpc.cancel_delegation(self.signed(CancelDelegationRequest { id: id.into() })).await),
            self.post(&format!("/v1/delegations/{id}:cancel"), json!({})).await,
            self.rpc("/a2a/agent", "CancelTask", json!({"id": task})).await,
            self.rpc("/a2a/agent", "tasks/cancel", json!({"id": task})).await,
            self.post(&format!("/a2a/agent/tasks/{task}:cancel"), json!({})).await,
            self.a2a_grpc("CancelTask", task).await,
        ]);
        replies
    }
}

pub(super) fn shown(reply: Result<impl std::fmt::Debug, Status>) -> String {
    reply.map_or_else(|status| format!("{} {}", error_info(&status).reason, status.message()), |it| format!("{it:?}"))
}

pub(super) fn is_unknown(reply: &str) -> bool {
    ["no delegation", "not among your delegations", "TASK_NOT_FOUND"].iter().any(|mark| reply.contains(mark))
}

#[track_caller]
pub(super) fn assert_each(replies: Vec<String>, holds: impl Fn(&str) -> bool) {
    let odd: Vec<_> = replies.iter().enumerate().filter(|(_, reply)| !holds(reply)).collect();
    assert!(odd.is_empty(), "{odd:#?}");
}

#[tokio::test]
async fn no_door_opens_without_a_valid_key() {
    let agent = asking().await;
    let gateway = guarding(&agent).await;
    for key in ["", "wrong-0123456789abcdef"] {
        let client = Client(&gateway, key);
        let replies = [
            client.catalogs().await,
            client.uses().await,
            client.lists().await,
            client.handles("d", "t").await,
            client.erases("d").await,
            client.erases_user("u").await,
        ];
        assert_each(replies.concat(), |reply| reply.contains("UNAUTHENTICATED"));
        assert_each(client.spend().await, |reply| reply.contains("UNAUTHENTICATED"));
    }
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn a_caller_is_shown_and_may_use_only_its_agents() {
    let agent = asking().await;
    let gateway = guarding(&agent).await;
    let (alice, carol) = (Client(&gateway, ALICE), Client(&gateway, CAROL));
    assert_each(alice.catalogs().await, |reply| reply.contains("\"agent\"") && !reply.contains("\"other\""));
    assert_each(carol.catalogs().await, |reply| reply.contains("\"other\""));

    // The schema of `start_delegation` lists the caller's agents.
    let is_refusal = |reply: &str| reply.contains("may not use") || reply.contains("at /agent");
    assert_each(carol.uses().await, is_refusal);
    assert_eq!(agent.messages(), 0);
    assert_each(alice.uses().await, |reply| !is_refusal(reply));
}

#[tokio::test]
async fn a_caller_sees_watches_continues_and_cancels_only_its_own_work() {
    let agent = asking().await;
    let gateway = guarding(&agent).await;
    let (alice, bob) = (Client(&gateway, ALICE), Client(&gateway, BOB));
    let message = json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}});
    let sent: Value = alice.post("/a2a/agent/message:send", message).await.parse().unwrap();
    let listed: Value = alice.get("/v1/delegations").await.parse().unwrap();
    let (task, first) = (sent["task"]["id"].as_str().unwrap(), &listed["delegations"][0]);
    let id = first["id"].as_str().unwrap();

    let names_it = |reply: &str| reply.contains(id) || reply.contains(task);
    assert_each(alice.lists().await, names_it);
    assert_each(alice.spend().await, |reply| reply.contains("alice"));
    assert_each(bob.spend().await, |reply| !reply.contains("alice") && !reply.contains("UNAUTHENTICATED"));
    assert_each(bob.lists().await, |reply| !names_it(reply) && !reply.contains("UNAUTHENTICATED"));

    assert_each(bob.erases(id).await, is_unknown);
    assert_each(bob.handles(id, task).await, is_unknown);
    let context = first["contextId"].as_str().unwrap();
    assert_each(bob.sends("", context).await, |reply| reply.contains("belongs to another caller"));
    assert!(bob.runs_on(context).await.contains("belongs to another caller"));
    assert_eq!((agent.messages(), agent.count(Call::Cancel)), (1, 0));
    assert_each(alice.handles(id, task).await, |reply| !is_unknown(reply));
}

#[tokio::test]
async fn a_parent_token_joins_a_tree_and_lends_no_rights() {
    let gate = Gate::new();
    let supervising = Reply::sse([task("working")]).wait(&gate).then([status("completed")]);
    let answering = Reply::sse([status("completed").says("from the child")]);
    let agent = Script::new(Dialect::V1_0).on(Call::Stream, supervising).on(Call::Stream, answering).start().await;
    let gateway = guarding(&agent).await;
    let (alice, carol) = (Client(&gateway, ALICE), Client(&gateway, CAROL));
    let live = gateway.open(alice.signed(ask("agent", "go"))).await;
    let token = agent.first(Call::Stream).await.message()["metadata"]["baton.parent"].as_str().unwrap().to_owned();
    let nested = |agent| DelegateRequest {
        parent: Some(Parent { token: token.clone(), ..Parent::default() }),
        ..ask(agent, "help")
    };

    assert!(shown(gateway.delegate(nested("other")).await).contains("UNAUTHENTICATED"));
    assert!(shown(gateway.delegate(carol.signed(nested("agent"))).await).contains("PERMISSION_DENIED"));
    let child = gateway.delegate(carol.signed(nested("other"))).await.unwrap();
    gate.open();

    let seen = live.finish().await;
    assert_eq!(seen.answer_in(&seen.lanes()[0].id), "from the child");
    assert!(carol.get(&format!("/v1/delegations/{}", child.parent_id)).await.contains("UNKNOWN_DELEGATION"));
    assert!(alice.get(&format!("/v1/delegations/{}", child.id)).await.contains("UNKNOWN_DELEGATION"));
}

#[tokio::test]
async fn a_chat_is_recognised_only_for_its_own_caller() {
    let agent = asking().await;
    let gateway = guarding(&agent).await;
    Client(&gateway, ALICE).completes(&["hi"]).await;
    for (key, task) in [(BOB, Value::Null), (ALICE, json!(TASK_ID))] {
        Client(&gateway, key).completes(&["hi", "Where?", "north"]).await;
        assert_eq!(agent.received(Call::Stream).pop().unwrap().message()["taskId"], task);
    }
}
