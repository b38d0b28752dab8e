"""Finds config/ and manifests/: beside the packages in a checkout and inside `muster` in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped" / "manifests").is_dir() else _PACKAGE.parent

CONFIG = _ROOT / "config"
MANIFESTS = _ROOT / "manifests"
