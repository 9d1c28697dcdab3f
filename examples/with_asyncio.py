"""Two pipelines in one event loop.

python examples/with_asyncio.py VIDEO
"""

import asyncio
import sys

import streampipe


async def watch(name, fps):
    async with streampipe.Pipeline({name: sys.argv[1]}, size=224, fps=fps, realtime=True) as pipe:
        async for batch in pipe:
            brightness = await asyncio.to_thread(batch.tensor.mean)  # your model
            print(f"{name}: {batch.frames[0].time_s:.1f} s, brightness {brightness:.3f}")


async def main():
    await asyncio.gather(watch("slow", 1), watch("quick", 2))


asyncio.run(main())
