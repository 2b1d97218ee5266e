import re

import pytest

GC = "v8.setFlagsFromString('--expose-gc'); const gc = vm.runInNewContext('gc')"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("undefined", None),
        ("let x = 1", None),
        ("null", "null"),
        ("-0", "-0"),
        ("2n ** 64n", "18446744073709551616n"),
        ("Symbol('s')", "Symbol(s)"),
        ("{a: 1}", "{ a: 1 }"),
        ("{ let a = 1; a }", "1"),
        ("await 1 // comment", "1"),
        ("Promise.resolve(2)", "2"),
        ("({async [Symbol.for('Jupyter.display')]() { return {'text/plain': 'p'} }})", "p"),
        ("({[util.inspect.custom]() { throw 1 }})", "<object: inspect() failed>"),
        ("typeof send + typeof mailbox", "'undefinedundefined'"),
    ],
)
def test_last_value(js, code, value):
    assert js.run(code).value == value


def test_names_can_be_declared_again(js):
    for n in (1, 2):
        js.run(
            f"const a = await {n}; let b = {n}; class C {{ c = {n} }}; function f() {{ return a }}"
        )
        assert js.run("f() + b + new C().c").value == str(3 * n)


def test_code_cannot_break_the_driver_by_accident(js):
    js.run("const fs = require('fs'); fs.closeSync(0); console.log = process.stdout.write = null")
    names = "Array Atomics Buffer Error JSON Map Object Promise String Symbol process setImmediate"
    assert js.run(";".join(f"const {name} = 1" for name in names.split())).value is None
    assert js.run("display(2); Buffer", env={"A": "1"}).value == "1"
    assert js.run("null.x").error["name"] == "TypeError"


def test_modules_come_from_the_current_folder(js, tmp_path):
    package = tmp_path / "sub/node_modules/mine"
    package.mkdir(parents=True)
    (package / "index.js").write_text("exports.x = 1")
    (tmp_path / "sub/local.mjs").write_text("export const x = 2")
    code = "[require('mine').x, (await import('mine')).x, (await import('./local.mjs')).x]"
    reply = js.run(code, cwd="sub")
    assert (reply.value, reply.stderr) == ("[ 1, 1, 2 ]", "")
    assert js.run("require.resolve('mine')").value == repr(str(package / "index.js"))
    assert js.run("({import(x) { return x }}).import('import(1)')").value == "'import(1)'"


def test_traceback_has_the_users_lines(js):
    js.run("function f() {\n  return null.x;\n}")
    error = js.run("\nf()").error
    assert error["name"] == "TypeError"
    assert error["traceback"].splitlines()[1:] == [
        "    at f (<call-1>:2:15)",
        "      return null.x;",
        "    at <call-2>:2:1",
        "      f()",
    ]


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("let = = 1", "SyntaxError", "Unexpected token '='"),
        ("throw 5", "Error", "5"),
        ("throw undefined", "Error", "undefined"),
        (r"throw Error('\ud800')", "Error", "\ufffd"),
        ("class Mine extends Error {}; throw new Mine('m')", "Mine", "m"),
        ("await 0; throw new RangeError('r')", "RangeError", "r"),
        ("Promise.reject(new TypeError('t', {cause: Error('c')}))", "TypeError", "t"),
        ("require('./missing')", "Error", "Cannot find module './missing'"),
        ("(function f() { f() })()", "RangeError", "Maximum call stack size exceeded"),
    ],
)
def test_exceptions(js, code, name, message):
    reply = js.run(code)
    assert (reply.error["name"], reply.error["message"].split("\n")[0]) == (name, message)
    assert code in reply.error["traceback"]
    assert not re.search(r"<driver>|inspector|\[eval\]", reply.error["traceback"])
    assert (reply.stderr, js.run("1").value) == ("", "1")


def test_background_work_goes_on_between_calls(js, tmp_path):
    js.run(
        """const timer = setInterval(() => {
          if (!fs.existsSync('go')) return;
          clearInterval(timer);
          display('late');
          Promise.reject(Error('rejected'));
          throw Error('thrown');
        }, 1)"""
    )
    (tmp_path / "go").touch()
    js.until(lambda: "Error: rejected" in js.err.text() and "late" in js.out.text())
    assert "Error: thrown" in js.err.text()
    assert js.run("typeof timer").value == "'object'"


@pytest.mark.parametrize(
    "code",
    [
        "spin()",
        "for (;;) try { spin() } catch {}",
        "for (;;) ready()",
        "ready(); await new Promise(() => {})",
        "ready(); new Promise(() => {})",
        "await 0; spin()",
        "queueMicrotask(spin)",
        "await new Promise((r) => setTimeout(r)); spin()",
        "await fs.promises.stat('.'); spin()",
        "ready(); for (;;) await 0",
        "await new Promise(() => setTimeout(spin))",
        "await new Promise(() => setImmediate(spin))",
        "({[util.inspect.custom]: spin})",
        "ready(); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
        "child_process.execSync('echo ready; exec sleep 600', {stdio: 'inherit'})",
        "process.on('SIGINT', ready).off('SIGINT', ready); spin()",
    ],
)
def test_interrupt(js, code):
    js.run(GC)
    js.run(
        """const ready = () => console.log('ready'), spin = () => { ready(); for (;;); };
        let tick; setInterval(() => tick?.(), 1)"""
    )
    for _ in range(2):
        reply = js.interrupt(code)
        assert (reply.error["name"], reply.interrupted, reply.stderr) == ("Interrupted", True, "")
        after = js.run("gc(); await new Promise((r) => tick = r); console.log('a'); 1")
        assert (after.value, after.stdout, after.interrupted) == ("1", "a\n", False)


def test_an_interrupted_call_does_not_answer_for_a_later_one(js):
    js.interrupt("let go; await new Promise((r) => { go = r; console.log('ready') }); 'old'")
    assert js.run("go(); await new Promise(setImmediate); 'new'").value == "'new'"


@pytest.mark.parametrize("code", ["queueMicrotask(gc); 1", "await 0; queueMicrotask(gc); 1"])
def test_garbage_collection_does_not_lose_the_result(js, code):
    js.run(GC)
    assert js.run(code).value == "1"
