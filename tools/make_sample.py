"""Draws sample_videos/camera.mp4: five seconds of a street with two cars, a bus, a walker and a ball."""

import math
import sys
from pathlib import Path

import av
import cv2
import numpy as np

HEIGHT, WIDTH, RATE, FRAMES = 1080, 1920, 30, 150


def street():
    picture = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    picture[:620] = np.linspace((90, 150, 230), (205, 225, 245), 620)[:, None]
    picture[620:700], picture[700:1020], picture[1020:] = (175, 170, 160), (62, 64, 70), (70, 130, 60)
    cv2.circle(picture, (1650, 150), 80, (255, 225, 110), -1, cv2.LINE_AA)
    random = np.random.default_rng(7)
    for left in range(30, WIDTH, 270):
        top = int(random.integers(220, 420))
        cv2.rectangle(picture, (left, top), (left + 220, 620), random.integers(110, 200, 3).tolist(), -1)
        for y in range(top + 25, 570, 65):
            for x in range(left + 25, left + 190, 65):
                cv2.rectangle(picture, (x, y), (x + 38, y + 40), (45, 60, 85), -1)
    for left in range(0, WIDTH, 200):
        cv2.rectangle(picture, (left, 853), (left + 110, 867), (235, 235, 225), -1)
    return picture


def vehicle(picture, left, ground, length, height, color):
    cv2.rectangle(picture, (left, ground - height // 2 - 25), (left + length, ground - 25), color, -1)
    cv2.rectangle(picture, (left + length // 6, ground - height - 25), (left + length * 5 // 6, ground - 25), color, -1)
    for x in range(left + length // 6 + 12, left + length * 5 // 6 - 70, 90):
        cv2.rectangle(picture, (x, ground - height - 13), (x + 75, ground - height // 2 - 30), (190, 225, 240), -1)
    for x in left + length // 5, left + length * 4 // 5:
        cv2.circle(picture, (x, ground - 25), 32, (20, 20, 20), -1, cv2.LINE_AA)
        cv2.circle(picture, (x, ground - 25), 14, (170, 170, 170), -1, cv2.LINE_AA)


def walker(picture, x, time_s):
    swing = round(28 * math.sin(7 * time_s))
    cv2.circle(picture, (x, 505), 20, (225, 175, 140), -1, cv2.LINE_AA)
    for side in -1, 1:
        cv2.line(picture, (x, 600), (x + side * swing, 675), (35, 45, 95), 15, cv2.LINE_AA)
        cv2.line(picture, (x, 540), (x - side * swing, 598), (30, 140, 90), 11, cv2.LINE_AA)
    cv2.line(picture, (x, 538), (x, 600), (30, 140, 90), 28, cv2.LINE_AA)


def draw(background, number):
    picture, time_s = background.copy(), number / RATE
    walker(picture, round(500 + 110 * time_s), time_s)
    ball = round(680 + 130 * time_s), round(655 - 150 * abs(math.sin(3 * time_s)))
    cv2.circle(picture, ball, 24, (250, 130, 20), -1, cv2.LINE_AA)
    vehicle(picture, round(1300 - 240 * time_s), 835, 620, 170, (245, 195, 30))
    vehicle(picture, round(100 + 330 * time_s), 1000, 330, 110, (210, 40, 40))
    vehicle(picture, round(-600 + 330 * time_s), 1000, 330, 110, (40, 90, 210))
    cv2.putText(
        picture, f"frame {number:03d}", (40, 80), cv2.FONT_HERSHEY_SIMPLEX, 1.8, (255, 255, 255), 3, cv2.LINE_AA
    )
    return picture


def main(path):
    background = street()
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", RATE, {"crf": "20", "g": "30", "sc_threshold": "0"})
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        stream.codec_context.colorspace = stream.codec_context.color_primaries = stream.codec_context.color_trc = 1
        for number in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(draw(background, number), "rgb24")
            container.mux(
                stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"))
            )
        container.mux(stream.encode())


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "sample_videos/camera.mp4")
