"""What `devices --setup ncs2` does before it downloads anything."""

import platform
import sys

import pytest

from hwprof.profiler.devices.ncs2 import environment


@pytest.mark.parametrize("left_over", ["half-built", "hwprof-complete"])
def test_a_missing_extra_is_named_before_anything_is_deleted(left_over, cli, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setitem(sys.modules, "rattler", None)
    environment.managed().mkdir(parents=True)
    (environment.managed() / left_over).touch()
    assert "pip install '.[ncs2]'" in cli("devices", "--setup", "ncs2", status=2).stderr
    assert (environment.managed() / left_over).exists()


def test_nothing_is_installed_on_another_machine(cli):
    assert "installs nothing" in cli("devices", "--setup", "ncs2", "--host", "127.0.0.1", status=2).stderr
