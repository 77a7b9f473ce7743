//! Search, and the start of an id.

use futures_util::{StreamExt, stream};

use super::*;

#[tokio::test]
async fn filters_combine_and_page_alike_on_every_store() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let long = format!("{} Refund of order 42", "padding ".repeat(500));
        let a = stage.run(SHOP, json!({"text": long, "user": "ann", "labels": {"team": "red", "tier": "1"}})).await;
        let b = stage
            .run(SHOP, json!({"agent": "other", "text": "refund?", "user": "bob", "labels": {"team": "red"}}))
            .await;
        let c = stage.run(BANK, json!({"text": "fail", "user": "ann"})).await;
        let (_held, d, _) = stage.hold(SHOP, json!({"text": "hold the REFUND"})).await;
        let second = stage.get(ADMIN, &b).await.1;
        let (time, trace) = (second["createTime"].as_str().unwrap(), second["traceId"].as_str().unwrap());
        for (key, query, expected) in [
            (ADMIN, "query=refund".to_owned(), vec![&d, &b, &a]),
            (ADMIN, "query=42+REFUND".into(), vec![&a]),
            (ADMIN, "query=echo".into(), vec![&b, &a]),
            (ADMIN, "query=marmalade".into(), vec![&c]),
            (ADMIN, "query=refun".into(), vec![]),
            (ADMIN, "user=ann".into(), vec![&c, &a]),
            (ADMIN, "caller=bank".into(), vec![&c]),
            (ADMIN, "label=team=red".into(), vec![&b, &a]),
            (ADMIN, "label=team=red,tier=1&query=refund&user=ann&agent=agent&state=STATE_COMPLETED".into(), vec![&a]),
            (ADMIN, format!("traceId={trace}"), vec![&b]),
            (ADMIN, format!("since={time}&query=refund"), vec![&d, &b]),
            (ADMIN, format!("until={time}"), vec![&a]),
            (SHOP, "user=ann".into(), vec![&a]),
            (SHOP, "caller=bank".into(), vec![]),
            (BANK, "query=refund".into(), vec![]),
        ] {
            let found = stage.found(key, &format!("{query}&pageSize=2")).await;
            assert_eq!(found.iter().collect::<Vec<_>>(), expected, "{kept:?} {query}");
        }
    }
}

#[tokio::test]
async fn a_scan_stops_at_its_bound_and_says_where_to_go_on() {
    for kept in [Kept::Memory, Kept::OnAReplica] {
        let stage = Stage::new(kept).await;
        let needle = stage.run(SHOP, json!({"text": "needle"})).await;
        let hay = || stage.run(SHOP, json!({"text": "hay", "metadata": {"weight": "x".repeat(100_000)}}));
        stream::repeat_with(hay).take(180).buffer_unordered(8).count().await;
        assert_eq!(stage.pages(SHOP, "query=needle").await, (vec![needle], 2), "{kept:?}");
    }
}

#[tokio::test]
async fn a_bad_search_is_refused_with_its_cause() {
    let stage = Stage::new(Kept::Memory).await;
    let many: Vec<_> = (0..33).map(|number| number.to_string()).collect();
    for (query, cause) in [
        ("query=*".to_owned(), "no letter or digit"),
        (format!("query={}", many.join("+")), "more than 32 words"),
        ("label=team".into(), "`key=value`"),
        ("label=a=1,a=2".into(), "twice"),
        ("traceId=7".into(), "32 hex digits"),
        ("since=yesterday".into(), "since"),
    ] {
        let (status, reply) = stage.call(SHOP, Method::GET, &format!("/v1/delegations?{query}")).await;
        assert!(status == 400 && reply["error"]["message"].as_str().unwrap().contains(cause), "{query}: {reply}");
    }
}

#[tokio::test]
async fn a_unique_start_of_an_id_stands_for_it_but_not_in_an_erasure() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let other = stage.run(SHOP, json!({"text": "first"})).await;
        let (_held, id, _) = stage.hold(SHOP, json!({"text": "hold on"})).await;
        let shared = id.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
        let start = &id[..=shared];
        assert_eq!(stage.get(SHOP, start).await.1["id"], id, "{kept:?}");
        assert!(stage.get(SHOP, &id[..shared]).await.1.to_string().contains("give more of the id"));
        assert_eq!((stage.get(BANK, start).await.0, stage.erase(SHOP, start).await.0), (404, 404));
        assert!(stage.cli(SHOP, &["cancel", start]).await.success().contains(&format!("{id} canceled")));
        assert_eq!(stage.events(start).await[0]["delegationId"], id);
    }
}

#[tokio::test]
async fn the_command_line_searches_and_shows_one_delegation() {
    let stage = Stage::new(Kept::Sqlite).await;
    let id = stage.run(SHOP, json!({"text": "a \u{1b}[2J refund", "user": "ann", "labels": {"team": "red"}})).await;
    let other = stage.run(SHOP, json!({"text": "another refund", "user": "bob"})).await;
    let flags = ["list", "refund", "--user", "ann", "--caller", "shop", "--label", "team=red", "--since", "1h"];
    let listed = stage.cli(ADMIN, &flags).await.success();
    assert!(listed.contains(&id) && !listed.contains(&other), "{listed}");
    assert_eq!(stage.cli(ADMIN, &["list", "--until", "2020-01-01"]).await.success(), "");
    let shown = stage.cli(SHOP, &["get", &id[..30]]).await.success();
    assert!([&*id, "completed", "team=red", "echo a"].iter().all(|it| shown.contains(it)), "{shown}");
    assert!(!shown.contains('\u{1b}'));
}

#[tokio::test]
async fn what_the_release_stored_is_found_and_erased() {
    let (agent, server) =
        (ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await, Valkey::start().await);
    for journal in [String::new(), format!("valkey_url: '{}', valkey_lease: 1s", server.url())] {
        let config = format!("agents: {{ agent: {{ url: '{}' }} }}\njournal: {{ {journal} }}", agent.url());
        let mut old = Gateway::launch(&config).released().start().await;
        let text = format!("{} xyzzyplugh", "padding ".repeat(2000));
        let sent = fetch(old.post("/v1/agents/agent:delegate", json!({"text": text, "detach": true}))).await.1;
        old.kill();
        let (new, id) =
            (Gateway::launch(&config).state_dir(old.state_dir()).start().await, sent["id"].as_str().unwrap());
        let is_alone = async || fetch(new.get("/v1/delegations")).await.1["incomplete"].is_null().then_some(());
        eventually("the release's lease to lapse", is_alone).await;
        let by_trace = format!("/v1/delegations?traceId={}", sent["traceId"].as_str().unwrap());
        for path in ["/v1/delegations?query=xyzzyplugh", &by_trace, &format!("/v1/delegations/{}", &id[..13])] {
            assert!(fetch(new.get(path)).await.1.to_string().contains(id), "{journal} {path}");
        }
        assert_eq!(fetch(new.http_client().delete(new.url(&format!("/v1/delegations/{id}")))).await.0, 200);
        assert_eq!(fetch(new.get(&by_trace)).await.1, json!({}));
        assert!(!journal.is_empty() || !erasure::files_hold(old.state_dir(), "xyzzyplugh"));
    }
}
