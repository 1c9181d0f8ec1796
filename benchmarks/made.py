"""Files of each kind, made afresh, so that nothing can have been tuned on them. Two classes differ in their grain."""

from pathlib import Path

import numpy as np

KINDS = {"images": (40, 2000), "sound": (40, 2000), "series": (40, 20_000), "volumes": (10, 200), "video": (10, 200)}
_BOX = """<annotation><filename>{name}.png</filename><size><width>96</width><height>96</height></size><object>
<name>spot</name><bndbox><xmin>{0}</xmin><ymin>{1}</ymin><xmax>{2}</xmax><ymax>{3}</ymax></bndbox></object></annotation>"""


def texture(shape, number):
    """From 0 to 1."""
    from scipy.ndimage import gaussian_filter

    values = gaussian_filter(np.random.default_rng(number).normal(size=shape), 1 + number % 2)
    return (values - values.min()) / np.ptp(values)


def labelled(kind, folder, count):
    """Writes `count` items, and returns them as DATA."""
    Path(folder).mkdir()
    if kind == "series":
        rows = [[number % 2, *texture(200, number)] for number in range(count)]
        np.savetxt(table := Path(folder, "series.tsv"), rows, "%.5g", "\t")
        return table
    for number in range(count):
        (home := Path(folder, ("fine", "coarse")[number % 2])).mkdir(exist_ok=True)
        {"images": _picture, "sound": _sound, "volumes": _volume, "video": _video}[kind](home / str(number), number)
    return Path(folder)


def annotated(folder, count):
    """Pictures of a bright square with its mask and its box, laid out as VOC is."""
    from PIL import Image

    for part in ("JPEGImages", "SegmentationClass", "Annotations"):
        Path(folder, part).mkdir(parents=True)
    for number in range(count):
        mask, (left, top) = np.zeros((96, 96), np.uint8), np.random.default_rng(number).integers(64, size=2)
        mask[top : top + 32, left : left + 32] = 1
        pixels = np.uint8(127 * (texture((96, 96, 3), number) + mask[..., None]))
        Image.fromarray(pixels).save(Path(folder, "JPEGImages", f"{number}.png"))
        Image.fromarray(mask).save(Path(folder, "SegmentationClass", f"{number}.png"))
        box = _BOX.format(left + 1, top + 1, left + 32, top + 32, name=number)
        Path(folder, "Annotations", f"{number}.xml").write_text(box)
    return Path(folder)


def _picture(stem, number):
    from PIL import Image

    Image.fromarray(np.uint8(255 * texture((40, 40, 3), number))).save(f"{stem}.png")


def _sound(stem, number):
    import soundfile

    soundfile.write(f"{stem}.wav", texture(16_000, number) - 0.5, 16_000)


def _volume(stem, number):
    import tifffile

    tifffile.imwrite(f"{stem}.tif", np.uint16(4000 * texture((24, 40, 40), number)), metadata={"axes": "ZYX"})


def _video(stem, number):
    import av

    with av.open(f"{stem}.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 25, width=96, height=64)
        for frame in np.uint8(255 * texture((25, 64, 96, 3), number)):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        clip.mux(stream.encode())
