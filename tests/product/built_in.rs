//! The built-in templates, on a Debian root whose packages come from the test's site.

use serde_json::json;

use crate::harness::*;
use crate::need;

#[test]
fn each_is_built_on_first_use_and_has_what_it_promises() {
    let debian = std::env::var("STOCKADE_TEST_DEBIAN").unwrap_or_default();
    need!(is_root() && !debian.is_empty(), "it takes minutes, so it needs STOCKADE_TEST_LONG=1 and root");
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.on_host(&format!("ln -s '{debian}' debian; echo '<body style=\"background: #0f0\">' > green.html"));
        let base = include_str!("../../templates/base.Dockerfile").split_whitespace().nth(1).unwrap();
        stockade.ok(&["template", "import", base, "debian/root.tar"]);
        let run = |template: &str, script: &str| {
            stockade.ok(&["run", "--template", template, "--allow", "a.test", "-c", script])
        };

        let script = "echo $(whoami) $PWD $(sudo whoami); echo 'int main() {}' | cc -xc - && ./a.out && git --version >&2 && npm --version >&2
            curl -sS https://a.test/page; python -m venv v && v/bin/pip --version >&2; node -e \"fetch('https://a.test/page').then(r => r.text()).then(console.log)\"";
        let key = stockade.key_header(&["--project", "p"]);
        let first = || {
            stockade
                .request_with(&key, "POST", "/run", r#"{"template": "base", "command": "true", "ttl_s": 20}"#)
                .expect(200)
        };
        std::thread::scope(|scope| drop([(); 2].map(|()| scope.spawn(first))));
        assert_eq!(site.lines().iter().filter(|line| line.contains("/sudo_")).count(), 1);
        assert_eq!(run("base", script), "user /home/user root\nhello\nhello\n\n");

        let id = stockade.create(&["--template", "code-interpreter-v1"]);
        let code = "import pandas as pd, matplotlib.pyplot as plt\npd.DataFrame({'a': [1, 2]}).to_excel('t.xlsx')\n\
            table = pd.read_excel('t.xlsx'); table.plot(); plt.show()\nint(table.a.sum())";
        let result = stockade.exec(&id, json!({ "code": code }));
        assert!(result["value"] == "3" && result["results"].to_string().contains("png"), "{result:.500}");

        let id = stockade.create(&["--template", "browser", "--allow", "a.test"]);
        stockade
            .stdout(&id, "chromium --headless --screenshot=shot.png --window-size=400,300 https://a.test/green.html");
        stockade.ok(&["cp", &format!("{id}:shot.png"), "shot.png"]);
        let colour = "from PIL import Image; print(Image.open('shot.png').convert('RGB').getpixel((100, 50)))";
        assert_eq!(stockade.on_host(&format!("/usr/bin/python3 -c \"{colour}\"")), "(0, 255, 0)\n");
    });
}

#[test]
fn an_imported_template_takes_the_place_of_one() {
    let stockade = Stockade::running();
    stockade.make_images("image('a', busybox(), Env=['A=shared']); image('b', busybox(), Env=['A=own'])");
    let key = stockade.key_header(&["--project", "p"]);
    let run =
        || stockade.request_with(&key, "POST", "/run", r#"{"template": "base", "command": "echo $A"}"#).expect(200);
    stockade.ok(&["template", "import", "base", "a"]);
    assert_eq!(run()["stdout"], "shared\n");
    stockade.ok(&["template", "import", "--project", "p", "base", "b"]);
    assert_eq!(run()["stdout"], "own\n");
}
