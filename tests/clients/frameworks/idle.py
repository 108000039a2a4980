import os
import time
from pathlib import Path


def idle():
    marker = Path(os.environ["IDLE"])
    marker.touch()
    while marker.exists():
        time.sleep(0.02)
