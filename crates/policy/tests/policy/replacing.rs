//! A new policy for a sandbox that exists.

use fastrand::Rng;

use crate::model::Model;
use crate::policy;

/// The lines of a written policy that apply only at creation, or the others.
fn lines(text: &str, is_fixed: bool) -> Vec<&str> {
    let fixed = ["tiers", "templates", "tier", "cpus", "memory", "disk", "pids", "ttl", "hidden", "read_only"];
    text.lines().filter(|it| it.split_once(" = ").is_some_and(|(key, _)| fixed.contains(&key) == is_fixed)).collect()
}

#[test]
fn a_successor_keeps_what_applies_at_creation_and_conflicts_if_it_says_otherwise() {
    for mut rng in (0..300).map(Rng::with_seed) {
        let [old, new] = [(); 2].map(|()| policy(&Model::random(&mut rng).toml()));
        let next = new.clone().succeeding(&old);
        let [old_text, new_text, next_text] = [&old, &new, &next].map(|it| it.to_toml());
        assert_eq!(lines(&next_text, true), lines(&old_text, true));
        assert_eq!(lines(&next_text, false), lines(&new_text, false));
        let differs = lines(&new_text, true).iter().any(|line| !lines(&old_text, true).contains(line));
        assert_eq!(new.conflicts_with(&old), differs, "{old_text}\n{new_text}");
        assert!(!next.conflicts_with(&old));
    }
}

#[test]
fn leaving_a_part_out_or_reordering_it_is_no_conflict() {
    let old = policy("tiers = ['gvisor', 'container']\nlimits = {memory = '1g', ttl = 5}\nfiles.hidden = '/a'");
    for text in ["", "tiers = ['container', 'gvisor']", "limits = {memory = '1024m', network_sent = '1k'}"] {
        assert!(!policy(text).conflicts_with(&old), "{text}");
    }
}
