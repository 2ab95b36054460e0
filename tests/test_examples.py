import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


def run(example, folder, *arguments, typed=None):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(
        command, cwd=folder, input=typed, text=True, capture_output=True, check=True
    ).stdout


def test_the_chatbot_switches_strategy(tmp_path):
    shown = run("chatbot.py", tmp_path, typed="first\nb\nc\n/window\nd\n/buffer\ne\n")
    window, buffer = shown.split("With ")[-2:]
    assert window.startswith("window") and "first" not in window and "first" in buffer


def test_the_support_bot_knows_the_device_and_the_steps_after_a_restart(tmp_path):
    assert "restart the router" in run("support_bot.py", tmp_path, "ann", "My Hearth T3 is offline")
    again = run("support_bot.py", tmp_path, "ann", "That didn't help")
    assert "Hearth T3, you already tried to restart the router: please hold" in again
    assert "Which device" in run("support_bot.py", tmp_path, "bo", "That didn't help")
    assert "glad" in run("support_bot.py", tmp_path, "ann", "Brilliant, that sorted it!")
    back = run("support_bot.py", tmp_path, "ann", "My Hearth T3 has dropped off the wifi again")
    assert back.startswith("For your Hearth T3: please hold the reset button")
    assert "please restart" in run("support_bot.py", tmp_path, "ann", "Nope, it's still down")
