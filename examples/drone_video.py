"""Draw the boxes on each frame of a drone's video, for a camera that looks straight down.

    pip install opencv-python-headless
    python examples/drone_video.py FLIGHT.mp4 boxes.mp4 [METRES_PER_PIXEL]

With the pixel size, frames are resampled to the resolution that the model was trained at.
"""

import os
import sys

import cv2

from odet_edge import Detector

YELLOW = (10, 214, 255)  # OpenCV's order is blue, green, red


def annotate(detector, source, output, pixel_size=None):
    """Write the video with its boxes, and return each frame's counts."""
    if os.path.exists(output):
        raise FileExistsError(f"{output} exists already")
    video = cv2.VideoCapture(source)
    has_frame, frame = video.read()
    if not has_frame:
        raise OSError(f"cannot read a frame of {source}")
    height, width = frame.shape[:2]
    codec = cv2.VideoWriter_fourcc(*"mp4v")
    writer = cv2.VideoWriter(output, codec, video.get(cv2.CAP_PROP_FPS), (width, height))
    if not writer.isOpened():
        raise OSError(f"cannot write {output}")
    counts = []
    while has_frame:
        found = detector.detect(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), pixel_size=pixel_size)
        outlines = (found.corners() - 0.5).round().astype("int32")  # to OpenCV's pixel centres
        cv2.polylines(frame, list(outlines), isClosed=True, color=YELLOW, thickness=2)
        writer.write(frame)
        counts.append(found.counts())
        has_frame, frame = video.read()
    writer.release()
    return counts


if __name__ == "__main__":
    source, output, *pixel_size = sys.argv[1:]
    for number, counts in enumerate(annotate(Detector(), source, output, *map(float, pixel_size))):
        print(number, counts)
