#![cfg(test)]

use std::collections::BTreeMap;

use stockade_dockerfile::{Action, Cache, Ignore, Source, State, matches_segment, plan};

fn build(text: &str) -> stockade_api::Result<(Vec<Action>, State)> {
    let args = BTreeMap::from([("GIVEN".to_owned(), "yes".to_owned())]);
    let mut states = BTreeMap::<usize, State>::new();
    let mut last = Default::default();
    for stage in plan(text, &args, None)? {
        let base = if let Source::Stage(index) = stage.base { states[&index].clone() } else { State::default() };
        let (steps, state) = stage.steps(base)?;
        assert!(steps.iter().all(|step| step.text.chars().count() <= 200 && !step.text.contains('\n')));
        states.insert(stage.index, state.clone());
        last = (steps.into_iter().map(|step| step.action).collect(), state);
    }
    Ok(last)
}

fn argv(text: &str) -> Vec<String> {
    match build(text).unwrap().0.pop() {
        Some(Action::Run { argv, .. }) => argv,
        other => panic!("{other:?}"),
    }
}

#[test]
fn commands_survive_continuations_and_heredocs() {
    for (text, script) in [
        ("\u{feff}from a\r\nrun one \\ \r\n # note\r\n\r\n two\r\n", "one  two"),
        ("# syntax=x\n# escape=`\nFROM a\nRUN a\\ `\nb", "a\\ b"),
        ("FROM a\nRUN [ -f $x ] && echo $((1 << 2)) '<<A'", "[ -f $x ] && echo $((1 << 2)) '<<A'"),
        ("FROM a\nRUN <<-EOF\n\t# kept\n\techo $x\n\tEOF", "# kept\necho $x\n"),
        ("FROM a\nRUN cat <<A && cat << 'B'\n1\nA\n2\nB", "cat <<A && cat << 'B'\n1\nA\n2\nB"),
    ] {
        assert_eq!(argv(text), ["/bin/sh", "-c", script]);
    }
    assert_eq!(argv("FROM a\nSHELL [\"bash\", \"-ec\"]\nRUN x"), ["bash", "-ec", "x"]);
    assert_eq!(argv("FROM a\nRUN --network=none [\"x\", \"$y\"]"), ["x", "$y"]);
}

#[test]
fn script_with_an_interpreter_runs_and_gives_its_status() {
    let argv = argv("FROM a\nRUN <<EOF\n#!/bin/sh\necho \"'%s $0\"\nexit 3\nEOF");
    let output = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(!std::path::Path::new(stdout.trim().strip_prefix("'%s ").unwrap()).exists());
}

