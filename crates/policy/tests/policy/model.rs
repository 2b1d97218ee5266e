//! Random policies, and what they mean by the simplest reading of the docs.

use fastrand::Rng;
use stockade_api::Action;
use stockade_policy::Request;

pub const PORTS: [u16; 3] = [80, 443, 444];
pub const PATHS: [&str; 5] = ["/", "/a", "/A", "/a/b", "/b/b"];
/// Each pattern, the paths that it allows, and the further ones that it restricts.
const PATH_PATTERNS: [(&str, &str, &str); 4] =
    [("/a/**", "/a /a/b", "/A"), ("/*", "/a /A", ""), ("/**/b", "/a/b /b/b", ""), ("/", "/", "")];
pub const HOSTS: [&str; 9] =
    ["a.test", "b.a.test", "c.b.a.test", "ba.test", "10.0.0.1", "10.1.0.1", "11.0.0.1", "::1", "2400::1"];

/// Each pattern, the hosts that it allows, and the further hosts that it restricts.
const PATTERNS: [(&str, &str, &str); 12] = [
    ("*", "a.test b.a.test c.b.a.test ba.test 11.0.0.1 2400::1", "10.0.0.1 10.1.0.1 ::1"),
    ("a.test", "a.test", ""),
    ("B.A.test", "b.a.test", ""),
    ("*.a.test", "b.a.test c.b.a.test", ""),
    ("*.b.a.test", "c.b.a.test", ""),
    ("10.0.0.0/8", "10.0.0.1 10.1.0.1", ""),
    ("10.0.0.0/16", "10.0.0.1", ""),
    ("0.0.0.0/0", "11.0.0.1", "10.0.0.1 10.1.0.1"),
    ("::/0", "2400::1", "::1"),
    ("::1", "::1", ""),
    ("@mine", "a.test c.b.a.test", ""),
    ("@pip", "ba.test 10.1.0.1", ""),
];

