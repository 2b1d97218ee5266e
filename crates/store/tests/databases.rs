//! Every test runs on SQLite, and on the PostgreSQL in `STOCKADE_TEST_POSTGRES`, which `scripts/test-cluster` starts.
#![allow(clippy::unwrap_used)]

mod support;

use futures_util::future::join_all;
use serde_json::json;
use stockade_api::{BudgetLimits, BudgetScope, BudgetSetter, Code, Name, Recovery, SnapshotId, State};
use stockade_store::*;
use support::*;

#[tokio::test]
async fn a_sandbox_is_found_by_name_id_or_prefix_and_changes_only_from_what_it_is() {
    on_both(async |store, _| {
        let [one, _] = [add(&store, "ab1", Some("ab2")).await, add(&store, "ab2", None).await].map(Result::unwrap);
        let find = async |reference: &str| {
            store.resolve(project(), reference.into()).await.map(|it| it.id.to_string()).map_err(|it| it.code)
        };
        assert_eq!((find("ab2").await, find("ab1").await), (Ok("ab1".into()), Ok("ab1".into())));
        assert_eq!((find("ab").await, find("a\0").await), (Err(Code::AmbiguousId), Err(Code::SandboxNotFound)));
        assert!(store.resolve(name("other"), "ab1".into()).await.is_err());

        let running = store.change_state(one.clone(), to(State::Running)).await.unwrap().unwrap();
        assert!(store.change_state(one, to(State::Stopped)).await.unwrap().is_none());
        let lapsing = Change { lapses_at: Some(1), ..to(State::Stopped) };
        let stopped = store.change_state(running, lapsing).await.unwrap().unwrap();
        assert_eq!(store.due(store.worker()).await.unwrap(), std::slice::from_ref(&stopped.id));
        assert!(store.due("another").await.unwrap().is_empty() && store.has_pending().await.unwrap());
        assert_eq!(store.expiring().await.unwrap().len(), 1);
        assert_eq!(store.page(project(), (0, String::new()), u32::MAX).await.unwrap().len(), 2);
        assert!(
            store.leased(State::Running, true).await.unwrap().is_empty()
                && store.leased(State::Stopped, false).await.unwrap().is_empty()
        );

        store.change_state(stopped.clone(), to(State::Deleted)).await.unwrap().unwrap();
        store.remove_sandbox(stopped.id).await.unwrap();
        assert_eq!(find("ab2").await, Ok("ab2".into()));
        assert_eq!(store.account(None, project(), "ab1".into()).await.unwrap().state, State::Deleted);
    })
    .await;
}

#[tokio::test]
async fn a_whole_deletion_is_seen_by_the_very_next_call_and_happens_once() {
    on_both(async |store, _| {
        let ending = |intent| Ending { intent, outcome: "ok".into(), has_run: false };
        for number in 0..100 {
            let (id, deletion) = (add(&store, &format!("a{number}"), None).await.unwrap().id, intent());
            let delete = || {
                store.record_deletion(id.clone(), ending(intent()), deletion.clone(), None, ending(deletion.clone()))
            };
            assert!(delete().await.unwrap());
            assert!(store.sandbox(id.clone()).await.unwrap().is_none());
            assert_eq!(store.account(None, project(), id.to_string()).await.unwrap().state, State::Deleted);
            assert!(!delete().await.unwrap());
        }
    })
    .await;
}

