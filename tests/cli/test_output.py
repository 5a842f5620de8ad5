import json
import subprocess
import sys


def test_nothing_that_a_job_prints_spoils_the_json():
    program = """
import ctypes, os, subprocess, sys
from foretune.cli.output import print_json, quiet_stdout
with quiet_stdout(True):
    print("python")
    print("kept", file=sys.__stdout__)
    subprocess.run([sys.executable, "-c", "print('worker')"])
    ctypes.CDLL(None).puts(b"native") if os.name == "posix" else print("native")
with quiet_stdout(False):
    print_json([1])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [1]
    assert set(done.stderr.split()) == {"python", "kept", "worker", "native"}
