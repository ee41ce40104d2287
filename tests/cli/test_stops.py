"""Signals, full disks, read-only and damaged folders, and two commands at once. Stored work must survive each."""

import ctypes
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import own_spaces
import pytest
from support import conv_model, save, stored

import hwprof
from hwprof.data.table import Table
from hwprof.data.workdir import Workdir
from hwprof.nas.results.journal import Trial, read_journal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
TABLE = Path("hwprof-work/latency.sqlite")


def _as_in_a_terminal():
    """A shell's background jobs inherit an ignored Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def running(*words, program=("-m", "hwprof"), preexec_fn=_as_in_a_terminal):
    command, environment = [sys.executable, *program, *map(str, words)], os.environ | {"MARK": str(Path.cwd())}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, preexec_fn=preexec_fn, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def marked_processes():
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path] * (f"MARK={Path.cwd()}".encode() in path.read_bytes().split(b"\0"))
    return found


def reads_the_table(process):
    with suppress(FileNotFoundError):  # A file may be closed between listing and reading its link.
        return any(link.readlink().name == TABLE.name for link in Path(f"/proc/{process.pid}/fd").iterdir())
    return False


def stop(process, how):
    assert process.poll() is None
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # A terminal's Ctrl-C reaches the workers too.
    errors = process.communicate(timeout=120)[1]
    assert how == signal.SIGKILL or (process.returncode, "Stopped." in errors) == (130, True)
    assert "Traceback" not in errors
    wait_for(lambda: not marked_processes())


def operators(name, count, first=1):
    rows = "".join(f"dense,{n},{n},{n / 100}\n" for n in range(first, first + count))
    Path(name).write_text(f"op,in_channels,out_channels,latency_ms\n{rows}")
    return name


def graph_count():
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{TABLE}?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM graphs").fetchone()[0]
    return 0


def contents():
    return {path: path.read_bytes() for path in Path("hwprof-work").rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_collect_keeps_its_rows_through_each_signal_and_lets_no_second_one_in(cli):
    for how in SIGNALS:
        before = graph_count()
        with running("collect", "--device", "cpu") as process:
            wait_for(lambda known=before: graph_count() > known)
            if how == signal.SIGTERM:
                assert "Another collection" in cli("collect", "--device", "cpu", status=2).stderr
            seen = graph_count()
            stop(process, how)
        assert len(stored()) >= seen > before


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.slow
def test_a_stop_amid_a_commit_stores_each_graph_whole_and_once(committed, monkeypatch):
    transaction, counts = Table.transaction, []

    @contextmanager
    def stopping(table):
        with transaction(table):
            yield
            counts.append(table.newest_record("cpu"))
            if (due := counts[-1] > 1 and max(counts[:-1]) <= 1) and not committed:
                raise KeyboardInterrupt
        if due:
            raise KeyboardInterrupt

    monkeypatch.setattr(Table, "transaction", stopping)
    with pytest.raises(KeyboardInterrupt):
        hwprof.collect("cpu")
    with closing(sqlite3.connect(TABLE)) as db:
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []
    assert len(stored()) == (next(count for count in counts if count > 1) if committed else counts[-2])


@pytest.mark.parametrize("how", SIGNALS)
@pytest.mark.slow
def test_a_stopped_import_leaves_nothing_of_itself(how):
    hwprof.import_files(operators("first.csv", 5), "board")
    with running("import", operators("long.csv", 100_000, 10), "--device", "board") as process:
        wait_for(Path(f"{TABLE}-journal").exists)
        stop(process, how)
    assert len(stored()) == 5
    assert hwprof.import_files(operators("next.csv", 7), "board").rows == 2


@pytest.mark.parametrize("how", SIGNALS)
@pytest.mark.slow
def test_a_stopped_fit_leaves_the_old_predictor(how, workdir):
    before = contents()
    with running("fit") as process:
        wait_for(lambda: reads_the_table(process))
        stop(process, how)
    assert contents() == before


def test_the_draft_of_a_killed_fit_is_no_predictor(workdir):
    (workdir / "predictors/.1234-cpu.json").write_text("{")
    assert hwprof.load_predictor().predict(save(conv_model())).device == "cpu"


@pytest.mark.slow
def test_a_terminated_training_goes_on_from_its_checkpoint():
    script = "import hwprof.nas.keras.checkpoints as c, hwprof.cli; c._INTERVAL_S = 0; hwprof.cli.main()"
    words, done = ("train", "valid3x32", "--out", "a.onnx", "--updates", 100_000), []
    checkpoint = Path("a.onnx.checkpoint.npz")

    def updates():
        with suppress(FileNotFoundError), np.load(checkpoint) as arrays:
            return json.loads(str(arrays["about"]))["place"][0]
        return 0

    for how in SIGNALS[:2]:
        with running(*words, program=("-c", script)) as process:
            wait_for(lambda: updates() > max(done, default=0))
            seen = updates()
            stop(process, how)
        done.append(updates())
        assert done[-1] >= seen


@pytest.mark.parametrize(("how", "workers"), [(signal.SIGKILL, 2), (signal.SIGINT, 2)])
@pytest.mark.slow
def test_a_stopped_search_leaves_no_worker_and_goes_on(how, workers, toy):
    folder = Workdir().searches / "cut"
    options = "--space", f"{own_spaces.__file__}:space", "--device", toy, "--strategy", "random", "--run", "cut"
    with running("search", *options, "--workers", workers) as process:
        wait_for((folder / "candidate-003.onnx").exists)
        stop(process, how)
    kept = read_journal(folder).of(Trial)
    result = hwprof.search(own_spaces.space, toy, strategy="random", run="cut", steps=len(kept) + 1)
    assert (result.resumed, result.evaluations) == (len(kept), len(kept) + 1)


@pytest.mark.parametrize(
    "careless",
    [
        "try: stop()\n    except BaseException: pass",
        "try: stop()\n    except BaseException: raise ImportError from None",
        "type('Finalised', (), {'__del__': lambda _: stop()})()",
    ],
)
def test_a_stop_is_not_lost_in_careless_code(careless):
    script = f"""