pub struct Rule {
    host: (&'static str, &'static str, &'static str),
    ports: (u16, u16),
    method: Option<&'static str>,
    path: Option<(&'static str, &'static str, &'static str)>,
    pub secret: Option<&'static str>,
    pub action: Action,
}

pub struct Model {
    pub rules: Vec<Rule>,
    rest: String,
}

pub fn random_request(rng: &mut Rng) -> Request {
    let (host, port, path) = (rng.choice(HOSTS).unwrap(), rng.choice(PORTS).unwrap(), rng.choice(PATHS).unwrap());
    let request = crate::request(host, port, rng.choice(["GET", "HEAD", "POST"]).unwrap(), path);
    Request { sends_data: rng.u8(..4) == 0, ..request }
}

fn sometimes<T, const N: usize>(rng: &mut Rng, items: [T; N]) -> Option<T> {
    rng.choice(items).filter(|_| rng.u8(..3) == 0)
}

impl Rule {
    fn random(rng: &mut Rng) -> Self {
        let action = sometimes(rng, [Action::Ask, Action::Deny]).unwrap_or(Action::Allow);
        let host = sometimes(rng, [PATTERNS[0], PATTERNS[11]]).or(rng.choice(PATTERNS)).unwrap();
        let ports = rng.choice([(80, 443), (443, 444), (1, 65535)]).unwrap();
        Self {
            host,
            ports: match host.0 {
                "@pip" => (443, 443),
                "@mine" => (80, 443),
                _ => ports,
            },
            method: sometimes(rng, ["get", "POST"]),
            path: sometimes(rng, PATH_PATTERNS),
            secret: sometimes(rng, ["x", "y"]).filter(|_| action != Action::Deny),
            action,
        }
    }

    fn lists(&self, (_, allowed, restricted): (&str, &str, &str), item: &str) -> bool {
        allowed.split(' ').chain(restricted.split(' ').filter(|_| self.action != Action::Allow)).any(|it| it == item)
    }

    fn matches(&self, request: &Request) -> bool {
        self.lists(self.host, &request.host.to_string())
            && (self.ports.0..=self.ports.1).contains(&request.port)
            && self.method.is_none_or(|method| method.to_uppercase() == request.methods[0])
            && self.path.is_none_or(|path| self.lists(path, request.path.normal()))
            && (self.action != Action::Allow || self.grants(request))
    }

    pub fn grants(&self, request: &Request) -> bool {
        self.host.0 != "@pip" || request.methods[0] != "POST" && !request.sends_data
    }

    fn opens(&self, request: &Request) -> bool {
        self.grants(request) && self.host.1.split(' ').any(|host| host == request.host.to_string())
    }

    fn toml(&self) -> String {
        let ports = format!("{}-{}", self.ports.0, self.ports.1);
        let ports = Some(ports.as_str()).filter(|_| !self.host.0.starts_with('@'));
        let values = [ports, self.method, self.path.map(|it| it.0), self.secret, Some(self.action.as_str())];
        let keys = ["ports", "methods", "paths", "secret", "action"].into_iter().zip(values);
        let lines: String = keys.filter_map(|(key, value)| Some(format!("{key} = '{}'\n", value?))).collect();
        format!("[[network]]\nhost = '{}'\n{lines}", self.host.0)
    }
}

impl Model {
    pub fn random(rng: &mut Rng) -> Self {
        let command =
            |action| Some(format!("{{match = '{}', action = '{action}'}}", sometimes(rng, ["a *", "b", "*"])?));
        let commands = Action::ALL.iter().filter_map(command);
        let mut rest = format!("commands = [{}]\n", commands.collect::<Vec<_>>().join(", "));
        for (key, values) in [
            ("tiers", ["'gvisor'", "['container', 'isolate']"]),
            ("templates", ["'host'", "'py*'"]),
            ("tools.t.tier", ["'gvisor'", "'isolate'"]),
            ("limits.cpus", ["0.5", "4"]),
            ("limits.memory", ["'1g'", "'4g'"]),
            ("limits.disk", ["'1g'", "'40g'"]),
            ("limits.pids", ["10", "5000"]),
            ("limits.ttl", ["10", "100"]),
            ("limits.network_sent", ["'1k'", "'1g'"]),
            ("limits.network_received", ["'1k'", "'1g'"]),
            ("limits.network_rate", ["'1k'", "'1g'"]),
            ("limits.requests_per_minute", ["1", "60"]),
            ("ports.exposed", ["[]", "['80-443']"]),
            ("ports.public", ["[]", "[80, 444]"]),
            ("files.hidden", ["'/a'", "'/b'"]),
            ("files.read_only", ["'/a'", "'/b'"]),
        ] {
            rest.extend(sometimes(rng, values).map(|value| format!("{key} = {value}\n")));
        }
        Self { rules: (0..rng.usize(..9)).map(|_| Rule::random(rng)).collect(), rest }
    }

    pub fn toml(&self) -> String {
        let rules: String = self.rules.iter().map(Rule::toml).collect();
        format!("{}groups.mine = ['A.test:80-443', '*.b.a.test:80-443']\n{rules}", self.rest)
    }

    pub fn matching(&self, request: &Request) -> Vec<(usize, &Rule)> {
        (1..).zip(&self.rules).filter(|(_, rule)| rule.matches(request)).collect()
    }

    /// With the number of the deciding rule.
    pub fn decide(&self, request: &Request) -> (Action, Option<usize>) {
        let matching = self.matching(request);
        let is_opened = matching.iter().any(|(_, rule)| rule.opens(request));
        let first = |action| matching.iter().find(|(_, it)| it.action == action).map(|(at, _)| (action, Some(*at)));
        let open = first(Action::Ask).or(first(Action::Allow)).filter(|_| is_opened);
        first(Action::Deny).or(open).unwrap_or((Action::Deny, None))
    }
}
