import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import pytest
from distributed import LocalCluster
from support.places import saved_draws

import ratchet as rt

TASKS = rt.tasks.multiplication((2, 1), 24)


@pytest.mark.parametrize(
    "pool",
    [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, multiprocessing.get_context("spawn"))],
)
def test_any_executor_gives_the_same_result(pool):
    model = rt.TableModel({str(task.answer): 1 for task in TASKS[:6]})
    with pool(2) as executor:
        assert (
            rt.ab(model, TASKS, seeds=1, executor=executor).to_dict()
            == rt.ab(model, TASKS, seeds=1).to_dict()
        )


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"OPENBLAS_NUM_THREADS": "1"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.mark.model
def test_a_worker_killed_mid_run_changes_nothing(cluster, small, tmp_path, small_name):
    killed, loads, here = tmp_path / "killed", tmp_path / "loads", os.getpid()

    def verify(reply, task):
        if os.getpid() != here:
            from ratchet.models.local import model as local

            with loads.open("a") as file:
                print(os.getpid(), *map(id, local._engines.values()), file=file)
            if task.id == TASKS[10].id and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return rt.answers.leading_number(reply) == task.answer

    tasks, options = (
        [replace(task, verify=verify) for task in TASKS],
        {"arms": "iid,tree", "seeds": 1, "calls": 3},
    )
    spread, alone = (
        rt.load(small_name, store=tmp_path / "spread"),
        rt.load(small_name, store=tmp_path / "alone"),
    )
    with cluster.get_client() as client:
        found = rt.ab(spread, tasks, executor=client.get_executor(pure=False), **options)
    assert killed.exists()
    assert found.to_dict() == rt.ab(alone, tasks, **options).to_dict()
    assert saved_draws(spread.folder) == saved_draws(alone.folder) != []
    engines = {tuple(line.split()) for line in loads.read_text().splitlines() if " " in line}
    assert len(engines) == len({pid for pid, _ in engines}) >= 2  # one load for each worker


def test_a_policy_from_a_cell_runs_on_dask_beside_an_arm_with_its_own_model(cluster):
    async def every_other(search):
        while True:
            _, second = await search.draws(2)
            await search.verify(second)

    other = rt.TableModel({task.answer: 1 for task in TASKS[:3]})
    model = rt.TableModel({task.answer: 1 for task in TASKS[:9]})
    arms = {"mine": every_other, "other": rt.Arm(every_other, model=other), "plain": "iid"}
    with cluster.get_client() as client:
        spread = rt.run(model, TASKS, arms, seeds=2, executor=client.get_executor(pure=False))
    assert spread.receipts == rt.run(model, TASKS, arms, seeds=2).receipts
    assert spread.frame.groupby("arm")["solved"].any().all()


def test_the_scheduler_flag_with_a_users_verifier(cli, cluster, mock_server, write):
    write("checks.py", "def even(reply):\n    return int(reply) % 2 == 0\n")
    write("t.csv", "prompt\n" + "".join(f"q{i}\n" for i in range(20)))
    words = (
        "solve",
        "--server",
        mock_server.url,
        "--model",
        "m",
        "--tasks",
        "t.csv",
        "--verifier",
        "checks.py:even",
        "--json",
    )
    status, found, err = cli(*words, "--scheduler", cluster.scheduler_address)
    assert status == 0, err
    assert found == cli(*words, "--no-store")[1]


@pytest.mark.parametrize("total", [{"total_calls": 40}, {"total_tokens": 2500}], ids=str)
def test_under_a_total_the_workers_draw_and_the_queue_stays_here(cluster, tmp_path, total):
    log, answers = tmp_path / "drawn", {task.answer: n + 1 for n, task in enumerate(TASKS[:9])}

    def table(prompt):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return answers

    arms = "iid@turns,tree,best-first"
    with cluster.get_client() as client:
        executor = client.get_executor(pure=False)
        spread = rt.run(rt.TableModel(table), TASKS, arms, executor=executor, **total)
    assert str(os.getpid()) not in log.read_text().split()
    assert spread.receipts == rt.run(rt.TableModel(table), TASKS, arms, **total).receipts
    assert any(receipt.stop_reason.startswith("run out of") for receipt in spread.receipts)


def test_a_function_draws_on_the_workers_within_a_total_of_money(cluster, tmp_path):
    def generate(prompt):
        return str(os.getpid()), {"prompt_tokens": 9, "reply_tokens": 1}

    model = rt.load(generate, name="f", prices=(100, 100), store=tmp_path)
    with cluster.get_client() as client:
        executor = client.get_executor(pure=False)
        runs = rt.run(model, TASKS, "iid", total_cost=0.0305, executor=executor)
    drawn_by = [event.text for receipt in runs.receipts for event in receipt.events]
    assert len(drawn_by) == len(saved_draws(tmp_path)) == 30 and str(os.getpid()) not in drawn_by
    assert runs.paid.cost == pytest.approx(0.03) and runs.frame["generations"].min() == 1


@pytest.mark.model
def test_a_real_model_shares_a_total_on_dask_as_it_does_alone(cluster, small, small_name):
    def calls(model, **executor):
        runs = rt.run(model, TASKS[:8], "best-first,tree", total_calls=12, **executor)
        return [[(e.text, e.outcome) for e in receipt.events] for receipt in runs.receipts]

    with cluster.get_client() as client:
        spread = calls(rt.load(small_name), executor=client.get_executor(pure=False))
    assert spread == calls(small)
