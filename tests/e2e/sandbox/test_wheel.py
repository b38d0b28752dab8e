"""A wheel built from the image's build context runs the default sandbox outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

from tests.harness.tools import KUBERNETES


def test_the_installed_wheel_places_the_examples_and_says_why_one_waits(tmp_path, pytestconfig):
    root, context, site = pytestconfig.rootpath, tmp_path / "context", tmp_path / "site"
    context.mkdir()
    for name in re.findall(r"^!(.*)", (root / ".dockerignore").read_text(), re.MULTILINE):
        if (root / name).is_dir():
            shutil.copytree(
                root / name, context / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(root / name, context)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=context, check=True)
    with zipfile.ZipFile(next(context.glob("dist/muster_scheduler-*.whl"))) as wheel:
        wheel.extractall(site)
    shutil.rmtree(context)
    page = "muster/dashboard/static"
    assert {file.name for file in (site / page).iterdir()} == {file.name for file in (root / page).iterdir()}

    def run(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site), "COLUMNS": "300"}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "from muster.shipped import MANIFESTS; print(MANIFESTS)").startswith(str(site))
    shown = run("-m", "muster", "sandbox", "--once", "--dir", "dir", "--kubernetes", KUBERNETES)
    assert re.search(r"pretrain .* runs in rack-\d *\n", shown), shown
    assert re.search(r"distill .* runs in rack-\d and rack-\d *\n", shown), shown
    assert re.search(r"ablation waits: .*rack", shown), shown
    assert shown.count("AAAAAAAA") == 3
    assert not list((tmp_path / "dir").glob("*.pid"))
