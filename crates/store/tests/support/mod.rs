//! Empty databases, and records to put in them.

use serde_json::json;
use stockade_api::{Limits, Name, Result, State, random_hex};
use stockade_store::{Change, Intent, SandboxRecord, Store, now};

/// Gives the test two workers' stores. On SQLite they are one.
pub async fn on_both(test: impl AsyncFn(Store, Store)) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    test(store.clone(), store).await;

    let Ok(url) = std::env::var("STOCKADE_TEST_POSTGRES") else {
        return eprintln!("skipped on PostgreSQL: scripts/test-cluster starts one");
    };
    let (schema, trusted) = (
        format!("test_{}", random_hex(8).unwrap()),
        std::fs::read(std::env::var("STOCKADE_TEST_POSTGRES_CA").unwrap()).unwrap(),
    );
    let made = std::process::Command::new("psql").args([&url, "-qc", &format!("CREATE SCHEMA {schema}")]).status();
    assert!(made.unwrap().success());
    let url = format!("{url}&options=-c%20search_path%3D{schema}");
    let (one, other) =
        tokio::join!(Store::connect(&url, &trusted, 4, "one"), Store::connect(&url, &trusted, 4, "other"));
    test(one.unwrap(), other.unwrap()).await;
}

pub fn project() -> Name {
    Name::default_project()
}

pub fn intent() -> Intent {
    let (id, (sandbox, trace_id, task, facts)) = (Intent::id(&random_hex(6).unwrap()), Default::default());
    Intent {
        id,
        project: project(),
        actor: "admin".into(),
        kind: "test",
        sandbox,
        detail: "a\0".into(),
        trace_id,
        task,
        facts,
    }
}

pub fn to(state: State) -> Change {
    let (ends_at, lapses_at, warn_at, failure, only_if_idle, ending, next, reading) = Default::default();
    Change { state, ends_at, lapses_at, warn_at, failure, only_if_idle, ending, next, reading }
}

pub async fn add(store: &Store, id: &str, name: Option<&str>) -> Result<SandboxRecord> {
    let settings = json!({ "tier": "container", "template": "host", "task": "job", "env": {}, "labels": {}, "unenforced": [],
        "on_idle": "stop", "ephemeral": false });
    let record = SandboxRecord {
        id: id.parse().unwrap(),
        project: project(),
        name: name.map(|it| it.parse().unwrap()),
        state: State::Creating,
        worker: store.worker().into(),
        generation: 0,
        limits: Limits::default(),
        idle_ms: 900_000,
        settings: serde_json::from_value(settings).unwrap(),
        created_at: now(),
        idle_at: now() + 900_000,
        ends_at: None,
        lapses_at: None,
        warn_at: None,
        failure: None,
        sent_bytes: 0,
        received_bytes: 0,
        copy: None,
        is_stored: false,
    };
    store.insert_sandbox(record.clone(), None, intent()).await.map(|_| record)
}
