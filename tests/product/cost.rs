//! Usage under a rate card.

use serde_json::{Value, json};

use crate::harness::*;

const RATES: &str = "pool = 0\n[rates]\ncpu_provisioned_hour = 3600\nmemory_provisioned_gib_hour = 36";

#[test]
fn cost_is_grouped_and_shared_out_over_completed_tasks() {
    let stockade = Stockade::with_config(RATES);
    for (task, label) in [("a", "team=x"), ("a", "team==1+1,\"y\";@z"), ("b", "team=x"), ("c", "other=1")] {
        stockade.ok(&["run", "--task", task, "--label", label, "--", "true"]);
    }
    stockade
        .request_with(&stockade.key_header(&["--project", "p"]), "POST", "/run", r#"{"command": "true"}"#)
        .expect(200);
    stockade.ok(&["task", "finish", "a", "--outcome", "fail", "--outside-usd", "99"]);
    stockade.ok(&["task", "finish", "a", "--outcome", "pass", "--outside-usd", "10"]);
    stockade.ok(&["task", "finish", "b", "--outcome", "fail", "--outside-usd", "2"]);
    assert!(stockade.refused(&["task", "finish", "never", "--outcome", "pass"]).contains("never"));
    stockade
        .request("POST", "/tasks/a/finish", r#"{"outcome": "pass", "outside_usd": -1}"#)
        .error(400, "invalid_request");
    assert!(stockade.refused(&["cost", "--by", "colour"]).contains("label:KEY"));

    let column = |report: &Value, key: &str| {
        Value::from_iter(report["groups"].as_array().unwrap().iter().map(|it| it[key].clone()))
    };
    let report = stockade.json(&["cost", "--compare"]);
    let (own, total) = (&report["groups"][0], report["total"]["total_usd"].as_f64().unwrap());
    let [ran, active] = ["running_s", "cpu_active_s"].map(|key| own["usage"][key].as_f64().unwrap());
    assert_eq!([column(&report, "key"), column(&report, "sandboxes")], [json!(["default", "p"]), json!([4, 1])]);
    near(&own["compute_usd"], 2.02 * ran, 1e-9);
    near(&own["per_completed_task_usd"], 2.02 * ran + 12.0, 1e-9);
    near(&own["sandboxes_per_task"], 4.0 / 3.0, 1e-9);
    near(&own["elsewhere_usd"]["E2B"], ran * 2.0 * (0.000014 + 0.0000045), 1e-9);
    near(&own["elsewhere_usd"]["Modal"], ran * (0.00003942 + 2.0 * 0.00000667), 1e-9);
    near(&own["elsewhere_usd"]["Vercel"], (active * 0.128 + ran * 2.147483648 * 0.0212) / 3600.0, 1e-9);
    assert_eq!(report["compared_on"], "2026-07-29");

    for by in ["task", "sandbox", "label:team", "day", "hour"] {
        let report = stockade.json(&["cost", "--by", by, "--since", "2d"]);
        near(
            &json!(column(&report, "total_usd").as_array().unwrap().iter().filter_map(Value::as_f64).sum::<f64>()),
            total,
            1e-9,
        );
    }
    assert_eq!(column(&stockade.json(&["cost", "--by", "label:team"]), "outside_usd"), json!([0.0, 5.0, 7.0]));
    assert_eq!(stockade.json(&["cost", "--until", "2d"])["total"]["total_usd"], 0.0);
    assert!(stockade.ok(&["cost", "--by", "task"]).lines().last().unwrap().contains("1 of 3"));

    std::fs::write(stockade.path("cost.csv"), stockade.ok(&["cost", "--by", "label:team", "--csv"])).unwrap();
    let read =
        "import csv; print([(r['label:team'], float(r['outside_usd'])) for r in csv.DictReader(open('cost.csv'))])";
    let rows = success(stockade.program("python3").args(["-c", read]).output().unwrap());
    assert_eq!(rows.trim(), r#"[('', 0.0), ('\'=1+1,"y";\'@z', 5.0), ('x', 7.0)]"#);
}
