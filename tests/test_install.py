"""Installed from a wheel and from a git URL, each in a new environment outside the checkout.

So that CI need not download PyTorch twice more, the dependencies are this environment's.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import serving
from tests.drawing import encode, shapes

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is not committed yet is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    listed = subprocess.run(
        ["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    for name in (name for name in listed.stdout.split("\0") if (ROOT / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        subprocess.run(["git", *command], cwd=folder, capture_output=True, check=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_builds_probes_and_serves_them(
    source, repository, trained, questions_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, package = tmp_path / "env/bin/python", f"git+{repository.as_uri()}"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", repository], check=True)
        [package] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    subprocess.run([*PIP, "--python", python, "install", "--no-deps", package], check=True)
    # A folder that is added this way has its own .pth files ignored, and with them the checkout.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert {path.name for path in (packages / "groundglass_bundles").glob("*/*")} >= {"probes.joblib", "reference.npz"}
    assert (packages / "training/report/page.html").exists()

    shutil.copytree(trained.data_dir / "labels", "data/labels")
    settings = {"model": trained.model, "data_dir": tmp_path / "data"}
    subprocess.run(
        [python, "-m", "training.build", "--data", questions_file], env=serving.environment(**settings), check=True
    )
    monkeypatch.setattr(serving, "GROUNDGLASS", python.with_name("groundglass"))
    with serving.running_service(**settings) as client:
        reply = serving.post(client, encode(shapes(0)), verify="auto").raise_for_status().json()
        assert reply["probe_version"] in os.listdir("data/models")
        assert client.get(f"/predictions/{reply['id']}").json()["answer"] == reply["answer"]
        assert [client.get(path).status_code for path in ("/", "/console/main.js")] == [200, 200]
        assert len(client.get("/probes").json()["versions"]) > 2
