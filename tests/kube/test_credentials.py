import json
import os
import sys

import pytest

from kube.credentials import CredentialsError, load


def kubeconfig(path, user, name="one"):
    content = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"team-{name}"}}],
        "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1:1/"}}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(json.dumps(content))
    return path


async def test_files_are_merged_and_the_first_current_context_wins(tmp_path):
    (tmp_path / "token").write_text("second\n")
    first = kubeconfig(tmp_path / "a", {"token": "first"})
    second = kubeconfig(tmp_path / "b", {"tokenFile": "token"}, "two")
    both = f"{first}{os.pathsep}{second}"
    assert await (await load(both)).authorization() == "Bearer first"
    chosen = await load(both, "two")
    assert (chosen.namespace, await chosen.authorization()) == ("team-two", "Bearer second")


async def test_a_login_plugin_gives_the_token(tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    credentials = await load(kubeconfig(tmp_path / "config", {"exec": plugin}))
    assert await credentials.authorization() == "Bearer fresh"


async def test_errors_name_the_cause(tmp_path):
    with pytest.raises(CredentialsError, match="there is no kubeconfig at"):
        await load(tmp_path / "absent")
    with pytest.raises(CredentialsError, match="no context named 'typo'"):
        await load(kubeconfig(tmp_path / "config", {}), "typo")
