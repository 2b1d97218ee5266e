//! Command rules see each simple command in shell text.

use fastrand::Rng;
use stockade_api::Action;
use stockade_policy::{Grant, Submitted};

use crate::{grant, policy};

/// Each runs the command that stands in place of `CMD`, and beside it only `echo`, `cat` and `ls`.
const RUNNING: [&str; 30] = [
    "CMD",
    "ls; CMD",
    "ls&&CMD||ls",
    "ls | CMD & ls",
    "ls # it's\nCMD",
    "(CMD)",
    "{ CMD; } >log",
    "if ! CMD; then ls; else ls; fi",
    "for x in a b; do CMD; done",
    "while ls; do CMD; done < list",
    "echo $(CMD)",
    "echo \"a `CMD` b\"",
    "echo \"$( (ls); CMD )\"",
    "echo $((CMD) )",
    "echo $((1 << 2))\nCMD\nls",
    "cat <(CMD) <(ls)",
    "CMD 2>&1 | cat",
    "CMD>/dev/null",
    "CMD &>log",
    "CMD >| log",
    "echo '>'&CMD",
    "echo \\>&CMD",
    "echo $(ls)#; CMD",
    "echo a\u{a0}#; CMD",
    "echo $'\\''; CMD",
    "cat <<EOF\nit's\nEOF\nCMD",
    "cat <<-'EOF' >a\n\t\"\n\tEOF\nCMD",
    "cat << A <<B\n'\nA\n'$(CMD)\nB",
    "echo \"$(cat <<'EOF'\nit's (a) \"b\nEOF\n)\" && CMD",
    "cat <<<a\nCMD\n",
];

fn with_rules(rules: &[(&str, &str)]) -> Grant {
    let rule = |(action, pattern): &(&str, &str)| format!("[[commands]]\nmatch = '{pattern}'\naction = '{action}'\n");
    grant(&policy(&rules.iter().map(rule).collect::<String>()), &[])
}

fn action(grant: &Grant, text: &str) -> Action {
    grant.command(&Submitted::shell(text)).action
}

fn allow_list() -> Grant {
    with_rules(&[("allow", "ls *"), ("allow", "echo *"), ("allow", "cat *"), ("allow", "make test")])
}

#[test]
fn a_command_is_found_wherever_the_shell_would_run_it() {
    for text in RUNNING {
        for pattern in ["git push *", "git push"] {
            assert_eq!(
                action(&with_rules(&[("deny", pattern)]), &text.replace("CMD", "git push")),
                Action::Deny,
                "{text}"
            );
        }
        assert_eq!(action(&allow_list(), &text.replace("CMD", "git push")), Action::Deny, "{text}");
        assert_eq!(action(&allow_list(), &text.replace("CMD", "ls -l")), Action::Allow, "{text}");
    }
}

#[test]
fn ask_and_deny_look_past_what_comes_before_the_program() {
    let grant = with_rules(&[("ask", "git push *"), ("ask", "./deploy *")]);
    for text in [
        "'git'  \"pu\"s\\h \\\n origin",
        "A=1 B=$(date) /usr/bin/git push",
        "2>/dev/null git > log push",
        "sudo -u root env A=1 B=2 C=3 D=4 E=5 timeout 5 git push",
        "A=1 sudo ./deploy",
        "f() { git push; }",
        "bash -euc 'ls; sudo sh -c \"git push\"'",
        "sh -c -- 'git push'",
        "eval git push",
        "bash <<'EOF'\ngit push\nEOF",
        "cat <<EOF | sudo sh\ngit push\nEOF",
    ] {
        assert_eq!(action(&grant, text), Action::Ask, "{text}");
    }
    for words in [&["/bin/git", "push"][..], &["env", "sh", "-c", "ls && git push"]] {
        let words = Vec::from_iter(words.iter().map(|word| word.to_string()));
        assert_eq!(grant.command(&Submitted::argv(&words)).action, Action::Ask, "{words:?}");
    }
}

#[test]
fn text_that_is_not_run_is_no_command() {
    for text in [
        "",
        "echo git push",
        "echo 'a; git push' \"b | git push\" c\\;git push",
        "echo '$(git push)' \"\\$(git push)\"",
        "ls # ; git push",
        "cat >notes <<EOF\ngit push\nEOF",
        "cat <<'EOF'\n$(git push)\nEOF",
    ] {
        assert_eq!(action(&with_rules(&[("deny", "git push *")]), text), Action::Allow, "{text}");
        assert_eq!(action(&allow_list(), text), Action::Allow, "{text}");
    }
}

#[test]
fn an_allow_rule_takes_the_command_only_as_written() {
    for text in
        ["lsof", "sudo ls", "./ls", "PATH=. ls", "sh -c ls", "$(echo rm)ls", "make test >file", "make test $(ls)"]
    {
        assert_eq!(action(&allow_list(), text), Action::Deny, "{text}");
    }
}

#[test]
fn the_strictest_rule_decides_and_is_named() {
    let grant = with_rules(&[("allow", "git *"), ("ask", "git push *"), ("deny", "* --force*"), ("deny", "* | sh")]);
    for (text, reason) in [
        ("git log", "command rule 1: allow git *"),
        ("git log; git push", "command rule 2: ask git push *"),
        ("git push --force", "command rule 3: deny * --force*"),
        ("git show  |  sh", "command rule 4: deny * | sh"),
        ("git push; rm a", "no rule allows it"),
    ] {
        assert_eq!(grant.command(&Submitted::shell(text)).reason(), reason);
    }
}

#[test]
fn no_text_hides_the_command_before_it() {
    let (mut rng, grant) = (Rng::with_seed(1), with_rules(&[("deny", "rm *")]));
    let pieces =
        Vec::from_iter("$(,),(,$((,`,',\",$',\\,<<,<<-,>,&,2,|,;,#,\n,\nE\n,E,é, , ,sh -c ,eval ,do ".split(','));
    for _ in 0..5000 {
        let noise: String = (0..rng.usize(..14)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        assert_eq!(action(&grant, &format!("ls; rm a; {noise}")), Action::Deny, "{noise}");
    }
}
