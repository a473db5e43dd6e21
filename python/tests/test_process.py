"""Living in someone else's interpreter."""

import os
import signal
import subprocess
import sys
import threading
import time

import newkind
import pytest

ENDLESS = {"finetune.epochs": 10**8, "finetune.trial": False}


@pytest.fixture(autouse=True)
def hears_ctrl_c():
    """A job in the background starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_another_thread_runs_during_a_fit_and_ctrl_c_ends_its_work(blobs):
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        newkind.Discovery(6, settings=ENDLESS).fit(*blobs)
    time.sleep(1)
    used = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - used < 0.1


def test_ctrl_c_saves_a_run_and_frees_its_folder(photos):
    threading.Timer(2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        newkind.run("photos", classes=4, model="model", out="out", settings=ENDLESS)
    assert newkind.run("photos", classes=4, model="model", out="out").summary["stages"][0]["outcome"] == "fresh"


def test_ctrl_c_ends_the_command_with_130(photos):
    arguments = "run photos --set backbone.model=model --set finetune.epochs=100000000".split()
    with subprocess.Popen([sys.executable, "-m", "newkind", *arguments], stderr=subprocess.PIPE, text=True) as child:
        child.stderr.readline()
        child.send_signal(signal.SIGINT)
        assert "stopped" in child.stderr.read() and child.wait() == 130


def test_progress_shows_in_a_notebook_and_not_in_a_log(blobs, capfd, monkeypatch):
    newkind.Discovery().fit(*blobs)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    newkind.Discovery(settings={"finetune.trial": True}).fit(*blobs)
    shown = capfd.readouterr().err
    assert "stage II: 100%" in shown and "estimated 6 classes" in shown


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_does_not_hang(blobs):
    model = newkind.Discovery(6, method="none").fit(*blobs)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            model.predict(blobs[0])
        except RuntimeError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
