import subprocess
import sys

import psutil

from vestige.plan.frozen import MAIN
from vestige.plan.warm import SOCKET_VARIABLE, start_server


def test_the_server_does_not_keep_the_jobs_that_have_ended(tmp_path, monkeypatch):
    monkeypatch.setenv(SOCKET_VARIABLE, "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "__main__.py").write_text(MAIN)
    _folder, server = start_server(tmp_path)
    with server:
        for _ in range(6):
            job = subprocess.run([sys.executable, tmp_path, "no/batch"], capture_output=True)
            assert (job.returncode, b"FileNotFoundError" in job.stderr) == (1, True)
        assert len(psutil.Process(server.pid).children()) <= 2
