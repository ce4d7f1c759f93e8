"""The loop that a lab writes with OpenCV: decode a video, and run DIS medium on each pair.

    python dis_loop.py VIDEO FRAMES THREADS

It prints the number of pairs. It loads no torch, and stores nothing.
"""

import sys

import cv2


def main(video: str, frames: int, threads: int) -> None:
    cv2.setNumThreads(threads)
    capture = cv2.VideoCapture(video)
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    no_start: cv2.typing.MatLike = None  # type: ignore[assignment]
    previous, pairs = None, 0
    for _ in range(frames):
        found, frame = capture.read()
        if not found:
            break
        grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        if previous is not None:
            method.calc(previous, grey, no_start)
            pairs += 1
        previous = grey
    print(pairs)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
