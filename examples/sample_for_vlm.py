"""Sample a long video for a vision-language model, and write a chat message with each frame after its time.

python examples/sample_for_vlm.py VIDEO [FRAMES]

The message, in ``out/messages.json``, is in the form that Hugging Face's ``apply_chat_template`` takes.
"""

import json
import sys
from pathlib import Path

from PIL import Image

import streampipe


def main(path, count=32):
    video = streampipe.Video(path, size=448, pad_multiple=28, antialias=True, dtype="uint8", layout="hwc")
    batch = video.sample(int(count), tolerance_s=2)  # A keyframe nearby will do, and costs one decode.
    (folder := Path("out")).mkdir(exist_ok=True)
    content = []
    for pixels, frame in zip(batch.tensor, batch.frames, strict=True):
        Image.fromarray(pixels.numpy()).save(file := folder / f"{frame.index:06}.jpg")
        content += [{"type": "text", "text": f"At {frame.time_s:.1f} s:"}, {"type": "image", "path": str(file)}]
    content.append({"type": "text", "text": f"What happens in these {video.duration_s:.0f} seconds?"})
    (folder / "messages.json").write_text(json.dumps([{"role": "user", "content": content}], indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
