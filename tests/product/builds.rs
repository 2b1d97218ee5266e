//! Templates from Dockerfiles.

use std::io::{BufRead, BufReader};
use std::process::{Child, Output, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::need;

fn with_busybox(stockade: Stockade) -> Stockade {
    stockade.make_images("image('busybox', busybox(), Env=['FROM_BASE=1'])");
    stockade.ok(&["template", "import", "small", "busybox"]);
    stockade.on_host("mkdir context");
    stockade
}

fn command(stockade: &Stockade, dockerfile: &str, options: &[&str]) -> std::process::Command {
    let lines: Vec<&str> = dockerfile.lines().map(str::trim_start).collect();
    std::fs::write(stockade.path("Dockerfile"), lines.join("\n") + "\n").unwrap();
    stockade.command(&[&["template", "build", "t", "context", "-f", "Dockerfile"], options].concat())
}

fn try_build(stockade: &Stockade, dockerfile: &str, options: &[&str]) -> Output {
    command(stockade, dockerfile, options).output().unwrap()
}

/// Gives the log.
#[track_caller]
fn build(stockade: &Stockade, dockerfile: &str, options: &[&str]) -> String {
    let output = try_build(stockade, dockerfile, options);
    let log = text(&output.stderr);
    assert!(success(output).starts_with("sha256:"));
    log
}

#[track_caller]
fn refusal(stockade: &Stockade, dockerfile: &str, options: &[&str]) -> String {
    let output = try_build(stockade, dockerfile, options);
    assert_eq!(output.status.code(), Some(125), "{dockerfile}: {}", text(&output.stderr));
    text(&output.stderr)
}

#[track_caller]
fn run(stockade: &Stockade, script: &str) -> String {
    stockade.ok(&["run", "--template", "t", "-c", script])
}

/// Returns once the log has the line.
fn build_until(stockade: &Stockade, dockerfile: &str, line: &str) -> Child {
    let mut child = command(stockade, dockerfile, &[]).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stderr.as_mut().unwrap()).lines().any(|it| it.unwrap() == line));
    child
}