#[tokio::test]
async fn quotas_budgets_and_totals_hold_when_workers_race() {
    on_both(async |store, other| {
        let request =
            serde_json::from_value(json!({ "quotas": { "sandboxes": 7, "cpus": 99.5, "disk_mib": 1_000_000 } }))
                .unwrap();
        store.insert_key("id".into(), "hash".into(), project(), request).await.unwrap();
        let either = |number: usize| [&store, &other][number % 2];
        let made = join_all((0..40).map(async |number| add(either(number), &format!("a{number}"), None).await)).await;
        assert!(made.iter().all(|it| it.as_ref().map_or_else(|error| error.code == Code::QuotaExceeded, |_| true)));
        let made: Vec<_> = made.into_iter().flatten().collect();
        assert_eq!(made.len(), 7);

        let key = BudgetKey {
            project: project(),
            scope: BudgetScope::Project,
            name: "default".into(),
            set_by: BudgetSetter::Admin,
        };
        store.set_budget(key.clone(), BudgetLimits { commands: Some(9), ..BudgetLimits::default() }).await.unwrap();
        let counted = join_all((0..40).map(|number| either(number).count_command((&made[number % 7]).into()))).await;
        assert_eq!(counted.into_iter().flatten().count(), 9);

        let tokens =
            serde_json::from_value(json!({ "input": 1, "output": 2, "cache_read": 0, "cache_write": 0 })).unwrap();
        let work = async |number: usize| {
            let (store, id) = (either(number), made[number % 7].id.clone());
            let intent = Intent { sandbox: Some(id.clone()), ..intent() };
            store.begin(intent.clone()).await.unwrap();
            store.finish(Ending { intent, outcome: "exit 0".into(), has_run: true }, Some(id.clone())).await.unwrap();
            store.meter(vec![(id, Some(Measure::Tokens("model".into(), tokens)))]).await.unwrap();
        };
        join_all((0..60).map(work)).await;
        let (_, total, states) = store.project_totals().await.unwrap().remove(0);
        assert_eq!((total.all_tokens(), total.commands, states), (180, 60, vec![(State::Creating, 7)]));
        assert_eq!(
            store
                .budgets(None)
                .await
                .unwrap()
                .into_iter()
                .map(|(it, awake)| (it.usage.all_tokens(), awake))
                .collect::<Vec<_>>(),
            [(180, 7)]
        );
        assert!(store.delete_budget(key).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn what_is_stored_by_name_comes_back_in_the_order_of_its_bytes() {
    on_both(async |store, _| {
        for text in ["a_b", "a-c", "ab", "a.a", "a0"] {
            store.set_policy(project(), name(text), "é'\"".into()).await.unwrap();
        }
        let names = Vec::from_iter(store.policies(project()).await.unwrap().into_iter().map(|it| it.name.to_string()));
        assert_eq!(names, ["a-c", "a.a", "a0", "a_b", "ab"]);
        assert_eq!(store.policy(project(), name("ab")).await.unwrap().unwrap().policy, "é'\"");
        let stamp = store.policies_stamp().await.unwrap();
        assert!(
            store.delete_policy(project(), name("ab")).await.unwrap() && store.policies_stamp().await.unwrap() != stamp
        );

        store.insert_key("id".into(), "old".into(), name("new"), serde_json::from_str("{}").unwrap()).await.unwrap();
        store.rotate_key("id".into(), "new".into(), 60_000).await.unwrap().unwrap();
        assert!(
            store.key_by_hash("old".into()).await.unwrap().is_some()
                && store.key_as_of("new".into(), 1).await.unwrap().is_none()
        );
        assert!(store.keys().await.unwrap().len() == 1 && store.delete_key("id".into()).await.unwrap());

        assert_eq!(store.add_server_key("one", "first".into()).await.unwrap(), "first");
        assert_eq!(store.add_server_key("one", "second".into()).await.unwrap(), "first");
        store.delete_server_keys("o").await.unwrap();
        assert_eq!(store.server_key("one").await.unwrap(), None);

        let binding = serde_json::from_value(json!({ "hosts": [] })).unwrap();
        let secret = SecretRecord {
            name: name("s"),
            binding,
            sealed: "old".into(),
            updated_at: Default::default(),
            notes: Default::default(),
        };
        store.set_secret(project(), secret.clone()).await.unwrap();
        store.reseal_secret(project(), secret, "new".into()).await.unwrap();
        assert_eq!(store.all_secrets().await.unwrap()[0].1.sealed, "new");
        assert!(store.delete_secret(project(), name("s")).await.unwrap());

        let template = json!({ "name": "t", "digest": "d", "origin": "built", "size_bytes": 1u64 << 40, "settings": {},
            "created_at": "2026-01-01T00:00:00Z", "used_at": "2026-01-01T00:00:00Z" });
        let record = TemplateRecord {
            project: project(),
            content: "c".into(),
            template: serde_json::from_value(template).unwrap(),
            signatures: "[]".into(),
        };
        store.set_template(record.clone()).await.unwrap();
        store.set_signatures(TemplateRecord { signatures: "[1]".into(), ..record }).await.unwrap();
        let found = store.use_template(project(), "t".into()).await.unwrap().unwrap();
        assert_eq!((found.template.size_bytes, &*found.signatures), (1 << 40, "[1]"));
        assert!(
            store.templates(None).await.unwrap().len() == 1
                && store.delete_template(project(), "t".into()).await.unwrap()
        );
    })
    .await;
}

#[tokio::test]
async fn usage_and_activity_are_kept_for_a_sandbox_and_its_task() {
    on_both(async |store, _| {
        let id = add(&store, "a", None).await.unwrap().id;
        for (sent, received) in [(5, 50), (3, 30), (7, 70)] {
            store.set_traffic(id.clone(), sent, received).await.unwrap();
        }
        for _ in 0..2 {
            store.add_standing_approval(id.clone(), "it".into()).await.unwrap();
            store.add_visit(id.clone(), &serde_json::from_value(json!({ "host": "a.test", "port": 1, "is_refused": false })).unwrap()).await.unwrap();
        }
        assert!(store.has_standing_approval(id.clone(), "it".into()).await.unwrap() && store.visits(id.clone()).await.unwrap().len() == 1);

        let key = BudgetKey { project: project(), scope: BudgetScope::Task, name: "job".into(), set_by: BudgetSetter::Project };
        store.set_budget(key, BudgetLimits { sandboxes: Some(1), ..BudgetLimits::default() }).await.unwrap();
        assert_eq!(add(&store, "b", None).await.unwrap_err().code, Code::BudgetExceeded);
        let task = json!({ "name": "job", "project": "default", "outcome": "pass", "outside_usd": 1.5, "finished_at": "2026-01-01T00:00:00Z" });
        store.finish_task(serde_json::from_value(task).unwrap()).await.unwrap();
        assert_eq!(store.budgets(Some(project())).await.unwrap()[0].0.outside_usd, 1.5);
        assert_eq!(store.finished_tasks(None, None).await.unwrap().len(), 1);

        for (project, task) in [(None, None), (Some(project()), Some(name("job")))] {
            let mut seen = Vec::new();
            let filter = AccountFilter { project, task, hours_since: Some(0) };
            store.visit_accounts(filter, |it, hours| seen.push((it.usage.sent_bytes, hours.iter().map(|(_, it)| it.received_bytes).sum()))).await.unwrap();
            assert_eq!(seen, [(7, 70u64)]);
        }
        store.reconcile_accounts(vec![id]).await.unwrap();
        assert_eq!(store.live_accounts(project()).await.unwrap()[0].state, State::Stopped);
        assert!(store.due_accounts().await.unwrap().is_empty());
        assert_eq!(store.interrupt_operations().await.unwrap().len(), 1);
        assert_eq!(store.forget_operations(now() + 1).await.unwrap(), 1);
    })
    .await;
}

#[tokio::test]
async fn each_event_enters_the_chain_once_whoever_extends_it() {
    on_both(async |store, other| {
        store.audit_head("start".into()).await.unwrap();
        let link = |end: ChainEnd, events: &[String]| {
            let (seq, lines) = (end.seq + events.len() as u64, events.iter().map(|it| it.clone() + "\n").collect());
            (!events.is_empty()).then_some(ChainPart { seq, hash: end.hash, lines, ends_file: seq / 25 > end.seq / 25 })
        };
        let work = async |number: usize| {
            let store = [&store, &other][number % 2];
            store.add_event(event(&format!("kind{number}."), &project(), "system", None, Facts::new())).await.unwrap();
            store.extend_chain(3, link).await.unwrap();
        };
        join_all((0..60).map(work)).await;
        assert_eq!(store.chain_head().await.unwrap(), (60, "start".into(), false));
        let (files, mut whole) = (store.audit_files().await.unwrap(), String::new());
        for file in &files {
            let (_, lines) = store.audit_content(file.after, 0).await.unwrap().unwrap();
            assert_eq!((whole.lines().count() as u64, lines.len() as u64), (file.after, file.length));
            whole += &lines;
            store.mark_audit_stored(file.after).await.unwrap();
        }
        assert!((0..60).all(|number| whole.matches(&format!("kind{number}.")).count() == 1));
        let states = Vec::from_iter(store.audit_files().await.unwrap().into_iter().map(|it| it.state));
        assert_eq!(states, [FileState::Stored, FileState::Stored, FileState::Open]);
        assert_eq!(store.audit_content(0, 0).await.unwrap().unwrap().1, "");
    })
    .await;
}

#[tokio::test]
async fn a_retired_worker_can_change_nothing_and_one_other_gets_what_it_had() {
    on_both(async |store, other| {
        let (me, copy) = (
            store.worker().to_owned(),
            StoredCopy { object: "o".into(), saved_at: 1, bytes: 2, awaits_review: false, snapshot: None },
        );
        store.join().await.unwrap();
        let volume = VolumeRecord {
            id: "v".into(),
            project: project(),
            name: name("v"),
            worker: me.clone(),
            size_mib: 1,
            created_at: 0,
            copy: None,
            is_stored: false,
            generation: 0,
            recovered: None,
        };
        store.insert_volume(volume.clone()).await.unwrap();
        assert!(
            store.claim_volume(volume.clone()).await.unwrap()
                && !store.set_volume_copy(volume, copy.clone()).await.unwrap()
        );
        assert_eq!(store.volumes_to_store().await.unwrap().len(), 1);
        let running =
            store.change_state(add(&store, "a", None).await.unwrap(), to(State::Running)).await.unwrap().unwrap();
        assert!(!store.set_copy(running.clone(), copy.clone()).await.unwrap());
        let id = SnapshotId::random().unwrap();
        let snapshot = SnapshotRecord {
            id: id.clone(),
            project: project(),
            name: None,
            sandbox: running.id.clone(),
            worker: me.clone(),
            size_bytes: 9,
            base: Base::of(&running),
            created_at: 5,
        };
        store.insert_snapshot(snapshot).await.unwrap();
        assert_eq!(store.kept_here(vec!["v".into(), "w".into(), id.to_string()]).await.unwrap().len(), 2);

        other.suspect(me.clone(), "first".into()).await.unwrap();
        assert!(
            store.clear_suspicion().await.unwrap() && !other.retire(Some((me.clone(), "first".into()))).await.unwrap()
        );
        other.suspect(me.clone(), "second".into()).await.unwrap();
        assert!(other.retire(Some((me, "second".into()))).await.unwrap() && !store.clear_suspicion().await.unwrap());
        assert!(store.change_state(running.clone(), to(State::Stopped)).await.unwrap().is_none());
        assert!(
            store.set_settings(running.id.clone(), &running.settings).await.is_err()
                && store.holdings().await.unwrap().is_empty()
        );

        let orphan = other.orphans().await.unwrap().remove(0);
        let decide = move |_: &SandboxRecord, snapshot: Option<SnapshotRecord>| {
            let (snapshot, at) = (snapshot.map(|it| it.id), Default::default());
            let from = (
                StoredCopy { snapshot: snapshot.clone(), ..copy.clone() },
                Recovery { lost_at: at, saved_at: at, snapshot },
            );
            Salvage { change: to(State::Stopped), from: Some(from) }
        };
        let salvaged = other.salvage(orphan.clone(), decide.clone()).await.unwrap().unwrap();
        assert!(
            salvaged.is_stored
                && salvaged.settings.recovered.is_some()
                && other.salvage(orphan, decide).await.unwrap().is_none()
        );
        assert!(other.delete_snapshot(id).await.unwrap() && store.claim(salvaged.clone()).await.unwrap().is_none());
        other.salvage_volumes().await.unwrap();
        assert!(other.volumes(None).await.unwrap()[0].0.recovered.is_some());

        store.join().await.and(other.join().await).unwrap();
        let claims = join_all([&store, &other].map(|it| it.claim(salvaged.clone()))).await;
        let claimed: Vec<_> = claims.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(claimed.len(), 1);
        other.disown_strays().await.unwrap();
        assert!(!store.change_state(claimed[0].clone(), to(State::Running)).await.unwrap().unwrap().is_stored);
        assert_eq!(
            store.sandboxes_after(String::new()).await.unwrap().len(),
            store.awake_on_workers(project()).await.unwrap().len()
        );
    })
    .await;
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}
