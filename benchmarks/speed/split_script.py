"""The peer of `split`: what teams write for themselves. Run it in a clone, on a JSON file of edits."""

import json
import subprocess
import sys
from pathlib import Path

for branch, edits in json.loads(Path(sys.argv[1]).read_text()).items():
    subprocess.run(["git", "checkout", "--quiet", "-B", branch, "main"], check=True)
    for file, anchor, replacement in edits:
        Path(file).write_text(Path(file).read_text().replace(anchor, replacement))
    subprocess.run(["git", "commit", "--quiet", "--all", "--message", branch], check=True)
subprocess.run(["git", "checkout", "--quiet", "main"], check=True)