#[test]
fn stages_arguments_copies_and_heredocs_give_the_image_that_docker_would() {
    let stockade = with_busybox(Stockade::running());
    stockade.on_host(
        "cd context; mkdir -p src/deep logs empty; echo a > src/a.txt; echo b > src/deep/b.txt; echo s > .env; echo l > logs/x.log
         echo k > logs/keep.log; ln -s a.txt src/link; echo '*' > .gitignore; printf '.env\\r\\nlogs\\r\\n!logs/keep.log\\r\\n' > .dockerignore
         tar -czf src.tgz src; tar -cJf deep.txz -C src deep; tar -cjf deep.tbz -C src/deep .; gzip -k src/a.txt -c > plain.gz",
    );
    let dockerfile = r#"
        ARG BASE=absent
        FROM $BASE AS maker
        ARG WORD=default
        RUN mkdir /out && echo $WORD $FROM_BASE $PWD > /out/word && ln /out/word /out/same && chmod 4755 /out/word
        FROM small AS unused
        RUN false
        FROM small
        ENV A="b c" PATH=/opt/bin:$PATH
        WORKDIR /app
        COPY . all
        COPY src/*.txt src/link absent* many/
        COPY --chmod=600 src/a.txt renamed
        COPY src/a.txt /app
        COPY --from=maker /out made
        ADD src.tgz deep.txz deep.tbz plain.gz added/
        COPY --chmod=755 <<EOF /opt/bin/tool
        #!/bin/sh
        echo "$A" \$PWD
        EOF
        RUN <<EOF
        tool > said
        EOF
        CMD ["false"]"#;
    build(&stockade, dockerfile, &["--build-arg", "BASE=small", "--build-arg", "WORD=given"]);
    assert_eq!(
        run(&stockade, "cat said made/word; tool; echo ${WORD-unset}"),
        "b c /app\ngiven 1 /\nb c /app\nunset\n"
    );
    assert_eq!(
        run(&stockade, "stat -c '%a %h %F' made/same renamed many/link | xargs"),
        "4755 2 regular file 600 1 regular file 644 1 regular file\n"
    );
    assert_eq!(
        run(&stockade, "echo $(find all/logs all/empty all/src/link many added a.txt | sort); test ! -e all/.env"),
        "a.txt added added/b.txt added/deep added/deep/b.txt added/plain.gz added/src added/src/a.txt added/src/deep added/src/deep/b.txt \
         added/src/link all/empty all/logs all/logs/keep.log all/src/link many many/a.txt many/link\n"
    );
    assert!(stockade.ids().is_empty());

    build(&stockade, dockerfile, &["--build-arg", "BASE=t", "--target", "maker"]);
    assert_eq!(run(&stockade, "cat /out/word"), "default 1 /app\n");
    build(&stockade, "FROM scratch\nCOPY --from=small /bin/busybox /", &[]);
    assert_eq!(stockade.ok(&["run", "--template", "t", "/busybox", "echo", "hi"]), "hi\n");
}

#[test]
fn a_run_steps_removals_moves_and_owners_are_kept() {
    let stockade = with_busybox(Stockade::running());
    stockade.on_host("echo f > context/f");
    let dockerfile = "
        FROM small
        RUN mkdir -p /t/gone /t/again /t/moved/in && touch /t/file /t/again/old /t/moved/in/f && ln -s moved /t/alias && mkfifo /t/fifo
        RUN cd /t && rm -r file gone again && mkdir again && touch again/new && mv moved there && ln -sfn there alias; sleep 600 &
        COPY f /t/alias/
        RUN touch /new; chmod 600 /etc/resolv.conf
        RUN echo $(cd /t; find . | sort) > /listed";
    build(&stockade, dockerfile, &[]);
    let listed = ". ./again ./again/new ./alias ./fifo ./there ./there/f ./there/in ./there/in/f\n";
    assert_eq!(run(&stockade, "cat /listed; cd /t; echo $(find . | sort)"), listed.repeat(2));

    let has_exact_time = "stat -c %y /new | grep -vc 000000000; stat -c %a /etc/resolv.conf";
    assert_eq!(run(&stockade, has_exact_time), "1\n644\n");

    need!(stockade.has_root_user(), "a sandbox has one user here");
    let dockerfile = "
        FROM small AS first
        RUN mkdir /o && cd /o && for id in 0 7 999 1000 1001; do touch $id; chown $id:$id $id; done
        FROM small
        COPY --from=first /o /o
        COPY --chown=app:7 f /new/f
        COPY f /plain
        USER app
        WORKDIR /mine
        RUN touch made";
    build(&stockade, dockerfile, &[]);
    assert_eq!(
        run(&stockade, "echo $(id -u; stat -c %u:%g /o/* /new /new/f /plain . made)"),
        "1234 0:0 1000:1000 1001:1001 7:7 999:999 1234:7 1234:7 0:0 1234:4321 1234:4321\n"
    );
}

#[test]
fn a_step_runs_again_only_when_what_went_into_it_has_changed() {
    let stockade = with_busybox(Stockade::running());
    stockade.on_host("cd context; echo 1 > lock; echo 1 > main");
    let dockerfile = "FROM small\nCOPY lock /\nRUN echo installing\nCOPY . /app\nRUN echo compiling";
    let ran = |options: &[&str]| {
        build(&stockade, dockerfile, options)
            .lines()
            .filter(|it| it.ends_with("ing") && !it.contains("RUN"))
            .collect::<String>()
    };
    assert_eq!([ran(&[]), ran(&[])], ["installingcompiling", ""]);
    for (change, expected) in [
        ("touch -d 2001-01-01 lock main", ""),
        ("echo 2 > main", "compiling"),
        ("chmod +x main", "compiling"),
        ("echo 2 > lock", "installingcompiling"),
    ] {
        stockade.on_host(&format!("cd context; {change}"));
        assert_eq!(ran(&[]), expected, "{change}");
    }
    stockade.set_secret("token", "a-long-enough-value", &["--host", "a.test", "--env", "TOKEN"]);
    assert_eq!([ran(&["--no-cache"]), ran(&["--secret", "token"])], ["installingcompiling"; 2]);
    stockade.ok(&["template", "import", "--project", "p", "small", "busybox"]);
    assert_eq!(ran(&["--project", "p"]), "installingcompiling");
    for project in ["p", "default"] {
        stockade.ok(&["template", "rm", "--project", project, "t", "small"]);
        stockade.ok(&["template", "prune", "--project", project]);
    }
    assert_eq!(stockade.stored_images(), [0; 3]);
}

#[test]
fn a_cache_mount_lasts_between_builds_and_is_no_part_of_the_image() {
    let stockade = with_busybox(Stockade::running());
    let dockerfile = "
        FROM small
        RUN mkdir /real && ln -s /real /alias
        ARG N
        RUN --mount=type=cache,target=/alias/a/b cd /alias/a/b; touch $N; rm -f $((N - 2)); echo has $(ls | sort -n); test $N != 3";
    for round in 1..=11 {
        let log = text(&try_build(&stockade, dockerfile, &["--build-arg", &format!("N={round}")]).stderr);
        let expected = if round == 1 { "has 1\n".into() } else { format!("has {} {round}\n", round - 1) };
        assert!(log.contains(&expected) && log.contains("exited with 1") == (round == 3), "{log}");
    }
    assert_eq!(run(&stockade, "find /real"), "/real\n");
}

#[test]
fn a_bind_mount_is_seen_by_its_step_alone() {
    let stockade = with_busybox(Stockade::running());
    let dockerfile = "
        FROM small AS tools
        RUN echo tool > /tool
        FROM small
        WORKDIR /app
        RUN ln -s /app /alias
        RUN --mount=type=bind,source=lock,target=/alias/lock --mount=from=tools,src=/tool,dst=/t/tool --mount=type=tmpfs,target=/scratch \\
            cat lock /t/tool > out; echo x > lock; touch /scratch/f";
    for (content, is_cached) in [("one", false), ("one", true), ("two", false)] {
        stockade.on_host(&format!("echo {content} > context/lock; date +%N > context/other"));
        assert_eq!(build(&stockade, dockerfile, &[]).ends_with("(cached)\n"), is_cached);
        assert_eq!(run(&stockade, "ls; cat out; test ! -e /t -a ! -e /scratch"), format!("out\n{content}\ntool\n"));
    }
}

#[test]
fn a_fault_is_named_with_its_line_and_leaves_the_template_as_it_was() {
    let stockade = with_busybox(Stockade::running());
    stockade.on_host("echo secret > outside; cd context; touch a b; ln -s ../outside up; ln -s $PWD/../outside out");
    build(&stockade, "FROM small\nRUN echo old > /f", &[]);
    for (rest, cause) in [
        ("ONBUILD RUN true", "`ONBUILD` is not supported"),
        ("RUN --mount=type=ssh true", "not supported"),
        ("RUNN true", "`RUN`"),
        ("RUN echo said; exit 3", "exited with 3"),
        ("RUN touch /.wh.f", "`.wh.`"),
        ("RUN --mount=type=cache,target=/bin/sh true", "it is a file"),
        ("COPY absent /", "no `absent`"),
        ("COPY ../outside /", "no `../outside`"),
        ("COPY up /", "no `up`"),
        ("COPY out /", "no `out`"),
        ("COPY a b /one", "several files"),
        ("COPY --chown=nobody a /", "`nobody`"),
        ("COPY --from=host /usr /usr", "`host`"),
    ] {
        let error = refusal(&stockade, &format!("FROM small\n\n{rest}"), &[]);
        assert!(error.contains("Dockerfile line 3: ") && error.contains(cause), "{rest}: {error}");
    }
    assert!(refusal(&stockade, &"#".repeat(1 << 20), &[]).contains("1 MiB"));
    assert_eq!((run(&stockade, "cat /f"), stockade.ids().len(), stockade.stored_images()[2]), ("old\n".into(), 0, 0));
}

#[test]
fn a_build_that_is_killed_or_left_loses_only_the_step_in_hand() {
    let (stockade, sleep) = (with_busybox(Stockade::running()), unique_sleep());
    let dockerfile = format!("FROM small\nRUN echo first > /f\nRUN echo begun; sleep {sleep}");
    let mut client = build_until(&stockade, &dockerfile, "begun");
    stockade.end_server(Signal::KILL);
    assert_eq!(client.wait().unwrap().code(), Some(125));
    assert!(stockade.ids().is_empty() && processes_with(&sleep).is_empty());

    let mut client = build_until(&stockade, &dockerfile, "begun");
    client.kill().and_then(|()| client.wait()).unwrap();
    wait_for("the step has ended", || stockade.ids().is_empty() && stockade.instances().is_empty());
    assert!(build(&stockade, "FROM small\nRUN echo first > /f", &[]).ends_with("(cached)\n"));
    assert_eq!(run(&stockade, "cat /f"), "first\n");
}

#[test]
fn steps_and_downloads_are_under_the_policy() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let stockade = with_busybox(stockade);
        let dockerfile = "FROM small\nRUN wget -qO /got http://a.test/page || echo none > /got";
        assert!(build(&stockade, dockerfile, &[]).contains("--allow a.test"));
        assert!(build(&stockade, dockerfile, &[]).ends_with("(cached)\n") && site.lines().is_empty());
        build(&stockade, dockerfile, &["--allow", "a.test"]);
        assert_eq!((run(&stockade, "cat /got"), site.lines().len()), ("hello\n".into(), 1));
        refusal(&stockade, "FROM small\nRUN --network=none wget http://a.test/page", &["--allow", "a.test"]);

        let add = |flags: &str, url: &str| format!("FROM small\nADD {flags} https://a.test/{url} /to/");
        let checksum = format!("--checksum=sha256:{}", &stockade.on_host("sha256sum page")[..64]);
        assert!(refusal(&stockade, &add("", "page"), &[]).contains("--allow a.test") && site.lines().is_empty());
        for (flags, url, cause) in
            [("", "redirect?to=https://b.test/page", "b.test"), ("", "absent", "404"), (&checksum, "echo", "checksum")]
        {
            assert!(refusal(&stockade, &add(flags, url), &["--allow", "a.test"]).contains(cause), "{url}");
        }
        build(&stockade, &add(&checksum, "page"), &["--allow", "a.test"]);
        assert!(build(&stockade, &add(&checksum, "page"), &[]).ends_with("(cached)\n"));
        for content in ["one\n", "two\n"] {
            std::fs::write(stockade.path("page"), content).unwrap();
            build(&stockade, &add("", "page"), &["--allow", "a.test"]);
            assert_eq!(run(&stockade, "cat /to/page"), content);
        }
    });
}

#[test]
fn a_key_builds_only_within_its_ceiling() {
    let stockade = with_busybox(Stockade::running());
    let build = |ceiling: &str, dockerfile: &str| {
        std::fs::write(stockade.path("ceiling.toml"), ceiling).unwrap();
        let key = stockade.key_header(&["--allow-set-templates", "--ceiling", "ceiling.toml"]);
        let request = json!({ "name": "t", "dockerfile": dockerfile }).to_string();
        text(&stockade.request_with(&key, "POST", "/images/build", &request).body)
    };
    assert!(build("", "FROM small\nRUN true").contains(r#""type":"done""#));
    assert!(build("", "FROM 127.0.0.1:1/image:1").contains("may not pull"));
    assert!(build("templates = ['t']", "FROM t\nCOPY --from=small /bin /b").contains("policy_denied"));
    assert!(build("[files]\nhidden = ['/etc']", "FROM small").contains("policy_denied"));
    assert!(
        build("[[commands]]\nmatch = 'rm *'\naction = 'deny'", "FROM small\nRUN rm /bin/ls").contains("policy_denied")
    );
    let denied = stockade.key_header(&["--allow-set-templates", "--ceiling", "ceiling.toml"]);
    stockade.request_with(&denied, "PATCH", "/templates/t", r#"{"start": "rm /bin/ls"}"#).error(403, "policy_denied");
    let request = json!({ "name": "t", "dockerfile": "FROM small" }).to_string();
    stockade.request_with(&stockade.key_header(&[]), "POST", "/images/build", &request).error(403, "forbidden");
}
