"""Tunes a script that knows nothing of foretune. In a shell: foretune tune examples/script/tune.toml"""

import subprocess
import sys
from pathlib import Path

settings = Path(__file__).parent / "script" / "tune.toml"
subprocess.run([sys.executable, "-m", "foretune", "tune", settings, "--store", "script.db"], check=True)
