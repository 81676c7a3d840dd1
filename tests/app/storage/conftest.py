import os
import shutil
import traceback
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Makes a copy of the first release's files the working folder, with their workspace."""
    shutil.copytree(DATA / "first-release", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def first_model():
    return DATA / "models" / "first-release.onnx"


@pytest.fixture
def processes():
    """Runs functions at once, each in a process of its own, and gives their exit codes."""
    if not hasattr(os, "fork"):
        pytest.skip("fresh interpreters would take minutes")

    def start(job):
        if pid := os.fork():
            return pid
        try:
            job()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def run(*jobs):
        return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in list(map(start, jobs))]

    return run
