import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.chat_server import asked
from support.places import saved_draws

import ratchet as rt

TASKS = [rt.Task(f"q{i}", answer="3") for i in range(12)]
# A shell starts its background jobs with Ctrl-C ignored, and their children inherit that.
RATCHET = [
    sys.executable,
    "-c",
    "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "runpy.run_module('ratchet', run_name='__main__')",
]


def slowly(body):
    time.sleep(0.03)
    return str(body["seed"] % 5)


def test_async_forms_give_what_the_blocking_ones_give(mock_server):
    def load():
        return rt.load("m", server=mock_server.url)

    async def inside_a_loop():
        assert await rt.asolve(load(), TASKS[0], seed=1) == rt.solve(load(), TASKS[0], seed=1)
        runs = await rt.arun(load(), TASKS, ["iid", "rejection"])
        assert runs.receipts == rt.run(load(), TASKS, ["iid", "rejection"]).receipts

    asyncio.run(inside_a_loop())


def test_calls_from_tasks_and_threads_share_one_limit(mock_server):
    mock_server.respond = slowly
    model = rt.load("m", server=mock_server.url, concurrency=3)

    async def many(threads):
        loop = asyncio.get_running_loop()
        blocking = [loop.run_in_executor(threads, rt.solve, model, task) for task in TASKS[:6]]
        return await asyncio.gather(*blocking, *(rt.asolve(model, task) for task in TASKS[6:]))

    with ThreadPoolExecutor(6) as threads:
        receipts = asyncio.run(many(threads))
    assert all(receipt.accepted for receipt in receipts)
    assert mock_server.most_in_flight == 3


def test_an_async_verifier_runs_on_the_callers_loop():
    async def handler():
        loop = asyncio.get_running_loop()

        async def verify(reply):
            return asyncio.get_running_loop() is loop

        return await rt.asolve(lambda prompt: "1", rt.Task("?", verify=verify))

    assert asyncio.run(handler()).accepted


@pytest.mark.parametrize("slow", ["model", "verifier", "grader"])
def test_a_plain_function_does_not_hold_up_the_loop(slow):
    began, loop_turned = threading.Event(), threading.Event()

    def waits(name):
        return name != slow or began.set() or loop_turned.wait(5)

    async def handler():
        task = rt.Task(
            "?",
            verify=lambda reply: reply == "True" and waits("verifier"),
            grade=lambda reply: waits("grader"),
        )
        running = asyncio.create_task(
            rt.arun(lambda prompt: str(waits("model")), task, ["iid"], calls=1)
        )
        await asyncio.to_thread(began.wait, 5)
        loop_turned.set()
        return await running

    assert asyncio.run(handler()).frame["solved"].all()


def test_cancelling_stops_the_requests_and_keeps_what_arrived(mock_server, tmp_path):
    release = threading.Event()

    def respond(body):
        return "3" if len(mock_server.requests) <= 4 or release.wait(20) else "late"

    mock_server.respond = respond
    model = rt.load("m", server=mock_server.url, store=tmp_path, concurrency=1)

    async def cancelled():
        running = asyncio.create_task(rt.arun(model, TASKS, ["iid"]))
        while len(mock_server.requests) < 5:
            await asyncio.sleep(0.01)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        release.set()
        await asyncio.sleep(0.6)

    asyncio.run(cancelled())
    assert len(mock_server.requests) == 5
    assert len(saved_draws(tmp_path)) == 4
    assert rt.run(model, TASKS, ["iid"]).frame["solved"].all()
    assert len(mock_server.requests) == 13


def test_cancelling_one_call_leaves_another_that_wants_the_same_draw(mock_server):
    mock_server.respond = lambda body: time.sleep(0.1) or "3"
    model = rt.load("m", server=mock_server.url)

    async def both():
        first, second = (asyncio.create_task(rt.asolve(model, TASKS[0], seed=0)) for _ in range(2))
        while not mock_server.requests:
            await asyncio.sleep(0.01)
        first.cancel()
        return await second

    assert asyncio.run(both()).accepted


def test_replies_are_stored_while_a_verifier_blocks(mock_server, tmp_path):
    def stored():
        return len(saved_draws(tmp_path))

    def waits_for_all(reply):
        return any(stored() == 12 or time.sleep(0.05) for _ in range(100))

    tasks = [rt.Task(task.prompt, verify=waits_for_all) for task in TASKS]
    runs = rt.run(rt.load("m", server=mock_server.url, store=tmp_path), tasks, ["iid"], calls=1)
    assert runs.frame["solved"].all()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("answered", [0, 17])
def test_an_interrupted_command_pays_again_only_for_what_was_in_flight(
    cli, mock_server, write, how, answered
):
    """The requests in flight never return, so a command that waited for them would not end."""
    allowed, release = threading.Semaphore(answered), threading.Event()
    mock_server.respond = lambda body: (allowed.acquire(False) or release.wait(60)) and asked(body)
    tasks = write("t.jsonl", [{"prompt": str(i), "answer": i} for i in range(40)])
    words = ["solve", "--tasks", tasks, "--template", "{prompt}", "--concurrency", "4"]
    words += ["--server", mock_server.url, "--model", "m", "--max-tokens", "16"]
    command = [*RATCHET, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        while len(mock_server.requests) < answered + 4 and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(how)
        _, err = child.communicate(timeout=30)
    release.set()
    assert len(mock_server.requests) == answered + 4
    if how == signal.SIGINT:
        assert (child.returncode, "resumes" in err, "Traceback" in err) == (130, True, False)
    assert "40 of 40" in cli(*words)[1]
    assert len(mock_server.requests) == 40 + 4


@pytest.mark.parametrize("stored", [False, True])
def test_a_service_with_no_store_keeps_only_its_latest_draws(monkeypatch, tmp_path, stored):
    monkeypatch.setattr("ratchet.solving.KEPT_DRAWS", 4)
    paid = []
    store = tmp_path if stored else None
    model = rt.load(lambda prompt: paid.append(prompt) or "3", name="m", store=store)
    for task in [*TASKS, TASKS[-2], TASKS[0]]:
        asyncio.run(rt.asolve(model, task, seed=0))
    assert (paid[12:], len(model.store.items)) == (([], 12) if stored else (["q0"], 5))


def test_ctrl_c_does_not_wait_for_a_verifier(mock_server, tmp_path):
    words = ["solve", "Pick.", "--server", mock_server.url, "--model", "m", "--timeout", "600"]
    words += ["--workers", "2", "--verifier-command", "touch began; sleep 600"]
    with subprocess.Popen([*RATCHET, *words], cwd=tmp_path) as child:
        while not (tmp_path / "began").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        try:
            assert child.wait(timeout=30) == 130
        finally:
            child.kill()