#[test]
fn variables_expand() {
    for (word, value) in [
        (r#""a b"'$v'\$v\ "\"\n""#, r#"a b$v$v "\n"#),
        ("${e:-x}${e-y}${u-z}${u:-${e:-n}}", "xzn"),
        ("${e:+x}${e+y}${u+z}${v:?no}", "ya.é.c"),
        ("${v#*.},${v##*.},${v%.*},${v%%.*},${v#x}", "é.c,c,a.é,a,a.é.c"),
        ("${v/./-},${v//./\\/},${v/?.}", "a-é.c,a/é/c,é.c"),
        ("$GIVEN-$G-$HIDDEN-$TARGETOS$", "yes-g--linux$"),
    ] {
        let text = format!("ARG G=g HIDDEN=h\nFROM a\nARG GIVEN=no G TARGETOS e=\nENV v a.é.c\nENV v=new out={word}");
        assert_eq!(build(&text).unwrap().1.env["out"], value, "{word}");
    }
}

#[test]
fn args_reach_commands_and_child_stages_but_not_the_image() {
    let text = "FROM a AS one\nARG A=1 B=2\nENV B=3\nFROM one\nUSER u\nWORKDIR /x\nWORKDIR ../y\n\
                RUN --mount=type=cache,target=c,uid=$A,sharing=locked --network=none x";
    let (actions, state) = build(text).unwrap();
    assert_eq!(actions[1], Action::Folder { path: "/y".into(), owner: Some("u".into()) });
    let Action::Run { env, caches, has_network: false, .. } = &actions[2] else { panic!() };
    assert_eq!((&*env["A"], &*env["B"], state.env.len()), ("1", "3", 1));
    assert_eq!(caches, &[Cache { id: "/y/c".into(), target: "/y/c".into(), uid: 1, gid: 0, mode: 0o755 }]);
}

#[test]
fn only_needed_stages_are_planned() {
    let text =
        "ARG B=one\nFROM --platform=$BUILDPLATFORM a AS One\nFROM b AS two\nFROM $B\nFROM scratch\nCOPY --from=2 a b";
    let indexes =
        |target| plan(text, &BTreeMap::new(), target).unwrap().iter().map(|stage| stage.index).collect::<Vec<_>>();
    assert_eq!((indexes(None), indexes(Some("TWO"))), (vec![0, 2, 3], vec![1]));
    assert!(plan(text, &BTreeMap::new(), Some("twoo")).unwrap_err().hint.contains("two"));
}

#[test]
fn files_are_copied_written_and_fetched() {
    let text = "FROM a\nWORKDIR /w\nARG X=1\nCOPY --link --chown=$X --chmod=640 [\"a b\", \"*.c\", \".\"]\n\
                COPY <<A <<'B' d/\n'$X'\nA\n$X\nB\nADD https://example.test/$X f\nCMD x\nEXPOSE 1";
    let write = |name: &str, text: &str| Action::Write {
        name: name.into(),
        text: text.into(),
        destination: "/w/d/".into(),
        owner: None,
        mode: None,
    };
    let sources = vec!["a b".into(), "*.c".into()];
    assert_eq!(
        build(text).unwrap().0[1..],
        [
            Action::Copy {
                from: Source::Context,
                sources,
                destination: "/w/".into(),
                owner: Some("1".into()),
                mode: Some(0o640),
                unpacks: false
            },
            write("A", "'1'\n"),
            write("B", "$X\n"),
            Action::Fetch {
                url: "https://example.test/1".into(),
                checksum: None,
                destination: "/w/f".into(),
                owner: None,
                mode: None
            },
        ]
    );
}

#[test]
fn faults_are_named_even_in_unused_stages() {
    for (line, named) in [
        ("ONBUILD RUN x", "ONBUILD"),
        ("COPPY a b", "mean `COPY`"),
        ("COPY --chwon=a a b", "--chown"),
        ("COPY --parents a b", "--parents"),
        ("COPY --from=last a b", "earlier"),
        ("RUN --mount=type=secret,id=$a x", "secret"),
        ("RUN --network=bridge x", "bridge"),
        ("RUN <<EOF", "EOF"),
        ("ADD https://example.test/a.git#main b", "git clone"),
        ("FROM --platform=windows/amd64 a", "windows"),
        ("ENV a=\"b", "closing"),
        (&format!("ENV a={}", "${a:-".repeat(10_000)), "deeply"),
    ] {
        let error = build(&format!("FROM a\n{line}\nFROM b AS last")).unwrap_err().to_string();
        assert!(error.starts_with("Dockerfile line 2: ") && error.contains(named), "{error}");
    }
}

#[test]
fn growth_is_bounded() {
    for line in ["ENV a=$a$a\n", "ENV a=${a//?/$a}\n"] {
        let error = build(&format!("FROM a\nENV a=xx\n{}", line.repeat(100))).unwrap_err();
        assert_eq!(error.code, stockade_api::Code::TooLarge);
    }
    assert!(build(&"FROM a\n".repeat(1001)).unwrap_err().message.starts_with("Dockerfile line 1001: "));
}

#[test]
fn damaged_files_plan_or_give_a_line() {
    let whole = "ARG V=é.1\nFROM a:${V%.*} AS b\nENV a=\"b c\" \\\n d=${a//b/é}\nWORKDIR $a\nCOPY --chmod=7 <<-A x\n\t$a\nA\n\
                 FROM b\nRUN --mount=type=cache,target=/c <<B\n#!x\nB\nCOPY --from=0 [\"a\", \"b\"]\nUSER ${a##*b}\n";
    let alphabet: Vec<char> = whole.chars().chain("'`\r?+\u{a0}".chars()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    build(whole).unwrap();
    for _ in 0..5000 {
        let mut chars: Vec<char> = whole.chars().collect();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..chars.len() - 3);
            let end = start + random.usize(..3);
            chars.splice(start..end, random.bool().then(|| alphabet[random.usize(..alphabet.len())]));
        }
        let text: String = chars.into_iter().collect();
        if let Err(error) = build(&text) {
            assert!(error.message.starts_with("Dockerfile line ") && !error.hint.is_empty(), "{text}: {error}");
        }
    }
}

#[test]
fn ignore_rules_are_anchored_and_the_last_wins() {
    let ignore = Ignore::parse("\u{feff}*.md\r\n# c\n!README.md\n/build/\n!build/keep/*.a\n**/tmp\nlogs/**\n**.o\n");
    for path in ["a.md", "build", "build/keep/x", "tmp", "a/b/tmp/c", "logs/a", "a/b.o"] {
        assert!(ignore.excludes(path), "{path}");
    }
    for path in ["", "# c", "README.md", "docs/a.md", "a/build", "build/keep/x.a", "logs"] {
        assert!(!ignore.excludes(path), "{path}");
    }
    assert_eq!(
        ["build", "build/keep", "build/x", "tmp"].map(|path| ignore.may_include_below(path)),
        [true, true, false, false]
    );
}

#[test]
fn segments_match_as_in_go() {
    for (pattern, name) in [("*", ""), ("*", ".a"), ("a*b?", "abbé"), ("[a-c][^a]", "bb"), ("\\*[\\]]", "*]")] {
        assert!(matches_segment(pattern, name), "{pattern}");
    }
    for (pattern, name) in
        [("?", ""), ("a", "ab"), ("[", "["), ("[^a]", "a"), (&("*a".repeat(50) + "b"), &"a".repeat(200))]
    {
        assert!(!matches_segment(pattern, name), "{pattern}");
    }
}
