//! A policy file, and what it is asked about. The input is a host, a method, a path and a command, each on a line, and
//! then the file.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stockade_api::Action;
use stockade_policy::{Grant, Host, Policy, Request, RequestPath, Rules, Submitted, Target};

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.splitn(5, '\n');
    let [host, method, path, command, file] = std::array::from_fn(|_| lines.next().unwrap_or_default());

    let policy = match Policy::parse(file) {
        Ok(policy) => policy,
        Err(error) => {
            assert!(!error.message.is_empty() && !error.hint.is_empty(), "{error:?}");
            Policy::default()
        }
    };
    assert_eq!(Policy::parse(&policy.to_toml()).expect("a stored policy does not load"), policy);
    if let Ok(target) = Target::parse(host) {
        assert_eq!(Target::parse(&target.to_string()).unwrap(), target);
    }
    // A zero byte stands for a line break.
    check_command(&policy, &command.replace('\0', "\n"));
    if let (Ok(host), Ok(path)) = (host.parse::<Host>(), RequestPath::parse(path)) {
        assert_eq!(host.to_string().parse(), Ok(host.clone()));
        assert_eq!(RequestPath::parse(path.normal()), Ok(path.clone()), "what is sent on is not what was judged");
        let request = Request { host, port: 443, methods: vec![method.into()], path, sends_data: false };
        check_request(&policy, &request);
    }
});

fn grant(policy: &Policy, ceilings: &[&Policy]) -> Grant {
    Grant { policy: policy.clone(), ceilings: ceilings.iter().copied().cloned().collect(), ..Grant::default() }
}

fn check_command(policy: &Policy, command: &str) {
    let submitted = Submitted::shell(command);
    let alone = grant(policy, &[]).command(&submitted).action;
    assert_eq!(grant(&Policy::default(), &[policy]).command(&submitted).action, alone);

    let no_removal = Policy::parse("commands = [{ match = 'rm *', action = 'deny' }]").unwrap();
    let verdict = grant(&no_removal, &[]).command(&Submitted::shell(&format!("true; rm x\n{command}")));
    assert_eq!(verdict.action, Action::Deny, "later text hides a command");
}

fn check_request(policy: &Policy, request: &Request) {
    let judge = |policy, ceilings: &[&Policy]| Rules::new(&grant(policy, ceilings)).request(request).verdict;
    let (closed, open) = (Policy::default(), Policy::default().allowing([("*", None)]).unwrap());
    let alone = judge(policy, &[]).action;
    assert_eq!(judge(policy, &[&closed]).action, Action::Deny, "a policy lifts its ceiling");
    assert_eq!(judge(&open, &[policy]).action, alone.max(judge(&open, &[]).action));
    if alone != Action::Deny {
        let rules = Rules::new(&grant(policy, &[]));
        assert_ne!(rules.look_up(&request.host).action, Action::Deny, "an allowed host does not resolve");
        assert_ne!(rules.connection(&request.host, request.port).verdict.action, Action::Deny);
    }

    let asked = Some((request.methods[0].as_str(), &request.path));
    let rule = judge(&closed, &[]).remedy(&request.host, Some(request.port), asked).rule.unwrap();
    let mended = Policy::parse(&format!("network = [{rule}]")).expect("a denial suggests a rule that does not parse");
    assert_eq!(judge(&mended, &[]).action, Action::Allow, "a denial suggests {rule}, which does not allow it");
}
