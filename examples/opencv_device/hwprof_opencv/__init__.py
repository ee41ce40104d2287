from pathlib import Path

import hwprof

OPENCV = hwprof.DeviceKind(
    description="The CPU, through OpenCV's DNN module.",
    script=Path(__file__).with_name("opencv_worker.py"),
    install="Run `pip install opencv-python-headless`.",
)
