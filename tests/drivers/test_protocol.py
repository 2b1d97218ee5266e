"""What both drivers have in common."""

import threading

import pytest


def test_state_persists_and_calls_run_in_order(driver):
    driver.write(b'\nnot json\n[]\n5\nnull\n{"id": 1, "code": "1"}\n{"id": "ab"}\n\xff\n')
    calls = [driver.submit(code) for code in ["x = 20", "x += 1", "x * 2", ""]]
    assert [driver.reply(call).value for call in calls][2:] == ["42", None]


def test_long_request(driver):
    text = "é😀" * 50_000
    assert (
        driver.run(f"'{text}'" + driver.pick(".count('é')", ".split('😀é').length")).value
        == "50000"
    )


def test_output_is_in_order_with_that_of_subprocesses(driver):
    reply = driver.run(
        driver.pick(
            "import os; print('a' * 300000); os.system('echo b; echo e >&2'); print('c', end='')",
            """console.log('a'.repeat(300000));
            child_process.execSync('echo b; echo e >&2', {stdio: 'inherit'});
            void process.stdout.write('c')""",
        )
    )
    assert (reply.stdout, reply.stderr, reply.value) == ("a" * 300000 + "\nb\nc", "e\n", None)


def test_env_lasts_for_one_call_unless_the_code_changes_it(driver):
    env = driver.pick("__import__('os').environ", "process.env")
    home = driver.run(f"{env}['HOME']").value
    reply = driver.run(f"{env}['B'] = 'mine'; {env}['HOME']", env={"A": "", "B": "", "HOME": "/x"})
    assert reply.value == "'/x'"
    assert driver.run(f"{env}['HOME']").value == home
    assert driver.run(f"{env}['B']").value == "'mine'"
    for name in ["A", "STOCKADE_DRIVER"]:
        assert driver.run(f"'{name}' in {env}").value.lower() == "false"


def test_cwd_stays(driver, tmp_path):
    (tmp_path / "sub").mkdir()
    cwd = driver.pick("__import__('os').getcwd()", "process.cwd()")
    assert driver.run("", cwd="~/sub").value is None
    failed = driver.run("display(1)", cwd="missing")
    assert "missing" in failed.error["message"] and not failed.displayed
    assert driver.run(cwd).value == repr(str(tmp_path / "sub"))


def test_code_cannot_eat_requests(driver):
    first = driver.submit(
        driver.pick(
            "import os, sys; os.system('cat'); sys.stdin.read()",
            """child_process.execSync('cat', {stdio: 'inherit'});
            for await (const chunk of process.stdin) throw chunk;
            fs.readFileSync(0, 'utf8')""",
        )
    )
    second = driver.submit("2")
    assert [driver.reply(call).value for call in (first, second)] == ["''", "2"]


def test_end_of_stdin_ends_the_driver(driver):
    call = driver.submit(
        driver.pick(
            "import threading; threading.Thread(target=threading.Event().wait).start(); 1",
            "setInterval(() => {}, 1000); await new Promise((r) => setTimeout(r)); 1",
        )
    )
    driver.process.stdin.close()
    assert driver.reply(call).value == "1"
    driver.until(lambda: not driver.selector.get_map())
    assert (driver.process.wait(), driver.err.text()) == (0, "")


def bundle(driver, formats):
    return driver.pick(
        f"type('T', (), dict(_repr_mimebundle_=lambda self, **_: {formats}))()",
        f"({{[Symbol.for('Jupyter.display')]: () => ({formats})}})",
    )


def test_bundles(driver):
    binary = driver.pick("b'abc'", "Buffer.from('abc')")
    formats = f"{{'text/html': '<é\\ud800>', 'image/png': {binary}, 'application/json': [1]}}"
    reply = driver.run(f"display(1, {bundle(driver, formats)}); {bundle(driver, formats)}")
    assert reply.displayed[0] == {"text/plain": "1"}
    for result in (reply.displayed[1], reply.main):
        del result["text/plain"]
        assert result == {"text/html": "<é\ufffd>", "image/png": "YWJj", "application/json": "[1]"}


def test_oversized_results_are_cut(driver):
    big = driver.pick("'é' * 3000000", "'é'.repeat(3000000)")
    formats = f"{{'text/plain': {big}, 'text/html': {big}, 'text/markdown': 'm'}}"
    result = driver.run(bundle(driver, formats)).main
    assert set(result) == {"text/plain", "text/markdown"}
    assert result["text/plain"] == "é" * (1 << 19) + "... [truncated]"
    error = driver.run(driver.pick(f"raise Exception({big})", f"throw Error({big})")).error
    assert error["message"] == result["text/plain"]


def test_full_non_blocking_pipe(driver):
    code = driver.pick(
        "import os; os.set_blocking(1, False)\nfor _ in range(200): display('x' * 9000)",
        "new net.Socket({fd: 1, readable: false}); "
        "for (let i = 200; i--;) display('x'.repeat(9000))",
    )
    assert len(driver.run(code).displayed) == 200


def test_sigint_between_calls_is_ignored(driver):
    driver.run("x = 1")
    for _ in range(3):
        driver.sigint()
        driver.until(driver.at_rest)
        reply = driver.run("x")
        assert (reply.value, reply.interrupted) == ("1", False)


def test_sigint_right_after_begin(driver):
    for _ in range(5):
        call = driver.submit(driver.pick("while True: pass", "for (;;);"))
        driver.until(lambda call=call: driver.out.find(call, "begin") is not None)
        driver.sigint()
        assert driver.reply(call).interrupted


@pytest.mark.parametrize("gap", [0.0005, 0.01])
def test_a_storm_of_signals_keeps_the_protocol_and_the_context(driver, gap):
    driver.run(driver.pick("import asyncio; x = 'x' * 9000", "x = 'x'.repeat(9000)"))
    endless = driver.pick(
        ["while True: display(x)", "while True: await asyncio.sleep(0)"],
        ["for (;;) display(x)", "for (;;) await display(x)"],
    )
    stop = threading.Event()

    def storm():
        while not stop.wait(gap):
            driver.sigint()

    thread = threading.Thread(target=storm)
    thread.start()
    try:
        for _ in range(5):
            for code in endless:
                assert driver.run(code).interrupted
            for code in ["x", "missing", "display(x, x, x)"] * 10:
                reply = driver.run(code)
                # The interpreter may drop an interrupt, but then the call has run to its end.
                assert reply.error or reply.value or len(reply.displayed) == 3
                assert all(len(shown["text/plain"]) == 9002 for shown in reply.displayed)
    finally:
        stop.set()
        thread.join()
    driver.until(driver.at_rest)
    assert (
        driver.run(driver.pick("await asyncio.sleep(0, len(x))", "await x.length")).value == "9000"
    )