import signal, time, hwprof.cli, hwprof.predictors.predict as predicting
stop = lambda: signal.raise_signal(signal.SIGTERM)
def load(*_, **__):
    {careless}
    for _ in range(3000): time.sleep(0.01)
predicting.predict = load
hwprof.cli.main()
"""
    with running("predict", "model.onnx", program=("-c", script)) as process:
        assert (process.communicate()[1], process.returncode) == ("Stopped.\n", 130)


def test_ctrl_c_while_the_program_loads_prints_nothing():
    Path("typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    with running("--help") as process:
        assert (process.communicate()[1], process.returncode) == ("", -signal.SIGINT)


def test_two_imports_at_once_store_each_row_once():
    words = "import", operators("rows.csv", 2000), "--device", "board"
    with running(*words) as first, running(*words) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert graph_count() == 2000


def test_commands_wait_for_a_writer_and_predicting_does_not(workdir, caplog):
    with closing(sqlite3.connect(TABLE, check_same_thread=False)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert hwprof.load_predictor().predict(save(conv_model())).latency_ms > 0
        threading.Thread(target=lambda: (wait_for(lambda: "Waiting" in caplog.text), other.commit())).start()
        assert hwprof.import_files(operators("rows.csv", 1), "board").rows == 1


@pytest.mark.slow
def test_a_search_outlives_a_new_fit_and_two_at_once_get_a_folder_each(workdir, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    options = {"strategy": "random", "steps": 1}
    assert [hwprof.search(own_spaces.space, **options).run for _ in "ab"] == ["now", "now-1"]
    (predictor := workdir / "predictors/cpu.json").write_text(predictor.read_text() + " ")
    with pytest.raises(hwprof.InputError, match=r"--device hwprof-work/searches/now/predictor\.json"):
        hwprof.search(own_spaces.space, run="now", **options)
    assert hwprof.search(own_spaces.space, workdir / "searches/now/predictor.json", run="now", **options).resumed == 1


def _small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def _without_roots_privilege():
    drop_capability, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_capability, override_permissions)


@pytest.mark.parametrize("fault", [_small_disk, _without_roots_privilege])
@pytest.mark.slow
def test_a_full_or_read_only_disk_gets_a_message_and_changes_nothing(fault, workdir):
    rows = "".join(f"{save(conv_model(channels=size), f'{size}.onnx')},{size}\n" for size in (8, 16, 32))
    Path("few.csv").write_text(f"model,latency_ms\n{rows}")
    hwprof.import_files("few.csv", "few")
    before, model = contents(), save(conv_model())
    without_bytecode = ("-B", "-m", "hwprof")  # Some Pythons would leave cut-off .pyc files behind.
    for path in (workdir, *workdir.rglob("*")) if fault is _without_roots_privilege else ():
        path.chmod(0o555)
    for words in (
        ("collect", "--device", "cpu", "--budget", 5),
        ("import", operators("rows.csv", 50), "--device", "board"),
        ("export", "--device", "cpu", "--out", workdir / "rows.csv"),
        ("report", "--device", "ncs2-public", "--out", workdir / "report.html"),
        ("fit", "--device", "few"),
        ("search", "--space", f"{own_spaces.__file__}:space", "--device", "cpu", "--steps", 1),
    ):
        with running(*words, program=without_bytecode, preexec_fn=fault) as process:
            errors = process.communicate()[1]
        assert (process.returncode in (1, 2), "Traceback" in errors) == (True, False), errors
        assert "room" in errors or "free" in errors
    with running("predict", model, "--device", "cpu", preexec_fn=fault) as process:
        assert process.wait() == 0
    assert {path: data for path, data in contents().items() if "searches" not in path.parts} == before


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE timings SET samples_ms = '[1,'",
        "UPDATE timings SET samples_ms = CAST(x'ff' AS TEXT)",
        "UPDATE graphs SET graph = 5",
        "UPDATE profiles SET settings = 1",
    ],
)
def test_a_garbled_row_is_called_damage_and_predicting_goes_on(damage, workdir, cli):
    with closing(sqlite3.connect(TABLE)) as db, db:
        db.execute(damage)
    assert "damaged" in cli("export", "--out", "rows.csv", status=2).stderr
    assert hwprof.load_predictor().predict(save(conv_model())).latency_ms > 0
