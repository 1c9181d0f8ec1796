"""Decoding one video file into a volume whose first axis is time."""

from pathlib import Path

import numpy as np

from lapdae.data.axes import shrunk_to
from lapdae.data.decoding import Decoded, Stored, UnusableItemError, check_size

SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"}

_MOST_PIXELS = 128**2  # of a frame
_MOST_FRAMES = 128
# FFmpeg picks a reader by content, and some follow a playlist to other files or to the network.
_ONLY_THE_FILE = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "file"}


def read_video(path: Path, *, every_frame: bool) -> Decoded:
    """`(3, frames, height, width)`. Frames are shrunk as they come and, unless `every_frame`, evenly thinned."""
    import av
    from av.video.reformatter import VideoReformatter

    with av.open(str(path.absolute()), container_options=_ONLY_THE_FILE) as container:
        if not container.streams.video:
            raise UnusableItemError("has no pictures, only other tracks")
        stream, shrinker = container.streams.video[0], VideoReformatter()
        frames, step, count = [], 1, 0
        for frame in container.decode(stream):
            if count == 0:
                size, turns = (frame.height, frame.width), round(frame.rotation / 90)
                height, width = shrunk_to(size, _MOST_PIXELS)
                colours = "rgb48le" if frame.format.components[0].bits > 8 else "rgb24"
            if count % step == 0:
                frames.append(
                    shrinker.reformat(frame, width, height, colours, interpolation="AREA").to_ndarray().copy()
                )
                check_size(frames[0].nbytes * (max(len(frames), stream.frames) if every_frame else 1))
            if len(frames) > _MOST_FRAMES and not every_frame:
                frames, step = frames[::2], 2 * step
            count += 1
        seconds = float(count / stream.average_rate) if stream.average_rate else None
    if not frames:
        raise UnusableItemError("has no frames")
    values = np.moveaxis(np.rot90(np.stack(frames), turns, (1, 2)), -1, 0)
    return Decoded(values, Stored((count, *(size[::-1] if turns % 2 else size)), 3, seconds))
