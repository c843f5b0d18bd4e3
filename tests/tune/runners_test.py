"""Workers behind a real SSH server and in a real Ray cluster, both on loopback."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from programs import call, tilewright, tilewright_run
from samples import X, dense, save
from tuning import WORKER, outcomes

RECORDS = Path("records.jsonl")
pytestmark = pytest.mark.usefixtures("workdir")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """Turns a command into one that runs it through the server."""
    server = shutil.which("sshd", path="/usr/sbin") or pytest.skip("sshd is missing")
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'key.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/key\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/key.pub\nAuthenticationMethods publickey\nUsePAM yes\n"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    client = [
        "ssh",
        "-F",
        "none",
        "-p",
        str(port),
        "-i",
        f"{folder}/key",
        "-o",
        "IdentityAgent=none",
    ]
    client += ["-o", f"UserKnownHostsFile={folder}/known", "127.0.0.1"]
    with subprocess.Popen([server, "-D", "-e", "-f", folder / "config"]) as process:
        try:
            wait_until(lambda: listens(port))
            yield lambda command: shlex.join([*client, command])
        finally:
            process.terminate()


def noting_its_process():
    return f"echo $$ >> {shlex.quote(str(Path.cwd() / 'pids'))}; exec {WORKER}"


def started_workers():
    return [int(line) for line in Path("pids").read_text().split()] if Path("pids").exists() else []


def assert_a_kill_costs_one_trial(workers=1, **options):
    with ThreadPoolExecutor() as pool:
        tuning = pool.submit(tw.tune, "model.onnx", records=RECORDS, trials=20, **options)
        wait_until(
            lambda: (
                tuning.done()
                or (len(started_workers()) == workers and b'"measured"' in RECORDS.read_bytes())
            )
        )
        assert not tuning.done(), tuning.result()
        os.kill(started_workers()[0], signal.SIGKILL)
        assert tuning.result().trials == 20
    # A second measurement that is lost is simply repeated.
    assert outcomes().count("crashed") <= 1
    assert outcomes().count("crashed") + outcomes().count("measured") == 20
    assert len(started_workers()) == workers + 1


def test_tuning_over_ssh_outlives_its_worker(ssh, feeds):
    assert_a_kill_costs_one_trial(runner=ssh(noting_its_process()))


def test_bench_and_profile_over_ssh(ssh):
    save(dense())
    np.save("x.npy", X)
    runner = ("--runner", ssh(noting_its_process()))
    report = json.loads(tilewright("bench", "model.onnx", "--input=x=x.npy", "--json", *runner))
    assert report["median_ms"] > 0 and report["inputs"][0]["shape"] == [2, 3]
    tilewright("compile", "model.onnx", "-o", "model.so")
    assert "matmul" in tilewright_run("profile", "model.so", "--html", "page.html", *runner)
    assert "<svg" in Path("page.html").read_text()
    assert len(started_workers()) == 2


def test_a_library_for_another_machine_is_refused_by_the_worker(feeds):
    other = "x86_64" if os.uname().machine == "aarch64" else "aarch64"
    with pytest.raises(tw.Unsupported, match=f"on the runner: .*{other}"):
        tw.tune("model.onnx", records=RECORDS, target=f"llvm -mtriple={other}-linux-gnu")
    assert outcomes() == []


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        ("exit 3", "ended without an answer"),
        ("echo tilewright-worker 2 hello 1", "different versions"),
        (r"printf 'tilewright-worker 1 hello 1\r\n'", "must not use a terminal"),
        ("echo tilewright-worker 1 hello 1", "no kernel could be measured"),
    ],
)
def test_a_runner_that_is_no_worker_is_an_error(runner, message, feeds):
    with pytest.raises(tw.Error, match=message):
        tw.tune("model.onnx", records=RECORDS, runner=runner)


@pytest.fixture
def cluster(monkeypatch):
    """The address of two nodes."""
    pytest.importorskip("ray")
    # Ray's sockets need a short path. Without this file it asks the network which cloud it is in.
    with tempfile.TemporaryDirectory() as home, monkeypatch.context() as patch:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # It keeps Ray on loopback.
        patch.setenv("RES_OPTIONS", "attempts:0")  # And this away from the name server.
        script = Path(__file__).with_name("local_cluster.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, script], text=True, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


def test_a_cluster_shares_the_trials_and_outlives_a_worker(cluster, feeds):
    assert_a_kill_costs_one_trial(2, cluster=cluster, runner=noting_its_process())
    table = tilewright("tune", "model.onnx", "--records=more", "--trials=2", "--cluster", cluster)
    assert "2 trials" in table and outcomes("more").count("measured") == 2
